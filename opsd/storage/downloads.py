"""Web sources, which cannot be listed: each hour's URL is tried until it gives a file."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from opsd.digests import fingerprint
from opsd.errors import StoreError
from opsd.settings.base import Location, fill_time
from opsd.settings.secrets import fill_secrets
from opsd.storage.atomic import write_atomically
from opsd.storage.http import RefusedError, exchange

QUOTA_PAUSE_SECONDS = 900
_HURRY_SECONDS = 20
# So many failures in a row are the server's, and no longer one URL's.
_MOST_FAILURES = 3
_SIGNATURES = (b"\x89HDF", b"CDF", b"GRIB")
_WEB_PAGE = re.compile(rb"<(!doctype html|html|head|body|form|script)[\s>]", re.IGNORECASE)


class _Wanted(NamedTuple):
    name: str
    url: str
    hour: datetime


@dataclass
class _Tries:
    """How asking for one file has gone, on the monotonic clock."""

    first: float
    next: float
    failures: int = 0
    error: str | None = None


class Downloads:
    """A web source's files in a local folder. A `growing` file is fetched again, others once."""

    def __init__(self, location: Location, downloads: Path, growing: bool) -> None:
        self._location = location
        # The whole URL counts: two stations on one API may differ only in their query.
        self._folder = downloads / fingerprint(location.url)
        self._growing = growing
        self._tries: dict[str, _Tries] = {}
        self._paused_until = 0.0
        self._has_files = False

    def fetch(self, hours: Iterable[datetime], hurry: bool) -> list[Path]:
        """Download what has appeared, newest first. In a `hurry`, what is left waits for the next call.

        A URL that fails holds up no other, and shows in `problem`. It is an error only if there is no file.
        """
        wanted, now = self._wanted(hours), time.monotonic()
        self._tries = {one.name: self._tries.get(one.name) or _Tries(now, now) for one in wanted}
        self._has_files |= bool(self._present(wanted))
        if now >= self._paused_until:
            due = [one for one in wanted if self._is_due(one.name, now)]
            self._ask(sorted(due, key=lambda one: self._tries[one.name].failures), hurry)
        paths = self._present(wanted)
        if self.problem and not paths:
            raise StoreError(self.problem)
        return paths

    @property
    def problem(self) -> str | None:
        errors = [tries.error for tries in self._tries.values() if tries.error]
        if not errors:
            return None
        others = f"; {len(errors) - 1} more of its URLs fail" if len(errors) > 1 else ""
        is_paused = time.monotonic() < self._paused_until
        pause = "; the key is refused or the quota is spent, so it is tried every 15 minutes"
        return errors[0] + others + (pause if is_paused else "")

    def _wanted(self, hours: Iterable[datetime]) -> list[_Wanted]:
        template = self._location.name or self._location.label.rpartition("/")[2]
        wanted: dict[str, _Wanted] = {}
        for hour in sorted(hours, reverse=True):
            for each in self._location.each:
                name = Path(fill_time(template, hour).replace("{each}", each)).name
                url = fill_time(self._location.url, hour).replace("{each}", quote(each))
                wanted.setdefault(name, _Wanted(name, url, hour))
        return list(wanted.values())

    def _present(self, wanted: Iterable[_Wanted]) -> list[Path]:
        return [path for one in wanted if (path := self._folder / one.name).exists()]

    def _is_due(self, name: str, now: float) -> bool:
        return now >= self._tries[name].next and (self._growing or not (self._folder / name).exists())

    def _ask(self, due: list[_Wanted], hurry: bool) -> None:
        started, has_news = time.monotonic(), False
        # The hours of the failures since the last success. A server may refuse all the files of one hour.
        refused: set[datetime] = set()
        unanswered = 0
        for position, one in enumerate(due, 1):
            status = None
            try:
                has_news |= self._try(one)
                refused, unanswered = set(), 0
            except StoreError as error:
                self._postpone(one.name, str(error))
                has_news = True
                status = error.status if isinstance(error, RefusedError) else None
                refused |= {one.hour} if status else set()
                unanswered += status is None
            is_down = max(len(refused), unanswered) >= _MOST_FAILURES
            refuses_all = is_down or (position == len(due) and not self._has_files)
            if status == 429 or (status == 403 and refuses_all):
                self._paused_until = time.monotonic() + QUOTA_PAUSE_SECONDS
                return
            if is_down or (hurry and has_news and time.monotonic() - started > _HURRY_SECONDS):
                return

    def _try(self, one: _Wanted) -> bool:
        """Whether it gave something new."""
        path, body = self._folder / one.name, self._get(one)
        if not body:
            self._postpone(one.name, None)
            return False
        is_new = not (path.exists() and path.read_bytes() == body)
        if is_new:
            write_atomically(path, body)
        self._has_files = True
        now = time.monotonic()
        # Retention may delete the download; it is not fetched a second time.
        self._tries[one.name] = _Tries(now, now if self._growing else float("inf"))
        return is_new

    def _postpone(self, name: str, error: str | None) -> None:
        """The longer a file has not come, the less of the quota is spent on asking."""
        tries, now = self._tries[name], time.monotonic()
        pause = (now - tries.first) / 10
        tries.next = now + (min(pause, QUOTA_PAUSE_SECONDS) if error or self._growing else pause)
        tries.failures = tries.failures + 1 if error else 0
        tries.error = error

    def _get(self, one: _Wanted) -> bytes:
        """The file; nothing if it is not there yet."""
        label = one.url.partition("?")[0]
        label += "" if label.endswith(one.name) else f" (for {one.name})"
        try:
            body = exchange(fill_secrets(one.url, lambda secret: quote(secret, safe="")), label)
        except RefusedError as error:
            if error.status == 404:
                return b""
            raise
        if not body or body.startswith(_SIGNATURES):
            return body
        if _WEB_PAGE.search(body[:1024]):
            raise RefusedError(f"{label} sent a web page, such as a login form; check the URL and key", 200)
        if self._growing:
            return body
        # Some APIs say "not yet" in words. That is believed only of one that has given a file.
        if self._has_files:
            return b""
        raise RefusedError(f"{label} sent no NetCDF, HDF or GRIB; check the URL and key", 200)
