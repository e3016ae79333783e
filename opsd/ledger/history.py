"""The runs that have finished, and the commands that have been answered."""

from dataclasses import dataclass
from datetime import datetime

from opsd.ledger.database import Ledger
from opsd.ledger.slots import WHERE_SLOT
from opsd.series import SlotId


@dataclass(frozen=True)
class Run:
    finished: datetime
    seconds: float
    result: str
    note: str
    request: int | None


@dataclass(frozen=True)
class Answer:
    reply: str
    # The command's exit status; None while it is being carried out.
    status: int | None


def add_run(ledger: Ledger, slot: SlotId, run: Run) -> None:
    ledger.run("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", *slot, *vars(run).values())


def runs_of(ledger: Ledger, slot: SlotId, count: int) -> list[Run]:
    """The last few, oldest first."""
    sql = f"SELECT finished, seconds, result, note, request FROM runs WHERE {WHERE_SLOT} ORDER BY id DESC"
    return [Run(**row) for row in reversed(ledger.rows(f"{sql} LIMIT ?", *slot, count))]


def failed_runs(ledger: Ledger, pipeline: str, start: datetime, end: datetime) -> int:
    sql = """SELECT count(*) FROM runs INDEXED BY runs_by_age
             WHERE finished BETWEEN ? AND ? AND pipeline = ? AND result IN ('failed', 'crashed')"""
    return ledger.value(sql, start, end, pipeline)


def add_command(ledger: Ledger, name: str, now: datetime, who: str, text: str, reply: str) -> None:
    ledger.run("INSERT INTO commands VALUES (?, ?, ?, ?, ?, NULL)", name, now, who, text, reply)


def set_answer(ledger: Ledger, name: str, answer: Answer) -> None:
    ledger.run("UPDATE commands SET reply = ?, status = ? WHERE id = ?", answer.reply, answer.status, name)


def answer_to(ledger: Ledger, name: str) -> Answer | None:
    rows = ledger.rows("SELECT reply, status FROM commands WHERE id = ?", name)
    return Answer(**rows[0]) if rows else None


def trim(ledger: Ledger, cutoff: datetime) -> None:
    ledger.run("DELETE FROM runs WHERE finished < ?", cutoff)
    ledger.run("DELETE FROM requests WHERE created < ? AND state != 'running'", cutoff)
    ledger.run("DELETE FROM commands WHERE created < ?", cutoff)
