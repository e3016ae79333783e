"""The scenes that the store holds, or is about to."""

from collections.abc import Iterable
from datetime import datetime

from opsd.ledger.database import Ledger
from opsd.ledger.slots import WHERE_RANGE, WHERE_SLOT, Stored
from opsd.series import Series, SlotId
from opsd.times import EARLIEST, LATEST


class SceneRecord(Stored):
    digest: str
    # The kinds of input in it, with commas between, since an object's metadata is text.
    kinds: str = ""


def get(ledger: Ledger, slot: SlotId) -> SceneRecord | None:
    text = ledger.value(f"SELECT scene FROM scenes WHERE {WHERE_SLOT}", *slot)
    return SceneRecord.model_validate_json(text) if text else None


def newest(ledger: Ledger, series: Series) -> SceneRecord | None:
    query = "SELECT scene FROM scenes WHERE pipeline = ? AND station = ? ORDER BY slot DESC LIMIT 1"
    text = ledger.value(query, *series)
    return SceneRecord.model_validate_json(text) if text else None


def among(ledger: Ledger, wanted: Iterable[SlotId]) -> dict[SlotId, SceneRecord]:
    return {slot: record for slot in wanted if (record := get(ledger, slot))}


def between(
    ledger: Ledger, series: Series, start: datetime = EARLIEST, end: datetime = LATEST, count: int = -1
) -> dict[SlotId, SceneRecord]:
    """Oldest first, and `count` of them at most."""
    rows = ledger.rows(f"SELECT * FROM scenes WHERE {WHERE_RANGE} LIMIT ?", *series, start, end, count)
    return {series.at(row["slot"]): SceneRecord.model_validate_json(row["scene"]) for row in rows}


def save(ledger: Ledger, slot: SlotId, record: SceneRecord | None) -> None:
    """None removes the record."""
    if record is None:
        ledger.run(f"DELETE FROM scenes WHERE {WHERE_SLOT}", *slot)
    else:
        ledger.run("INSERT OR REPLACE INTO scenes VALUES (?, ?, ?, ?)", *slot, record)
