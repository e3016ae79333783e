"""What is owed to the store and to consumers. A row is written before its work and removed after."""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from opsd.ledger.database import Ledger
from opsd.ledger.slots import SlotId


class Kind(StrEnum):
    """In the order in which one batch is carried out."""

    SCENE = "scene"
    PRODUCT = "product"
    LATEST = "latest"
    WITHDRAWAL = "withdrawal"
    EXPIRY = "expiry"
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


def add(ledger: Ledger, owed: OutboxEntry) -> None:
    """A newer scene or pointer takes the place of one that has not gone yet."""
    priority = owed.priority
    if owed.kind in (Kind.SCENE, Kind.LATEST):
        dropped = ledger.rows(
            "DELETE FROM outbox WHERE key = ? AND kind = ? RETURNING priority", owed.key, owed.kind
        )
        priority = min([priority, *(row["priority"] for row in dropped)])
    # What is owed for one key keeps its order.
    ledger.run("UPDATE outbox SET priority = ? WHERE key = ? AND priority > ?", priority, owed.key, priority)
    ledger.run(
        "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(owed.kind, *owed.slot, owed.key, owed.payload, priority, owed.request, owed.ready),
    )


def first(ledger: Ledger, webhooks: bool, count: int) -> list[OutboxEntry]:
    sql = "SELECT * FROM outbox WHERE (kind = 'webhook') = ? ORDER BY priority, id LIMIT ?"
    return [
        OutboxEntry(
            Kind(row["kind"]),
            SlotId(row["pipeline"], row["station"], row["slot"]),
            row["key"],
            json.loads(row["payload"]),
            *(row[name] for name in ("priority", "request", "ready", "id")),
        )
        for row in ledger.rows(sql, webhooks, count)
    ]


def remove(ledger: Ledger, owed: OutboxEntry) -> bool:
    """False if something newer has taken its place."""
    return ledger.run("DELETE FROM outbox WHERE id = ?", owed.id).rowcount > 0


def length(ledger: Ledger, webhooks: bool = False) -> int:
    return ledger.value("SELECT count(*) FROM outbox WHERE (kind = 'webhook') = ?", webhooks)
