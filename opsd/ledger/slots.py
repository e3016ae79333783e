"""Slots, and the records of their products."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from urllib.parse import parse_qsl

from pydantic import ConfigDict

from opsd.ledger.database import Ledger, Row
from opsd.series import Series, SlotId
from opsd.settings.base import Section
from opsd.times import EARLIEST, LATEST

# A `due` that no clock can be behind.
AT_ONCE = datetime.fromtimestamp(0, UTC)
# What `degraded` says of a product whose input was complete.
WITHOUT_MODEL = "without a model"
WHERE_SLOT = "pipeline = ? AND station = ? AND slot = ?"
WHERE_RANGE = "pipeline = ? AND station = ? AND slot >= ? AND slot < ?"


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


class ProductRecord(Stored):
    revision: int
    fingerprint: str
    model: str = ""
    coverage: float | None = None
    filled: float | None = None
    drift: float | None = None
    # How it falls short of a product from complete input.
    degraded: str = ""
    # Whether that is because its imagery is frozen or has jumped.
    suspect: bool = False
    # Whether the site's own scores have yet to bear its model out.
    unverified: bool = False
    # Of a product of many hours: a hexadecimal number whose bit N says that hour N has an accepted value.
    measured: str = ""
    # The SHA-256 of each of its other forms, as "png=...&grib2=...".
    outputs: str = ""
    # Whether its model was activated against the gate's verdict. A record of 0.1.0 does not say.
    overridden: bool | None = None

    @property
    def measured_hours(self) -> str | None:
        """A "1" or "0" for each hour up to the last measured one; None if the product does not say."""
        return f"{int(self.measured, 16):b}"[::-1] if self.measured else None


def outputs_in(metadata: Mapping[str, str]) -> dict[str, str]:
    """The digest of each output that a product's metadata names."""
    return dict(parse_qsl(metadata.get("outputs", "")))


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


def between(
    ledger: Ledger, series: Series, start: datetime = EARLIEST, end: datetime = LATEST, count: int = -1
) -> dict[datetime, Slot]:
    """Oldest first, and `count` of them at most."""
    rows = ledger.rows(f"SELECT * FROM slots WHERE {WHERE_RANGE} LIMIT ?", *series, start, end, count)
    return {slot.id.slot: slot for slot in map(_slot, rows)}


def save(ledger: Ledger, slot: Slot) -> None:
    values = {name: value for name, value in vars(slot).items() if name != "id"}
    assignments = ", ".join(f"{name} = ?" for name in values)
    add(ledger, slot.id)
    ledger.run(f"UPDATE slots SET {assignments} WHERE {WHERE_SLOT}", *values.values(), *slot.id)


def add(ledger: Ledger, slot: SlotId) -> None:
    """Have a slot wait for its input, if it is new."""
    sql = "INSERT OR IGNORE INTO slots (pipeline, station, slot, state, due) VALUES (?, ?, ?, ?, ?)"
    ledger.run(sql, *slot, State.WAITING, AT_ONCE)


def remove(ledger: Ledger, slot: SlotId) -> None:
    ledger.run(f"DELETE FROM slots WHERE {WHERE_SLOT}", *slot)


def rerun(ledger: Ledger, pipeline: str, state: State) -> None:
    """Have all the slots in one state made again. There may be years of them."""
    sql = "UPDATE slots SET due = ?, rerun = 1, attempts = 0 WHERE pipeline = ? AND state = ?"
    ledger.run(sql, AT_ONCE, pipeline, state)


def due(ledger: Ledger, pipeline: str, start: datetime, now: datetime) -> Iterator[Slot]:
    """Newest first, and read lazily: the backlog may be years long."""
    sql = """SELECT * FROM slots INDEXED BY slots_due WHERE pipeline = ? AND slot >= ?
             AND due IS NOT NULL AND due <= ? AND state != 'publishing' ORDER BY slot DESC"""
    with closing(ledger.run(sql, pipeline, start, now)) as cursor:
        yield from map(_slot, cursor)


def backlog(ledger: Ledger, pipeline: str, now: datetime) -> int:
    sql = (
        "SELECT count(*) FROM slots INDEXED BY slots_due WHERE pipeline = ? AND due IS NOT NULL AND due <= ?"
    )
    return ledger.value(sql, pipeline, now)


def follow_clock_back(ledger: Ledger, now: datetime, live_since: datetime) -> None:
    """Drop the empty slots of the future, and look again at all that waited or has just been given up."""
    empty = "state IN ('waiting', 'missing', 'out_of_season') AND issued = 0 AND NOT rerun"
    ledger.run(f"DELETE FROM slots WHERE slot > ? AND {empty}", now)
    sql = "UPDATE slots SET due = ? WHERE due IS NOT NULL OR (state = 'missing' AND slot >= ?)"
    ledger.run(sql, AT_ONCE, live_since)


def newest_product(ledger: Ledger, series: Series, until: datetime = LATEST) -> Slot | None:
    sql = """SELECT * FROM slots INDEXED BY slots_stored WHERE pipeline = ? AND station = ?
             AND product IS NOT NULL AND slot <= ? ORDER BY slot DESC LIMIT 1"""
    return next(map(_slot, ledger.rows(sql, *series, until)), None)


def stored_before(ledger: Ledger, series: Series, cutoff: datetime, count: int) -> list[Slot]:
    """The oldest that have a product in the store, and none on its way."""
    sql = f"SELECT * FROM slots WHERE {WHERE_RANGE} AND product IS NOT NULL AND state != 'publishing' LIMIT ?"
    return list(map(_slot, ledger.rows(sql, *series, EARLIEST, cutoff, count)))


def newest_in(ledger: Ledger, pipeline: str, state: State, count: int) -> list[Slot]:
    sql = "SELECT * FROM slots INDEXED BY slots_by_state WHERE pipeline = ? AND state = ? ORDER BY slot DESC"
    return list(map(_slot, ledger.rows(f"{sql} LIMIT ?", pipeline, state, count)))


def has_products(ledger: Ledger) -> bool:
    return bool(ledger.value("SELECT 1 FROM slots WHERE product IS NOT NULL LIMIT 1"))


def tallies(ledger: Ledger, pipeline: str) -> dict[str, int]:
    rows = ledger.rows("SELECT state, count FROM tallies WHERE pipeline = ?", pipeline)
    return dict.fromkeys(map(str, State), 0) | {row["state"]: row["count"] for row in rows}


def _slot(row: Row) -> Slot:
    slot = SlotId(row.pop("pipeline"), row.pop("station"), row.pop("slot"))
    product = ProductRecord.model_validate_json(row["product"]) if row["product"] else None
    row.update(state=State(row["state"]), product=product, rerun=bool(row["rerun"]))
    return Slot(slot, **row)
