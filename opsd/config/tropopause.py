"""The `[tropopause]` table."""

from typing import Any, Literal

from pydantic import Field, model_validator

from opsd.config.base import HourlySettings


class TropopauseSettings(HourlySettings):
    # 30 takes the China sector that starts at MERRA-2's own stamp, as the paper does.
    scan_minute: Literal[0, 30] = 0
    tolerance_minutes: float = Field(default=20, ge=0, lt=30)
    min_coverage: float = Field(default=0.9, gt=0, le=1)
    label: Literal["merra2", "era5"] = "merra2"

    @model_validator(mode="before")
    @classmethod
    def _wait_for_the_scan(cls, table: Any) -> Any:
        """The default deadline is half an hour after the wanted scan starts."""
        if isinstance(table, dict) and table.get("scan_minute") == 30:
            return {"deadline_minutes": 60, **table}
        return table
