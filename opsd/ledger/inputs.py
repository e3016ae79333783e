"""The files that sources have offered, and what became of each."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from opsd.ledger.database import Ledger, Row
from opsd.ledger.slots import AT_ONCE, WHERE_SLOT, SlotId
from opsd.storage.sources import Entry

_WHERE_URL = "pipeline = ? AND station = ? AND url = ?"


class InputState(StrEnum):
    NEW = "new"
    USED = "used"
    # Sound, but a repeat, or poorer than another file.
    PASSED = "passed"
    REFUSED = "refused"
    GONE = "gone"


@dataclass(frozen=True)
class Input:
    entry: Entry
    source: int
    # When this version of the file was first listed.
    seen: datetime
    state: InputState = InputState.NEW
    note: str = ""
    # A new file that was not ready is left alone until then.
    retry: datetime | None = None
    crashes: int = 0
    # Where a station file was last read to, as JSON, and by which scene recipe.
    cursor: str | None = None
    recipe: str | None = None


def station_files(station: str) -> SlotId:
    """A station's files belong to no one month, so they are kept under this slot."""
    return SlotId("stations", station, AT_ONCE)


def of_slot(ledger: Ledger, slot: SlotId) -> list[Input]:
    return [
        _input(row) for row in ledger.rows(f"SELECT * FROM inputs WHERE {WHERE_SLOT} ORDER BY seen", *slot)
    ]


def get(ledger: Ledger, series: tuple[str, str], url: str) -> Input | None:
    return next(map(_input, ledger.rows(f"SELECT * FROM inputs WHERE {_WHERE_URL}", *series, url)), None)


def stamps(
    ledger: Ledger, series: tuple[str, str], start: datetime, end: datetime
) -> dict[str, tuple[str, int]]:
    """The stamp and source of each known file, for the slots from `start` to `end` inclusive."""
    sql = """SELECT url, stamp, source FROM inputs INDEXED BY inputs_by_slot
             WHERE pipeline = ? AND station = ? AND slot BETWEEN ? AND ? AND state != 'gone'"""
    return {row["url"]: (row["stamp"], row["source"]) for row in ledger.rows(sql, *series, start, end)}


def offer(ledger: Ledger, slot: SlotId, entry: Entry, source: int, now: datetime) -> None:
    """Record a new or changed file. A station file keeps its cursor."""
    ledger.run(
        """INSERT INTO inputs (pipeline, station, slot, url, name, size, modified, stamp, source, seen, state)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'new') ON CONFLICT DO UPDATE SET
           slot = excluded.slot, size = excluded.size, modified = excluded.modified, stamp = excluded.stamp,
           source = excluded.source, seen = excluded.seen,
           state = 'new', note = '', retry = NULL, crashes = 0""",
        *slot,
        *entry,
        source,
        now,
    )


def update(ledger: Ledger, series: tuple[str, str], url: str, **changes: Any) -> None:
    assignments = ", ".join(f"{name} = ?" for name in changes)
    ledger.run(f"UPDATE inputs SET {assignments} WHERE {_WHERE_URL}", *changes.values(), *series, url)


def to_ingest(ledger: Ledger, now: datetime) -> dict[str, list[Input]]:
    """The station files that wait to be read, by station, longest wait first."""
    sql = """SELECT * FROM inputs INDEXED BY inputs_to_ingest WHERE state = 'new' AND station != ''
             AND (retry IS NULL OR retry <= ?) ORDER BY seen"""
    waiting: dict[str, list[Input]] = {}
    for row in ledger.rows(sql, now):
        waiting.setdefault(row["station"], []).append(_input(row))
    return waiting


def _input(row: Row) -> Input:
    entry = Entry(*(row[name] for name in Entry._fields))
    rest = (row[name] for name in ("note", "retry", "crashes", "cursor", "recipe"))
    return Input(entry, row["source"], row["seen"], InputState(row["state"]), *rest)
