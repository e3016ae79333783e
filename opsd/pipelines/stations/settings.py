"""A `[stations.NAME]` table."""

from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from opsd.formats.tables import Stamps
from opsd.pipelines.stations.units import QUANTITIES, UNITS, conversion
from opsd.settings.base import PipelineSettings, Section

DateOrder = Literal["dmy", "mdy", "ymd"]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]


def _known_variable(name: str) -> str:
    if name not in QUANTITIES:
        raise ValueError(f"there is no variable {name!r}; choose from {', '.join(QUANTITIES)}")
    return name


class ColumnChoice(Section):
    """Where a variable is. A bare name, or a list of the names it has had, stands for `{ column = ... }`."""

    column: Names = ()
    units: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_names(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | list) else value


class Exclusion(Section):
    """Reject the hours that overlap [from, to). Without `variable`, of every variable."""

    model_config = Section.model_config | {"populate_by_name": True}

    variable: Names = ()
    start: datetime | None = Field(default=None, alias="from")
    end: datetime | None = Field(default=None, alias="to")
    reason: str = ""

    @field_validator("variable")
    @classmethod
    def _check_variables(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(_known_variable, names))

    @field_validator("start", "end", mode="before")
    @classmethod
    def _to_utc(cls, value: Any) -> Any:
        if value is None:
            return None
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.start and self.end and self.start >= self.end:
            raise ValueError("`from` must be earlier than `to`, which is exclusive")
        return self


class StationSettings(PipelineSettings):
    # Filled in from the table's name. It becomes part of keys and paths.
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)
    elevation: float = Field(ge=-500, le=9000)
    utc_offset: str = Field(pattern=r"^[+-](0\d|1[0-4]):[0-5]\d$")
    columns: dict[str, ColumnChoice] = Field(default_factory=dict)
    # None leaves these three to the file.
    time_column: str | None = None
    stamps: Stamps | None = None
    date_order: DateOrder | None = None
    missing_values: tuple[float, ...] = ()
    min_coverage: float = Field(default=0.6, gt=0, le=1)
    exclude: tuple[Exclusion, ...] = ()
    # A gap and some context must fit in a month's margin.
    max_gap_hours: int = Field(default=240, ge=0, le=336)
    license: str = ""

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, columns: dict[str, ColumnChoice]) -> dict[str, ColumnChoice]:
        for name, choice in columns.items():
            quantity = QUANTITIES[_known_variable(name)]
            if choice.units is not None and conversion(quantity, choice.units) is None:
                known = ", ".join(UNITS[quantity])
                raise ValueError(f"{name} cannot be in {choice.units!r}; choose from {known}")
        return columns

    @property
    def offset_seconds(self) -> int:
        hours, minutes = self.utc_offset[1:].split(":")
        return int(self.utc_offset[0] + "1") * (int(hours) * 3600 + int(minutes) * 60)
