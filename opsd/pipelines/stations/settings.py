"""A `[stations.NAME]` table."""

import math
from datetime import UTC, date, datetime, tzinfo
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from opsd.formats.tables import Options, Stamps
from opsd.pipelines.stations.units import QUANTITIES, UNITS, conversion
from opsd.settings.base import PointSettings, Section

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
    # Of precipitation: whether the column is a running total. None leaves it to the values.
    accumulated: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_names(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | list) else value


class Period(Section):
    """The hours that overlap [from, to). Without `variable`, of every variable."""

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

    @property
    def first(self) -> float:
        """In seconds since 1970, like `last`."""
        return self.start.timestamp() if self.start else -math.inf

    @property
    def last(self) -> float:
        return self.end.timestamp() if self.end else math.inf


class Withdrawal(Period):
    """An exclusion whose readings are not published even as rejected ones."""


class Adjustment(Period):
    """Either a variable's values become `value * scale + offset`, or the rows' stamps move."""

    scale: float = Field(default=1)
    offset: float = 0
    # A month's product looks this much further for its rows.
    shift_minutes: int = Field(default=0, ge=-31 * 1440, le=31 * 1440)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        changes_values = (self.scale, self.offset) != (1, 0)
        if changes_values == bool(self.shift_minutes):
            raise ValueError("give `scale` or `offset`, or else `shift_minutes`")
        if changes_values != bool(self.variable):
            raise ValueError(
                "`scale` and `offset` need a `variable`; `shift_minutes` moves whole rows, and takes none"
            )
        return self


class StationSettings(PointSettings):
    # Filled in from the table's name. It becomes part of keys and paths.
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    elevation: float = Field(ge=-500, le=9000)
    wigos_id: str | None = Field(default=None, pattern=r"^0-\d{1,5}-\d{1,5}-[A-Za-z0-9]{1,16}$")
    # The logger's clock is one of these two.
    utc_offset: str | None = Field(default=None, pattern=r"^[+-](0\d|1[0-4]):[0-5]\d$")
    timezone: str | None = None
    ignore_file_offset: bool = False
    where: dict[str, Annotated[str, BeforeValidator(str)]] = Field(default_factory=dict)
    columns: dict[str, ColumnChoice] = Field(default_factory=dict)
    ignore_columns: Names = ()
    # None leaves these three to the file.
    time_column: str | None = None
    stamps: Stamps | None = None
    date_order: DateOrder | None = None
    missing_values: tuple[float, ...] = ()
    min_coverage: float = Field(default=0.6, gt=0, le=1)
    exclude: tuple[Period, ...] = ()
    accept: tuple[Period, ...] = ()
    adjust: tuple[Adjustment, ...] = ()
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
            if choice.accumulated is not None and name != "Prec":
                raise ValueError(f"{name} cannot be accumulated; only Prec can")
        return columns

    @model_validator(mode="before")
    @classmethod
    def _zone_as_offset(cls, table: Any) -> Any:
        """A zone's name is understood under either key."""
        if isinstance(table, dict) and "/" in str(table.get("utc_offset")) and "timezone" not in table:
            return table | {"utc_offset": None, "timezone": table["utc_offset"]}
        return table

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f'there is no time zone {name!r}; give a name such as "Asia/Shanghai"') from None

    @model_validator(mode="after")
    def _check_clock(self) -> Self:
        if bool(self.utc_offset) == bool(self.timezone):
            raise ValueError("give the logger's clock as either utc_offset or timezone")
        return self

    @property
    def zone(self) -> tzinfo:
        if self.timezone:
            return ZoneInfo(self.timezone)
        return datetime.fromisoformat(f"1970-01-01T00:00{self.utc_offset}").tzinfo or UTC

    @property
    def widest_shift(self) -> int:
        """The most seconds by which `adjust` can move a stamp."""
        return sum(abs(adjustment.shift_minutes) * 60 for adjustment in self.adjust)

    @property
    def reading(self) -> Options:
        return Options(self.time_column, self.date_order, self.where, self.timezone, self.ignore_file_offset)

    @property
    def attributes(self) -> dict[str, str]:
        return {"wigos_id": self.wigos_id} if self.wigos_id else {}
