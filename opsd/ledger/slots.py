"""Slots, and the records of their scenes and products."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import ConfigDict

from opsd.ledger.database import Ledger, Row
from opsd.settings.base import Section

# A `due` that no clock can be behind.
AT_ONCE = datetime.fromtimestamp(0, UTC)
WHERE_SLOT = "pipeline = ? AND station = ? AND slot = ?"
WHERE_RANGE = "pipeline = ? AND station = ? AND slot >= ? AND slot < ?"


class SlotId(NamedTuple):
    pipeline: str
    station: str
    slot: datetime

    @property
    def series(self) -> tuple[str, str]:
        return self.pipeline, self.station


class State(StrEnum):
    WAITING = "waiting"
    PUBLISHING = "publishing"
    PUBLISHED = "published"
    NO_MODEL = "no_model"
    MISSING = "missing"
    FAILED = "failed"
    HELD = "held"
    WITHDRAWN = "withdrawn"
    OUT_OF_SEASON = "out_of_season"
    EXPIRED = "expired"


class Stored(Section):
    """What is known about an object. It is also the object's metadata, from which a ledger is rebuilt."""

    model_config = ConfigDict(extra="ignore")

    sha256: str
    recipe: str
    # JSON of the traits that choose a model.
    traits: str = "null"

    def metadata(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.model_dump(exclude_defaults=True).items()}


class SceneRecord(Stored):
    digest: str
    # The kinds of input in it, with commas between.
    kinds: str = ""


class ProductRecord(Stored):
    revision: int
    fingerprint: str
    model: str = ""
    coverage: float | None = None
    filled: float | None = None
    drift: float | None = None
    # How it falls short of a product from complete input.
    degraded: str = ""


@dataclass(frozen=True)
class Slot:
    id: SlotId
    state: State
    reason: str = ""
    # When the planner next looks at it; None once it is settled.
    due: datetime | None = None
    # Make the product even though no input is new.
    rerun: bool = False
    attempts: int = 0
    # The highest revision number ever given out.
    issued: int = 0
    product: ProductRecord | None = None
    published: datetime | None = None
    # The id of the last request before its withdrawal.
    withdrawn_after: int = 0

    def stays_withdrawn(self, request: int | None) -> bool:
        """Only a request that was made after a withdrawal lifts it."""
        return self.state is State.WITHDRAWN and (request or 0) <= self.withdrawn_after


def get(ledger: Ledger, slot: SlotId) -> Slot:
    """A slot that the daemon never saw is missing."""
    rows = ledger.rows(f"SELECT * FROM slots WHERE {WHERE_SLOT}", *slot)
    return _slot(rows[0]) if rows else unseen(slot)


def unseen(slot: SlotId) -> Slot:
    return Slot(slot, State.MISSING, "no input has been seen for it")


def between(ledger: Ledger, series: tuple[str, str], start: datetime, end: datetime) -> dict[datetime, Slot]:
    rows = ledger.rows(f"SELECT * FROM slots WHERE {WHERE_RANGE}", *series, start, end)
    return {row["slot"]: _slot(row) for row in rows}


def update(ledger: Ledger, slot: SlotId, **changes: Any) -> None:
    """Change a slot, which starts as waiting if it is new."""
    add(ledger, slot)
    assignments = ", ".join(f"{name} = ?" for name in changes)
    ledger.run(f"UPDATE slots SET {assignments} WHERE {WHERE_SLOT}", *changes.values(), *slot)


def add(ledger: Ledger, slot: SlotId) -> None:
    sql = "INSERT OR IGNORE INTO slots (pipeline, station, slot, state, due) VALUES (?, ?, ?, ?, ?)"
    ledger.run(sql, *slot, State.WAITING, AT_ONCE)


def rerun(ledger: Ledger, pipeline: str, state: State) -> None:
    sql = "UPDATE slots SET due = ?, rerun = 1, attempts = 0 WHERE pipeline = ? AND state = ?"
    ledger.run(sql, AT_ONCE, pipeline, state)


def due(ledger: Ledger, hourly: bool, start: datetime, now: datetime) -> Iterator[Slot]:
    """Newest first, and read lazily: the backlog may be years long."""
    sql = """SELECT * FROM slots INDEXED BY slots_due WHERE (station = '') = ? AND slot >= ?
             AND due IS NOT NULL AND due <= ? AND state != 'publishing' ORDER BY slot DESC"""
    with closing(ledger.run(sql, hourly, start, now)) as cursor:
        yield from map(_slot, cursor)


def backlog(ledger: Ledger, now: datetime) -> dict[str, int]:
    sql = "SELECT pipeline, count(*) AS n FROM slots INDEXED BY slots_due WHERE due IS NOT NULL AND due <= ?"
    return {row["pipeline"]: row["n"] for row in ledger.rows(f"{sql} GROUP BY pipeline", now)}


def newest_product(ledger: Ledger, series: tuple[str, str]) -> Slot | None:
    sql = """SELECT * FROM slots INDEXED BY slots_stored WHERE pipeline = ? AND station = ?
             AND product IS NOT NULL ORDER BY slot DESC LIMIT 1"""
    return next(map(_slot, ledger.rows(sql, *series)), None)


def tallies(ledger: Ledger, pipeline: str) -> dict[str, int]:
    rows = ledger.rows("SELECT state, count FROM tallies WHERE pipeline = ?", pipeline)
    return dict.fromkeys(map(str, State), 0) | {row["state"]: row["count"] for row in rows}


def scene(ledger: Ledger, slot: SlotId) -> SceneRecord | None:
    text = ledger.value(f"SELECT scene FROM scenes WHERE {WHERE_SLOT}", *slot)
    return SceneRecord.model_validate_json(text) if text else None


def scenes(
    ledger: Ledger, series: tuple[str, str], start: datetime | None = None, end: datetime | None = None
) -> dict[datetime, SceneRecord]:
    rows = ledger.rows(f"SELECT * FROM scenes WHERE {WHERE_RANGE}", *series, start or -1e12, end or 1e12)
    return {row["slot"]: SceneRecord.model_validate_json(row["scene"]) for row in rows}


def set_scene(ledger: Ledger, slot: SlotId, record: SceneRecord) -> None:
    ledger.run("INSERT OR REPLACE INTO scenes VALUES (?, ?, ?, ?)", *slot, record)


def _slot(row: Row) -> Slot:
    slot = SlotId(row.pop("pipeline"), row.pop("station"), row.pop("slot"))
    product = ProductRecord.model_validate_json(row["product"]) if row["product"] else None
    row.update(state=State(row["state"]), product=product, rerun=bool(row["rerun"]))
    return Slot(slot, **row)
