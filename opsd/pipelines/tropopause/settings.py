"""The `[tropopause]` table."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from opsd.settings.base import HourlySettings


class TropopauseSettings(HourlySettings):
    # 30 takes the China sector that starts at MERRA-2's own stamp, as the paper does.
    scan_minute: Literal[0, 30] = 0
    tolerance_minutes: float = Field(default=20, ge=0, lt=30)
    min_coverage: float = Field(default=0.9, gt=0, le=1)
    label: Literal["merra2", "era5"] = "merra2"

    def scan_time(self, slot: datetime) -> datetime:
        """When the scan that an hour asks for starts."""
        return slot + timedelta(minutes=self.scan_minute)
