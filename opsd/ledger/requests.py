"""Reprocessing requests. Each is planned a stretch at a time, so its length costs no memory."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from opsd.ledger.database import Ledger, Row
from opsd.series import Series, SlotId
from opsd.settings.base import Section

_WHERE_ITEM = "request = ? AND slot = ? AND station = ?"
# The results whose slots are listed, and which make a request fall short.
PROBLEMS = ("failed", "raw_gone", "no_model")


class Reprocess(Section):
    action: Literal["reprocess"] = "reprocess"
    pipeline: str
    start: datetime
    end: datetime
    station: str | None = None
    # None takes all that are missing, failed, stale or withdrawn.
    only: Literal["missing", "failed", "stale", "all"] | None = None
    model: str | None = None
    from_raw: bool = False
    # Make withdrawn slots from their scenes, where their files would be read again.
    from_scene: bool = False
    # For training: make the scenes that are lacking, and no product.
    scenes_only: bool = False
    dask: str | None = None
    reason: str = ""

    @property
    def checks_the_store(self) -> bool:
        """Whether it first looks for objects that are missing or damaged, and then takes those in too."""
        return not self.scenes_only and (self.only in (None, "missing") or self.from_raw)

    def covers(self, series: Series) -> bool:
        return series.pipeline == self.pipeline and self.station in (None, series.station)


@dataclass(frozen=True)
class Request:
    id: int
    command: Reprocess
    who: str
    created: datetime
    state: Literal["running", "done", "cancelled", "failed"]
    note: str
    planned_to: datetime
    total: int
    # How many slots came to each result.
    results: dict[str, int]

    @property
    def done(self) -> int:
        return sum(self.results.values())


@dataclass(frozen=True)
class Problem:
    station: str
    slot: datetime
    result: str
    note: str


def add(ledger: Ledger, command: Reprocess, who: str, now: datetime, total: int) -> int:
    sql = """INSERT INTO requests (command, who, created, state, planned_to, total)
             VALUES (?, ?, ?, 'running', ?, ?)"""
    ledger.run(sql, command, who, now, command.start, total)
    return last_id(ledger)


def last_id(ledger: Ledger) -> int:
    return ledger.value("SELECT max(id) FROM requests") or 0


def get(ledger: Ledger, request: int) -> Request | None:
    return next(map(_request, ledger.rows("SELECT * FROM requests WHERE id = ?", request)), None)


def running(ledger: Ledger) -> list[Request]:
    return [
        _request(row) for row in ledger.rows("SELECT * FROM requests WHERE state = 'running' ORDER BY id")
    ]


def recent(ledger: Ledger, count: int) -> list[Request]:
    """Those that run, and the newest of the rest; newest first."""
    rows = ledger.rows("SELECT * FROM requests WHERE state != 'running' ORDER BY id DESC LIMIT ?", count)
    return sorted([*running(ledger), *map(_request, rows)], key=lambda request: -request.id)


def finish(ledger: Ledger, request: int, state: str, note: str = "") -> None:
    ledger.run("UPDATE requests SET state = ?, note = ? WHERE id = ?", state, note, request)
    ledger.run("DELETE FROM request_slots WHERE request = ? AND result IS NULL", request)


def set_planned(ledger: Ledger, request: int, end: datetime) -> None:
    ledger.run("UPDATE requests SET planned_to = ? WHERE id = ?", end, request)


def queue(ledger: Ledger, request: int, slot: SlotId, from_raw: bool) -> None:
    sql = "INSERT OR IGNORE INTO request_slots (request, station, slot, from_raw) VALUES (?, ?, ?, ?)"
    ledger.run(sql, request, slot.station, slot.slot, from_raw)


def queued(ledger: Ledger, request: Request, count: int) -> dict[SlotId, bool]:
    """The next slots to run, and whether each is to be made from raw files."""
    sql = """SELECT * FROM request_slots INDEXED BY request_slots_queued
             WHERE request = ? AND result IS NULL ORDER BY slot LIMIT ?"""
    rows = ledger.rows(sql, request.id, count)
    return {
        SlotId(request.command.pipeline, row["station"], row["slot"]): bool(row["from_raw"]) for row in rows
    }


def count_attempt(ledger: Ledger, request: int, slot: SlotId) -> int | None:
    item = request, slot.slot, slot.station
    ledger.run(f"UPDATE request_slots SET attempts = attempts + 1 WHERE {_WHERE_ITEM}", *item)
    return ledger.value(f"SELECT attempts FROM request_slots WHERE {_WHERE_ITEM}", *item)


def settle(ledger: Ledger, request: int, slot: SlotId, result: str, note: str) -> None:
    """Count a slot's result, and keep it by name if it is a problem."""
    ledger.run(f"DELETE FROM request_slots WHERE {_WHERE_ITEM}", request, slot.slot, slot.station)
    if result in PROBLEMS:
        sql = "INSERT INTO request_slots VALUES (?, ?, ?, 0, 0, ?, ?)"
        ledger.run(sql, request, slot.station, slot.slot, result, note)
    sql = "UPDATE requests SET results = json_set(results, ?, coalesce(json_extract(results, ?), 0) + 1)"
    ledger.run(f"{sql} WHERE id = ?", f"$.{result}", f"$.{result}", request)


def problems(ledger: Ledger, request: int) -> list[Problem]:
    sql = "SELECT station, slot, result, note FROM request_slots WHERE request = ? AND result IS NOT NULL"
    return [Problem(**row) for row in ledger.rows(f"{sql} ORDER BY slot", request)]


def _request(row: Row) -> Request:
    parsed: dict[str, Any] = {"command": Reprocess.model_validate_json(row["command"])}
    return Request(**row | parsed | {"results": json.loads(row["results"])})
