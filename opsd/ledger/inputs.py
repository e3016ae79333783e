"""The files that sources have offered, and what became of each."""

from collections.abc import Set
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, Self

from opsd.ledger.database import Ledger, Row
from opsd.ledger.slots import WHERE_RANGE, WHERE_SLOT
from opsd.series import UNDATED, Series, SlotId
from opsd.storage.sources import Entry

_WHERE_URL = "pipeline = ? AND station = ? AND url = ?"


class InputState(StrEnum):
    NEW = "new"
    USED = "used"
    # Sound, but a repeat, or poorer than another file.
    PASSED = "passed"
    REFUSED = "refused"
    GONE = "gone"


class Action(StrEnum):
    """What an ingest does with an input. Orders about stored rows take their turn among the files."""

    READ = "read"
    # The entry's name is that of a file whose rows are to be taken out, or put back.
    FORGET = "forget"
    UNFORGET = "unforget"
    # The entry is an unsent copy of the scene that its name labels, and its stamp is that copy's SHA-256.
    MERGE = "merge"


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
    # Where a table was last read to, as JSON, and by which scene recipe.
    cursor: str | None = None
    recipe: str | None = None
    action: Action = Action.READ

    def unread(self) -> Self:
        """The same file, to be read from its top."""
        return replace(self, state=InputState.NEW, retry=None, crashes=0, recipe=None)


class Version(NamedTuple):
    stamp: str
    source: int


def of_slot(ledger: Ledger, slot: SlotId) -> list[Input]:
    return list(map(_input, ledger.rows(f"SELECT * FROM inputs WHERE {WHERE_SLOT} ORDER BY seen", *slot)))


def get(ledger: Ledger, series: Series, url: str) -> Input | None:
    return next(map(_input, ledger.rows(f"SELECT * FROM inputs WHERE {_WHERE_URL}", *series, url)), None)


def versions(ledger: Ledger, series: Series, first: datetime, last: datetime) -> dict[str, Version]:
    """Of each known file by its URL, for the slots from `first` to `last` inclusive."""
    sql = """SELECT url, stamp, source FROM inputs INDEXED BY inputs_by_slot
             WHERE pipeline = ? AND station = ? AND slot BETWEEN ? AND ? AND state != 'gone'"""
    return {
        row["url"]: Version(row["stamp"], row["source"]) for row in ledger.rows(sql, *series, first, last)
    }


def offer(ledger: Ledger, slot: SlotId, entry: Entry, source: int, now: datetime) -> None:
    """Record a new or changed file. A table keeps its cursor."""
    sql = """INSERT INTO inputs
             (pipeline, station, slot, url, name, size, modified, stamp, source, seen, state)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'new') ON CONFLICT (pipeline, station, url) DO UPDATE SET
             slot = excluded.slot, size = excluded.size, modified = excluded.modified, stamp = excluded.stamp,
             source = excluded.source, seen = excluded.seen,
             state = 'new', note = '', retry = NULL, crashes = 0"""
    ledger.run(sql, *slot, *entry, source, now)


def order(ledger: Ledger, series: Series, action: Action, entry: Entry, now: datetime) -> None:
    offer(ledger, series.at(UNDATED), entry, 0, now)
    ledger.run(f"UPDATE inputs SET action = ? WHERE {_WHERE_URL}", action, *series, entry.url)


def unmerged(ledger: Ledger) -> set[str]:
    """The SHA-256 of each copy of a scene whose rows may be nowhere else."""
    return {
        row["stamp"]
        for row in ledger.rows("SELECT stamp FROM inputs WHERE action = 'merge' AND state != 'used'")
    }


def read_again(ledger: Ledger, slot: SlotId) -> None:
    sql = f"UPDATE inputs SET state = 'new', recipe = NULL WHERE {WHERE_SLOT} AND action = 'read'"
    ledger.run(f"{sql} AND state IN ('used', 'passed')", *slot)


def save(ledger: Ledger, series: Series, item: Input) -> None:
    """Record what became of a file that has been offered."""
    sql = "UPDATE inputs SET state = ?, note = ?, retry = ?, crashes = ?, cursor = ?, recipe = ?"
    values = item.state, item.note, item.retry, item.crashes, item.cursor, item.recipe
    ledger.run(f"{sql} WHERE {_WHERE_URL}", *values, *series, item.entry.url)


def to_ingest(ledger: Ledger, now: datetime) -> dict[Series, list[Input]]:
    """The undated files that wait to be read, longest wait first."""
    sql = """SELECT * FROM inputs INDEXED BY inputs_to_ingest WHERE state = 'new' AND slot = 0
             AND (retry IS NULL OR retry <= ?) ORDER BY seen"""
    waiting: dict[Series, list[Input]] = {}
    for row in ledger.rows(sql, now):
        waiting.setdefault(Series(row["pipeline"], row["station"]), []).append(_input(row))
    return waiting


def noted(ledger: Ledger, pipeline: str, since: datetime) -> list[tuple[Series, Input]]:
    """The files about which there is something to say, newest first. A refused table never grows old."""
    sql = """SELECT * FROM inputs INDEXED BY inputs_noted
             WHERE pipeline = ? AND note != '' AND state != 'passed' AND state != 'gone'
             AND action IN ('read', 'merge')
             AND (seen >= ? OR (slot = 0 AND state = 'refused')) ORDER BY seen DESC"""
    return [(Series(pipeline, row["station"]), _input(row)) for row in ledger.rows(sql, pipeline, since)]


def drop_refused(ledger: Ledger, series: Series, source: int, since: datetime, listed: Set[str]) -> None:
    """Mark as gone the refused files, undated or from `since` on, that a source no longer lists."""
    sql = """SELECT url FROM inputs INDEXED BY inputs_noted
             WHERE pipeline = ? AND note != '' AND state != 'passed' AND state = 'refused'
             AND station = ? AND source = ? AND action = 'read' AND (slot = 0 OR slot >= ?)"""
    for row in ledger.rows(sql, *series, source, since):
        if row["url"] not in listed:
            ledger.run(f"UPDATE inputs SET state = 'gone' WHERE {_WHERE_URL}", *series, row["url"])


def retry_refused(ledger: Ledger, series: Series, since: datetime) -> None:
    sql = "UPDATE inputs SET state = 'new', crashes = 0 WHERE pipeline = ? AND station = ? AND slot >= ?"
    ledger.run(f"{sql} AND state = 'refused' AND action IN ('read', 'merge')", *series, since)


def end_waits(ledger: Ledger, now: datetime) -> None:
    ledger.run("UPDATE inputs SET retry = NULL, seen = min(seen, ?) WHERE state = 'new'", now)


def trim(ledger: Ledger, series: Series, cutoff: datetime) -> None:
    """Drop the files of the slots before `cutoff`. Undated files stay."""
    ledger.run(f"DELETE FROM inputs WHERE {WHERE_RANGE} AND slot != 0", *series, UNDATED, cutoff)


def _input(row: Row) -> Input:
    entry = Entry(*(row[name] for name in Entry._fields))
    rest = (row[name] for name in ("note", "retry", "crashes", "cursor", "recipe"))
    item = Input(entry, row["source"], row["seen"], InputState(row["state"]), *rest)
    return replace(item, action=Action(row["action"]))
