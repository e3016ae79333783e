import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from opsd.errors import OpsdError
from opsd.ledger import database, slots
from opsd.ledger.database import Ledger
from opsd.ledger.lock import daemon_is_running, daemon_lock, writer_lock
from opsd.ledger.slots import Slot, State
from opsd.series import SlotId

SLOT = SlotId("tropopause", "", datetime(2025, 1, 15, tzinfo=UTC))


@pytest.fixture
def state(tmp_path):
    with Ledger.for_writing(tmp_path) as ledger:
        slots.save(ledger, Slot(SLOT, State.FAILED))
    return tmp_path


def add_migration(monkeypatch, step):
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, step))
    monkeypatch.setattr(database, "FORMAT_VERSION", database.FORMAT_VERSION + 1)


def test_a_migration_keeps_the_rows_and_a_copy_and_the_older_release_refuses_the_result(state, monkeypatch):
    version = database.FORMAT_VERSION
    with monkeypatch.context() as later:
        add_migration(later, "CREATE TABLE added (x)")
        with Ledger.for_writing(state) as ledger:
            assert (slots.get(ledger, SLOT).state, ledger.rows("SELECT * FROM added")) == (State.FAILED, [])
    with closing(sqlite3.connect(state / f"ledger.format{version}.sqlite")) as copy:
        assert copy.execute("SELECT state FROM slots").fetchall() == [("failed",)]
    for opening in (Ledger.for_reading, Ledger.for_writing):
        with pytest.raises(OpsdError, match="later release"):
            opening(state)


def test_a_migration_that_fails_changes_nothing(state, monkeypatch):
    with monkeypatch.context() as later, pytest.raises(OpsdError):
        add_migration(later, "DELETE FROM slots; DROP TABLE absent")
        Ledger.for_writing(state)
    with Ledger.for_reading(state) as ledger:
        assert slots.get(ledger, SLOT).state is State.FAILED


def test_a_damaged_ledger_names_the_remedy(state):
    (state / "ledger.sqlite").write_bytes(b"x" * 4096)
    with pytest.raises(OpsdError, match="ledger rebuild"):
        Ledger.for_writing(state)


def test_a_reader_cannot_write(state):
    with Ledger.for_reading(state) as ledger, pytest.raises(sqlite3.OperationalError):
        slots.save(ledger, Slot(SLOT, State.HELD))


def test_tallies_follow_every_change(state):
    with Ledger.for_writing(state) as ledger:
        slots.save(ledger, Slot(SLOT, State.HELD))
        assert {name: n for name, n in slots.tallies(ledger, "tropopause").items() if n} == {"held": 1}
        ledger.run("DELETE FROM slots")
        assert not any(slots.tallies(ledger, "tropopause").values())


def test_one_writer_at_a_time(tmp_path):
    with daemon_lock(tmp_path), writer_lock(tmp_path) as held:
        assert (held, daemon_is_running(tmp_path)) == (False, True)
    with writer_lock(tmp_path) as first, writer_lock(tmp_path) as second:
        assert (first, second, daemon_is_running(tmp_path)) == (True, False, False)
