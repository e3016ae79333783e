"""The `[profiles]` table."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from opsd.settings.base import SatelliteSettings


class ProfileSettings(SatelliteSettings):
    PROVIDERS: ClassVar = {
        "sources": ("noaa-gk2a", "kma"),
        "forecasts": ("gfs",),
        "references": ("gfs", "era5", "igra"),
    }

    deadline_minutes: float = Field(default=40, gt=0)
    # The bounds are those of the bundled terrain; the step is ERA5's.
    south: float = Field(default=15, ge=0, le=65, multiple_of=0.25)
    north: float = Field(default=60, ge=0, le=65, multiple_of=0.25)
    west: float = Field(default=95, ge=60, le=180, multiple_of=0.25)
    east: float = Field(default=160, ge=60, le=180, multiple_of=0.25)
    # For each worker. The product is the same with any number.
    threads: int = Field(default=1, ge=1, le=256)

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if self.south >= self.north or self.west >= self.east:
            raise ValueError("south must be less than north, and west less than east")
        return self
