"""What the settings of every pipeline share."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

Month = Annotated[int, Field(ge=1, le=12)]
# A form in which a product can be published beside its NetCDF, and its file's suffix.
Output = Literal["png", "grib2"]
OUTPUTS: tuple[Output, ...] = get_args(Output)
TIME_PATTERN = re.compile(r"\{time:([^{}]*)\}")
_KEY_IN_QUERY = re.compile(r"[?&]\w*(key|token|secret|password)=(?!\{secret:)", re.IGNORECASE)


class Section(BaseModel):
    """A TOML table: frozen, and unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Location(Section):
    """A folder, glob, s3:// or https:// URL, or a provider. A bare string stands for `{ url = ... }`."""

    url: str = ""
    provider: str | None = None
    endpoint_url: str | None = None
    region: str | None = None
    anonymous: bool = False
    # For s3://: a profile of the AWS credentials file, and where a request names the bucket.
    profile: str | None = None
    addressing: Literal["auto", "path", "virtual"] = "auto"
    # For https://: the name that a download gets, and the values that `{each}` takes.
    name: str | None = None
    each: tuple[str, ...] = ("",)
    # A source that is meant to offer nothing while another works.
    standby: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if bool(self.url) == bool(self.provider):
            raise ValueError("must have either a url or a provider")
        if self.scheme not in ("", "s3", "http", "https"):
            raise ValueError("must be a folder, a glob, or an s3:// or https:// URL")
        if any("@" in urlsplit(url).netloc for url in (self.url, self.endpoint_url or "")):
            raise ValueError("must not hold credentials; give them through the environment")
        if self.is_web and _KEY_IN_QUERY.search(self.url):
            raise ValueError("must not hold a key; write {secret:NAME} in its place")
        return self

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0] if "://" in self.url else ""

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def label(self) -> str:
        """The URL as it may be shown: a query can hold a key."""
        return self.provider or (self.url.partition("?")[0] if self.is_web else self.url)


class Publisher(Section):
    """Who the products say that they come from."""

    institution: str | None = None
    contact: str | None = None
    url: str | None = None
    # Of WMO's common code table C-11.
    wmo_centre: int | None = Field(default=None, ge=0, le=65535)


def fill_time(text: str, moment: datetime) -> str:
    return TIME_PATTERN.sub(lambda match: moment.strftime(match[1]), text)


class PipelineSettings(Section):
    # By setting, the providers that it may name.
    PROVIDERS: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    sources: tuple[Location, ...] = ()
    references: tuple[Location, ...] = ()
    outputs: tuple[Output, ...] = ()

    @field_validator("sources", "references", "forecasts", check_fields=False)
    @classmethod
    def _check_providers(cls, locations: tuple[Location, ...], info: ValidationInfo) -> tuple[Location, ...]:
        known = cls.PROVIDERS.get(info.field_name or "", ())
        for name in (location.provider for location in locations if location.provider not in (None, *known)):
            raise ValueError(
                f"the provider {name!r} does not serve here; these do: {', '.join(known) or 'none'}"
            )
        return locations

    @property
    def feeds(self) -> tuple[Location, ...]:
        """All that is polled for input. A file's `source` is a position in this."""
        return self.sources

    @property
    def attributes(self) -> dict[str, str]:
        """What its product files say of the series."""
        return {}

    def in_season(self, slot: datetime) -> bool:
        return True

    def deadline(self, slot: datetime) -> datetime | None:
        """When a slot stops waiting for its files; None if it never waits."""
        return None


class TableSettings(PipelineSettings):
    """Of a series whose files are tables of rows, which have no deadline."""

    outputs: tuple[Literal["png"], ...] = ()
    # It counts as silent after this long without an accepted value.
    silent_hours: float = Field(default=3, gt=0, le=24 * 366)


class PointSettings(TableSettings):
    """Of tables that were measured at one place."""

    PROVIDERS: ClassVar = {"forecasts": ("gfs",)}

    forecasts: tuple[Location, ...] = ()
    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)


class HourlySettings(PipelineSettings):
    deadline_minutes: float = Field(default=30, gt=0)
    months: tuple[Month, ...] = tuple(range(1, 13))

    def in_season(self, slot: datetime) -> bool:
        return slot.month in self.months

    def deadline(self, slot: datetime) -> datetime:
        return self.scan_time(slot) + timedelta(minutes=self.deadline_minutes)

    def scan_time(self, slot: datetime) -> datetime:
        """When the scan that an hour asks for starts."""
        return slot


class Box(NamedTuple):
    south: float
    north: float
    west: float
    east: float


class SatelliteSettings(HourlySettings):
    forecasts: tuple[Location, ...] = ()
    south: float
    north: float
    west: float
    east: float

    @property
    def feeds(self) -> tuple[Location, ...]:
        return *self.sources, *self.forecasts

    @property
    def box(self) -> Box:
        return Box(self.south, self.north, self.west, self.east)
