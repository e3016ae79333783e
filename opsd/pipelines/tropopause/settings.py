"""The `[tropopause]` table."""

import math
from datetime import datetime, timedelta
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from opsd.settings.base import SatelliteSettings

# MERRA-2's, in degrees.
LAT_STEP, LON_STEP = 0.5, 0.625
_SMALLEST_BOX_DEGREES = 2.5
TWO_PVU, TROPPV = "2 PVU", "TROPPV"
SURFACES = {"merra2": TROPPV, "era5": TWO_PVU}
# The estimates, by the names of their variables and scores.
IMAGER, FORECAST, COMBINED, CLIMATOLOGY = (
    f"tropopause_pressure_{name}" for name in ("imager", "forecast", "combined", "climatology")
)
# The `satellite` of a scene that has only its forecast.
NO_SATELLITE = "none"


class TropopauseSettings(SatelliteSettings):
    PROVIDERS: ClassVar = {
        "sources": ("noaa-gk2a", "kma"),
        "forecasts": ("gfs",),
        "references": ("gfs", "era5", "merra2"),
    }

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
    # "era5" is the 2-PVU surface of any analysis. Unset, it is that with `forecasts`; without them it is what
    # `references` holds, and MERRA-2 if it holds both.
    label: Literal["merra2", "era5"] | None = None

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if min(self.north - self.south, self.east - self.west) < _SMALLEST_BOX_DEGREES:
            raise ValueError(
                f"north must be at least {_SMALLEST_BOX_DEGREES} degrees more than south, and east than west"
            )
        return self

    @model_validator(mode="after")
    def _check_providers_fit(self) -> Self:
        references = {location.provider for location in self.references}
        if self.forecasts and (self.label == "merra2" or "merra2" in references):
            raise ValueError(
                "forecasts give the 2-PVU surface, and MERRA-2 another; leave out one of the two"
            )
        if self.scan_minute and ("gfs" in references or any(source.provider for source in self.sources)):
            raise ValueError(
                "providers' granules and GFS's analyses are of the whole hour; leave out scan_minute"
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
