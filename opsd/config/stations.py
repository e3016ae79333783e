"""A `[stations.NAME]` table."""

from pydantic import Field

from opsd.config.base import PipelineSettings


class StationSettings(PipelineSettings):
    # Filled in from the table's name. It becomes part of keys and paths.
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)
    elevation: float = Field(ge=-500, le=9000)
    utc_offset: str = Field(pattern=r"^[+-](0\d|1[0-4]):[0-5]\d$")
    max_gap_hours: int = Field(default=240, ge=0)
