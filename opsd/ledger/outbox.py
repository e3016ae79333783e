"""What is owed to the store and to consumers. A row is written before its work and removed after."""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from opsd.ledger.database import Ledger, Row
from opsd.series import SlotId


class Kind(StrEnum):
    """In the order in which one batch is carried out."""

    SCENE = "scene"
    PRODUCT = "product"
    LATEST = "latest"
    WITHDRAWAL = "withdrawal"
    EXPIRY = "expiry"
    WEBHOOK = "webhook"


class Lane(StrEnum):
    """Each is emptied by a sender of its own."""

    STORE = "store"
    WEBHOOK = "webhook"


@dataclass(frozen=True)
class OutboxEntry:
    kind: Kind
    slot: SlotId
    key: str
    # An object's metadata, or a JSON document to send.
    payload: dict[str, Any]
    # Lower goes first.
    priority: int = 0
    request: int | None = None
    # When a live product's input was complete.
    ready: datetime | None = None
    id: int = 0


def add(ledger: Ledger, entry: OutboxEntry, lane: Lane = Lane.STORE) -> None:
    """A newer scene or pointer takes the place of one that has not gone yet."""
    # What is owed for one key keeps its order.
    sql = "UPDATE outbox SET priority = ? WHERE key = ? AND priority > ?"
    ledger.run(sql, entry.priority, entry.key, entry.priority)
    priority = entry.priority
    if entry.kind in (Kind.SCENE, Kind.LATEST):
        priority = min([priority, *(earlier.priority for earlier in for_key(ledger, entry.key))])
        drop(ledger, entry.kind, entry.key)
    sql = "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, NULL)"
    values = entry.key, entry.payload, priority, entry.request, entry.ready, lane
    ledger.run(sql, entry.kind, *entry.slot, *values)


def first(ledger: Ledger, lane: Lane, count: int = -1) -> list[OutboxEntry]:
    sql = "SELECT * FROM outbox WHERE lane = ? ORDER BY attempts, priority, id LIMIT ?"
    return list(map(_entry, ledger.rows(sql, lane, count)))


def oldest(ledger: Ledger) -> OutboxEntry | None:
    """Of what is owed to the store."""
    sql = "SELECT * FROM outbox WHERE lane = ? ORDER BY id LIMIT 1"
    return next(map(_entry, ledger.rows(sql, Lane.STORE)), None)


def for_key(ledger: Ledger, key: str) -> list[OutboxEntry]:
    return list(map(_entry, ledger.rows("SELECT * FROM outbox WHERE key = ? ORDER BY id", key)))


def has_request(ledger: Ledger, request: int) -> bool:
    return bool(ledger.value("SELECT 1 FROM outbox WHERE request = ? LIMIT 1", request))


def drop(ledger: Ledger, kind: Kind, key: str) -> None:
    ledger.run("DELETE FROM outbox WHERE kind = ? AND key = ?", kind, key)


def remove(ledger: Ledger, entry: OutboxEntry) -> bool:
    """False if something newer has taken its place."""
    return ledger.run("DELETE FROM outbox WHERE id = ?", entry.id).rowcount > 0


def length(ledger: Ledger, lane: Lane = Lane.STORE) -> int:
    return ledger.value("SELECT count(*) FROM outbox WHERE lane = ?", lane)


def _entry(row: Row) -> OutboxEntry:
    slot = SlotId(row["pipeline"], row["station"], row["slot"])
    rest = (row[name] for name in ("priority", "request", "ready", "id"))
    return OutboxEntry(Kind(row["kind"]), slot, row["key"], json.loads(row["payload"]), *rest)
