"""The `[tropopause]` table."""

import math
from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import Field, model_validator

from opsd.settings.base import HourlySettings

# MERRA-2's, in degrees.
LAT_STEP, LON_STEP = 0.5, 0.625
_SMALLEST_BOX_DEGREES = 2.5
TWO_PVU, TROPPV = "2 PVU", "TROPPV"
SURFACES = {"merra2": TROPPV, "era5": TWO_PVU}


class TropopauseSettings(HourlySettings):
    # The terrain ends at 65N, 60E and 180E. South of 15N a surface of constant PV is no tropopause.
    south: float = Field(default=26, ge=15, le=65)
    north: float = Field(default=40, ge=15, le=65)
    west: float = Field(default=70, ge=60, le=180)
    east: float = Field(default=103.75, ge=60, le=180)
    # Unset, an hour takes AGRI's scan if there is one, and otherwise AMI's.
    imager: Literal["agri", "ami"] | None = None
    # 30 takes the China sector that starts at MERRA-2's own stamp, as the paper does.
    scan_minute: Literal[0, 30] = 0
    tolerance_minutes: float = Field(default=20, ge=0, lt=30)
    min_coverage: float = Field(default=0.9, gt=0, le=1)
    # Unset, it is the reanalysis that `references` holds, and MERRA-2 if it holds both.
    label: Literal["merra2", "era5"] | None = None

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if min(self.north - self.south, self.east - self.west) < _SMALLEST_BOX_DEGREES:
            raise ValueError(
                f"north must be at least {_SMALLEST_BOX_DEGREES} degrees more than south, and east than west"
            )
        return self

    @property
    def nodes(self) -> tuple[float, float, float, float]:
        """South, north, west and east of the outermost of MERRA-2's nodes within the box."""
        return (
            math.ceil(self.south / LAT_STEP) * LAT_STEP,
            math.floor(self.north / LAT_STEP) * LAT_STEP,
            math.ceil(self.west / LON_STEP) * LON_STEP,
            math.floor(self.east / LON_STEP) * LON_STEP,
        )

    def scan_time(self, slot: datetime) -> datetime:
        """When the scan that an hour asks for starts."""
        return slot + timedelta(minutes=self.scan_minute)
