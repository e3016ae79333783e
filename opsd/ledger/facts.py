"""Single values that the ledger keeps, each with its type."""

from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import PlainSerializer, TypeAdapter

from opsd.ledger.database import Ledger
from opsd.settings.base import Section

T = TypeVar("T")
_Seconds = Annotated[datetime, PlainSerializer(datetime.timestamp)]


class Fact(Generic[T]):
    """`keys` say whom the value is about. None stands for no value."""

    def __init__(self, name: str, kind: Any) -> None:
        self._name = name
        self._kind = kind

    @cached_property
    def _adapter(self) -> TypeAdapter[T | None]:
        return TypeAdapter(self._kind | None)

    def get(self, ledger: Ledger, *keys: str | int) -> T | None:
        text = ledger.value("SELECT value FROM facts WHERE name = ?", self._full_name(keys))
        return None if text is None else self._adapter.validate_json(text)

    def all(self, ledger: Ledger) -> dict[str, T | None]:
        """By their keys, joined with slashes. One query serves a thousand stations."""
        rows = ledger.rows("SELECT name, value FROM facts WHERE name GLOB ?", f"{self._name}/*")
        return {row["name"].partition("/")[2]: self._adapter.validate_json(row["value"]) for row in rows}

    def set(self, ledger: Ledger, value: T | None, *keys: str | int) -> None:
        """Setting the value that it has writes nothing."""
        if value == self.get(ledger, *keys):
            return
        if value is None:
            ledger.run("DELETE FROM facts WHERE name = ?", self._full_name(keys))
        else:
            text = self._adapter.dump_json(value).decode()
            ledger.run("INSERT OR REPLACE INTO facts VALUES (?, ?)", self._full_name(keys), text)

    def clear(self, ledger: Ledger) -> None:
        """Remove the values for all keys."""
        ledger.run("DELETE FROM facts WHERE name GLOB ?", f"{self._name}/*")

    def _full_name(self, keys: tuple[str | int, ...]) -> str:
        return "/".join(map(str, (self._name, *keys)))


class Pause(Section):
    by: str
    since: datetime
    reason: str


class WithdrawnHours(Section):
    """Part of a slot, which is published without it."""

    station: str
    start: datetime
    end: datetime
    # The end as it was given, which may have lain in the future.
    asked_end: datetime | None = None
    by: str
    reason: str


class Control(Section):
    """What operators have ordered for a pipeline. The store has a copy."""

    format_version: Literal[1] = 1
    paused: Pause | None = None
    withdrawn: tuple[WithdrawnHours, ...] = ()


class Level(Section):
    """A number that should keep moving, and when it last did."""

    value: float
    since: datetime


ID = Fact[str]("id", str)
# The number of the last round of writes to the store; None before the first.
SEQUENCE = Fact[int]("sequence", int)
# The last of those numbers that the store is known to have got.
CONFIRMED_SEQUENCE = Fact[int]("confirmed_sequence", int)
POLLED = Fact[datetime]("polled", _Seconds)
# When the state folder last became writable again.
RECOVERED = Fact[datetime]("recovered", _Seconds)
RELOAD_ERROR = Fact[str]("reload_error", str)
STORE_ERROR = Fact[str]("store_error", str)
WEBHOOK_ERROR = Fact[str]("webhook_error", str)

# By what they are of; monitoring/progress.py keeps both.
LEVEL = Fact[Level]("level", Level)
MISHAPS = Fact[list[datetime]]("mishaps", list[datetime])

# By pipeline.
CONTROL = Fact[Control]("control", Control)
ACTIVE_MODELS = Fact[list[str]]("models", list[str])
# The station whose product the pipeline's own `latest.json` names.
LATEST_STATION = Fact[str]("latest", str)

# By the name of a series.
SETTINGS_DIGEST = Fact[str]("settings", str)
OBSERVED = Fact[datetime]("observed", _Seconds)

# By the name of a series and the position of one of its sources.
LAST_INPUT = Fact[datetime]("input", _Seconds)
SOURCE_ERROR = Fact[str]("source_error", str)
