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

    CONTROL = "control"
    SCENE = "scene"
    PRODUCT = "product"
    LATEST = "latest"
    WITHDRAWAL = "withdrawal"
    EXPIRY = "expiry"
    WEBHOOK = "webhook"


class Lane(StrEnum):
    """The first two are each emptied by a sender of its own."""

    STORE = "store"
    WEBHOOK = "webhook"
    # Notices that the webhook has refused. They go again when an operator says so.
    ASIDE = "aside"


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
    # How often its key has failed since it last went through, and why.
    attempts: int = 0
    error: str | None = None


def add(ledger: Ledger, entry: OutboxEntry, lane: Lane = Lane.STORE) -> None:
    """A newer scene or document takes the place of one that has not gone yet, or has been set aside."""
    ledger.run("DELETE FROM outbox WHERE key = ? AND lane = ?", entry.key, Lane.ASIDE)
    # The entries for one key share their priority and their failures, which keeps them in order.
    earlier = for_key(ledger, entry.key)
    priority = min(one.priority for one in (entry, *earlier))
    failures = (earlier[0].attempts, earlier[0].error) if earlier else (0, None)
    ledger.run("UPDATE outbox SET priority = ? WHERE key = ?", priority, entry.key)
    if entry.kind in (Kind.CONTROL, Kind.SCENE, Kind.LATEST):
        drop(ledger, entry.kind, entry.key)
    values = entry.key, entry.payload, priority, entry.request, entry.ready, lane, *failures
    ledger.run(
        "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        entry.kind,
        *entry.slot,
        *values,
    )


def entries(ledger: Ledger, lane: Lane) -> list[OutboxEntry]:
    return list(map(_entry, ledger.rows("SELECT * FROM outbox WHERE lane = ? ORDER BY id", lane)))


def fresh(ledger: Ledger, lane: Lane, count: int) -> list[OutboxEntry]:
    """The most urgent of those whose key has not failed."""
    sql = "SELECT * FROM outbox WHERE lane = ? AND attempts = 0 ORDER BY priority, id LIMIT ?"
    return list(map(_entry, ledger.rows(sql, lane, count)))


def oldest(ledger: Ledger) -> OutboxEntry | None:
    """Of what is owed to the store."""
    sql = "SELECT * FROM outbox WHERE lane = ? ORDER BY id LIMIT 1"
    return next(map(_entry, ledger.rows(sql, Lane.STORE)), None)


def failing(ledger: Ledger, lane: Lane = Lane.STORE, count: int = -1) -> list[OutboxEntry]:
    """Those that have been tried least come first."""
    sql = "SELECT * FROM outbox WHERE lane = ? AND attempts > 0 ORDER BY attempts, priority, id LIMIT ?"
    return list(map(_entry, ledger.rows(sql, lane, count)))


def note_failure(ledger: Ledger, key: str, error: str) -> None:
    ledger.run("UPDATE outbox SET attempts = attempts + 1, error = ? WHERE key = ?", error, key)


def set_aside(ledger: Ledger, entry: OutboxEntry, error: str) -> None:
    """Unless a later notice about the same product makes it needless."""
    if remove(ledger, entry) and not for_key(ledger, entry.key):
        add(ledger, entry, Lane.ASIDE)
        note_failure(ledger, entry.key, error)


def send_again(ledger: Ledger) -> int:
    sql = "UPDATE outbox SET lane = ?, attempts = 0, error = NULL WHERE lane = ?"
    return ledger.run(sql, Lane.WEBHOOK, Lane.ASIDE).rowcount


def for_key(ledger: Ledger, key: str) -> list[OutboxEntry]:
    return list(map(_entry, ledger.rows("SELECT * FROM outbox WHERE key = ? ORDER BY id", key)))


def has_request(ledger: Ledger, request: int) -> bool:
    return bool(ledger.value("SELECT 1 FROM outbox WHERE request = ? LIMIT 1", request))


def drop(ledger: Ledger, kind: Kind, key: str) -> bool:
    """Whether there was such an entry."""
    return ledger.run("DELETE FROM outbox WHERE kind = ? AND key = ?", kind, key).rowcount > 0


def remove(ledger: Ledger, entry: OutboxEntry) -> bool:
    """Its key is no longer failing. False if something newer has taken its place."""
    if entry.attempts:
        ledger.run("UPDATE outbox SET attempts = 0, error = NULL WHERE key = ?", entry.key)
    return ledger.run("DELETE FROM outbox WHERE id = ?", entry.id).rowcount > 0


def length(ledger: Ledger, lane: Lane = Lane.STORE) -> int:
    return ledger.value("SELECT count(*) FROM outbox WHERE lane = ?", lane)


def _entry(row: Row) -> OutboxEntry:
    slot = SlotId(row["pipeline"], row["station"], row["slot"])
    rest = (row[name] for name in ("priority", "request", "ready", "id", "attempts", "error"))
    return OutboxEntry(Kind(row["kind"]), slot, row["key"], json.loads(row["payload"]), *rest)
