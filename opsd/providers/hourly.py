"""Bringing each hour's files from a provider to a local folder, once, and the newest hour first."""

import time
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol

import structlog

from opsd.errors import OpsdError, StoreError
from opsd.providers.budget import Budget, BudgetSpentError
from opsd.storage.atomic import locked, write_atomically
from opsd.storage.sources import Entry, local_entry
from opsd.times import HOUR, floor_hour

# A file's name and content. The name ends in `_YYYYMMDDhh00` and a suffix.
File = tuple[str, bytes]
# After this long, a poll hands over what it has.
HURRY_SECONDS = 20
PAUSE_AFTER_FAILURE = timedelta(minutes=2)
PAUSE_AFTER_REFUSAL = timedelta(minutes=15)


class BadFileError(StoreError):
    """One of the provider's files is late or unsound. Its others may be good."""


class LoginError(StoreError):
    """The provider refuses the login, or its quota is spent. Asking again soon only makes that worse."""


class Fetcher(Protocol):
    # Fetchers with the same key share their files.
    key: str
    # Roughly what an hour takes from the budget.
    hour_bytes: float

    def is_complete(self, hour: datetime, held: Collection[str]) -> bool: ...

    def fetch(self, hour: datetime, held: Collection[str]) -> Iterator[File]:
        """The hour's files that are out and not yet `held`. It may raise after it has given some."""


class HourlyDownloads:
    """A failure raises nothing: the files at hand are still listed, and `problem` says what is wrong."""

    def __init__(self, fetcher: Fetcher, downloads: Path, budget: Budget) -> None:
        self._fetcher, self._budget = fetcher, budget
        self._folder = downloads / fetcher.key
        # Empty files that outlast retention, so that a poll never fetches a download again.
        self._receipts = budget.folder / fetcher.key
        self._next_try: dict[datetime, datetime] = {}
        self._bad_files: dict[datetime, str] = {}
        self._paused_until: datetime | None = None
        self._failure: str | None = None
        # Why the last call did not get through all its hours: a failure, or the budget.
        self.stopped_by: str | None = None

    @property
    def problem(self) -> str | None:
        live = [hour for hour in self._bad_files if self._is_live(hour)]
        return self._failure or (self._bad_files[max(live)] if live else None)

    def entries(self, hours: Collection[datetime], hurry: bool = False) -> list[Entry]:
        """A poll is in a `hurry`. Otherwise time does not count, and what was deleted is fetched again."""
        now = self._budget.now()
        if hurry:
            self._drop_receipts(hours)
        self._next_try = {hour: when for hour, when in self._next_try.items() if hour in hours}
        self._bad_files = {hour: text for hour, text in self._bad_files.items() if hour in hours}
        unfinished = None
        if not (self._paused_until and now < self._paused_until):
            self._failure = self.stopped_by = None
            unfinished = self._fetch_all(sorted(hours, reverse=True), hurry)
        names = [name for hour in hours if hour != unfinished for name in _names(self._folder, hour)]
        return [local_entry(str(self._folder / name)) for name in names]

    def _fetch_all(self, hours: list[datetime], hurry: bool) -> datetime | None:
        """Gives the hour in the middle of which time ran out. Half of it would make a needless revision."""
        started, now = time.monotonic(), self._budget.now()
        for hour in hours:
            if now < self._next_try.get(hour, now):
                continue
            try:
                for _ in self._fetch_hour(hour, self._receipts if hurry else self._folder):
                    if hurry and time.monotonic() - started > HURRY_SECONDS:
                        return None if self._fetcher.is_complete(hour, _names(self._receipts, hour)) else hour
            except BadFileError as error:
                self._note_bad_file(hour, str(error))
            except BudgetSpentError as error:
                self._failure = str(error) if self._is_live(hour) else None
                self.stopped_by = str(error)
                break
            except OpsdError as error:
                self._failure = self.stopped_by = str(error)
                is_refusal = isinstance(error, LoginError)
                self._paused_until = now + (PAUSE_AFTER_REFUSAL if is_refusal else PAUSE_AFTER_FAILURE)
                break
        return None

    def _fetch_hour(self, hour: datetime, record: Path) -> Iterator[None]:
        with locked(self._receipts):
            held = {*_names(record, hour), *_names(self._folder, hour)}
            if self._fetcher.is_complete(hour, held):
                return
            self._budget.ask(self._fetcher.hour_bytes, self._is_live(hour))
            for name, data in self._fetcher.fetch(hour, held):
                write_atomically(self._folder / name, data)
                (self._receipts / name).touch()
                yield
        self._bad_files.pop(hour, None)
        # The longer a file has not come, the less often it is asked for.
        if not self._is_live(hour):
            now = self._budget.now()
            self._next_try[hour] = now + (now - hour) / 10

    def _note_bad_file(self, hour: datetime, cause: str) -> None:
        if not self._is_live(hour) and cause not in self._bad_files.values():
            structlog.get_logger().warning("provider_file_skipped", slot=hour, cause=cause)
        self._bad_files[hour] = cause
        now = self._budget.now()
        self._next_try[hour] = now + max((now - hour) / 10, PAUSE_AFTER_FAILURE)

    def _drop_receipts(self, hours: Collection[datetime]) -> None:
        """Another pipeline may share them, so only those of hours that have closed go."""
        oldest = f"{min(hours, default=self._budget.now()):%Y%m%d%H%M}"
        for receipt in self._receipts.glob("*"):
            if receipt.stem.rpartition("_")[2] < oldest:
                receipt.unlink(missing_ok=True)

    def _is_live(self, hour: datetime) -> bool:
        return hour >= floor_hour(self._budget.now()) - HOUR


def _names(folder: Path, hour: datetime) -> list[str]:
    return sorted(path.name for path in folder.glob(f"*_{hour:%Y%m%d%H}00.*"))
