"""Counters and histograms for the metrics. They live in the ledger, so they survive a restart."""

import json
from bisect import bisect_left

from opsd.ledger.database import Ledger

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
_MINUTES = (1, 2, 5, 10, 15, 20, 30, 45, 60, 120)
BUCKETS = (*_SECONDS, *(60 * minutes for minutes in _MINUTES), float("inf"))


def count(ledger: Ledger, name: str, *labels: str, amount: float = 1) -> None:
    sql = """INSERT INTO counters VALUES (?, ?, ?)
             ON CONFLICT (name, labels) DO UPDATE SET value = value + excluded.value"""
    ledger.run(sql, name, json.dumps(labels), amount)


def observe(ledger: Ledger, name: str, seconds: float, *labels: str) -> None:
    count(ledger, name, *labels, str(BUCKETS[bisect_left(BUCKETS, seconds)]))
    count(ledger, name, *labels, "sum", amount=max(seconds, 0))


def read(ledger: Ledger, name: str) -> dict[tuple[str, ...], float]:
    rows = ledger.rows("SELECT labels, value FROM counters WHERE name = ?", name)
    return {tuple(json.loads(row["labels"])): row["value"] for row in rows}
