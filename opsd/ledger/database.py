"""Opening, migrating and backing up the ledger."""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from opsd.errors import OpsdError
from opsd.ledger.schema import FORMAT_VERSION, MIGRATIONS
from opsd.storage.atomic import replacing

FILE_NAME = "ledger.sqlite"
_TIMES = {"slot", "seen", "retry", "due", "published", "finished", "ready", "created", "planned_to"}
Row = dict[str, Any]


class Ledger:
    """One connection, for one thread. It takes datetimes and records, and gives times as datetimes."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.isolation_level = None
        connection.row_factory = _row
        self.run("PRAGMA foreign_keys = ON")

    @classmethod
    def for_writing(cls, state_dir: Path) -> Self:
        """Only the holder of the lock may call this."""
        path = state_dir / FILE_NAME
        # SQLite would create it without write access for the group.
        if not path.exists():
            path.touch()
        with _explaining(path):
            ledger = cls(sqlite3.connect(path, timeout=30))
            version = ledger._version()
            ledger.run("PRAGMA journal_mode = WAL")
            ledger.run("PRAGMA synchronous = FULL")
            if 0 < version < FORMAT_VERSION:
                ledger.back_up(path.with_suffix(f".format{version}.sqlite"))
            ledger._migrate(version)
            ledger.run("INSERT OR IGNORE INTO facts VALUES ('id', ?)", json.dumps(uuid.uuid4().hex))
        return ledger

    @classmethod
    def for_reading(cls, state_dir: Path) -> Self:
        """A ledger that the daemon has yet to make or migrate is read through a migrated copy in memory."""
        path = state_dir / FILE_NAME
        copy = cls(sqlite3.connect(":memory:"))
        if path.exists():
            with _explaining(path):
                ledger = cls(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=30))
                if ledger._version() == FORMAT_VERSION:
                    copy.close()
                    return ledger
                with ledger:
                    ledger._connection.backup(copy._connection)
        copy._migrate(copy._version())
        return copy

    def run(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._connection.execute(sql, [_plain(value) for value in values])

    def rows(self, sql: str, *values: Any) -> list[Row]:
        return self.run(sql, *values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return next(iter(rows[0].values())) if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def back_up(self, path: Path) -> None:
        """A consistent copy, also while the daemon writes."""
        with replacing(path) as partial, _explaining(path), closing(sqlite3.connect(partial)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _version(self) -> int:
        version = self.value("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise OpsdError(f"the ledger has format {version}, from a later release; upgrade opsd")
        return version

    def _migrate(self, version: int) -> None:
        for reached, step in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {step}; PRAGMA user_version = {reached}; COMMIT"
            )


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OpsdError(f"cannot use {path}: {error}; check the folder's rights and free space") from None
    except sqlite3.DatabaseError as error:
        raise OpsdError(
            f"{path} is damaged ({error}); restore a backup, or see `opsd ledger rebuild`"
        ) from None


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, BaseModel):
        return value.model_dump_json()
    return json.dumps(value) if isinstance(value, dict) else value


def _row(cursor: sqlite3.Cursor, values: tuple[Any, ...]) -> Row:
    return {
        name: datetime.fromtimestamp(value, UTC) if name in _TIMES and value is not None else value
        for (name, *_), value in zip(cursor.description, values, strict=True)
    }
