"""What the settings of every pipeline share."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

Month = Annotated[int, Field(ge=1, le=12)]


class Table(BaseModel):
    """A TOML table: frozen, and unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Location(Table):
    """A folder, glob, s3:// or https:// URL. A bare string stands for `{ url = ... }`."""

    url: str = Field(min_length=1)
    endpoint_url: str | None = None
    region: str | None = None
    anonymous: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if "://" in self.url and urlsplit(self.url).scheme not in ("s3", "http", "https"):
            raise ValueError("must be a folder, a glob, or an s3:// or https:// URL")
        if any("@" in urlsplit(url).netloc for url in (self.url, self.endpoint_url or "")):
            raise ValueError("must not hold credentials; give them through the environment")
        return self


class PipelineSettings(Table):
    sources: tuple[Location, ...] = ()
    references: tuple[Location, ...] = ()


class HourlySettings(PipelineSettings):
    deadline_minutes: float = Field(default=30, gt=0)
    months: tuple[Month, ...] = tuple(range(1, 13))
