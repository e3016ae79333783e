"""Web sources, which cannot be listed: each hour's URL is tried until it gives a file."""

import hashlib
import time
from collections.abc import Iterable
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from opsd.errors import StoreError
from opsd.settings.base import Location, fill_time
from opsd.settings.secrets import fill_secrets
from opsd.storage.atomic import write_atomically

QUOTA_PAUSE_SECONDS = 900
MAX_BODY_BYTES = 1 << 30
_TIMEOUT_SECONDS = 30
_TRANSFER_SECONDS = 600
_SIGNATURES = (b"\x89HDF", b"CDF")


class RefusedError(StoreError):
    """The server answered with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def exchange(url: str, label: str, json_body: bytes | None = None) -> bytes:
    """GET, or POST a body. The URL may hold a key, so an error names `label` and quotes nothing."""
    headers = {"Content-Type": "application/json"} if json_body else {}
    deadline, body = time.monotonic() + _TRANSFER_SECONDS, bytearray()
    try:
        with urlopen(Request(url, json_body, headers), timeout=_TIMEOUT_SECONDS) as response:
            while chunk := response.read1(1 << 20):
                body += chunk
                if len(body) > MAX_BODY_BYTES or time.monotonic() > deadline:
                    raise StoreError(f"{label} sent more than 1 GiB, or for more than ten minutes")
            if response.length:
                raise StoreError(f"{label} broke off before the end of the file")
    except HTTPError as error:
        error.close()
        raise RefusedError(f"{label} answered {error.code}", error.code) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise StoreError(
            f"{label} did not answer: {getattr(cause, 'strerror', None) or type(cause).__name__}"
        ) from None
    return bytes(body)


class Downloads:
    """A web source's files in a local folder. A `growing` file is fetched again, others once."""

    def __init__(self, location: Location, downloads: Path, growing: bool) -> None:
        self._location = location
        self._folder = downloads / hashlib.sha256(location.label.encode()).hexdigest()[:12]
        self._growing = growing
        self._next_try: dict[str, tuple[float, float]] = {}
        self._paused_until = 0.0

    def fetch(self, hours: Iterable[datetime], hurry: bool) -> list[Path]:
        """Download what has appeared, newest first. In a `hurry`, what is left waits for the next call."""
        wanted = self._urls(hours)
        self._next_try = {name: when for name, when in self._next_try.items() if name in wanted}
        fetched, started = False, time.monotonic()
        for name, url in wanted.items():
            try:
                fetched |= self._try(name, url)
            except StoreError:
                if not (hurry and fetched):
                    raise
                break
            if hurry and fetched and time.monotonic() - started > 20:
                break
        return [path for name in wanted if (path := self._folder / name).exists()]

    def _urls(self, hours: Iterable[datetime]) -> dict[str, str]:
        template = self._location.name or self._location.label.rpartition("/")[2]
        urls: dict[str, str] = {}
        for hour in sorted(hours, reverse=True):
            for each in self._location.each:
                name = Path(fill_time(template, hour).replace("{each}", each)).name
                urls.setdefault(name, fill_time(self._location.url, hour).replace("{each}", quote(each)))
        return urls

    def _try(self, name: str, url: str) -> bool:
        path, now = self._folder / name, time.monotonic()
        first_try, next_try = self._next_try.get(name, (now, now))
        if now < next_try or (path.exists() and not self._growing):
            return False
        body = self._get(url)
        # An error page with status 200 must not take the granule's place.
        is_file = bool(body) and (self._growing or body.startswith(_SIGNATURES))
        if is_file and not (path.exists() and path.read_bytes() == body):
            write_atomically(path, body)
            # Retention may delete the download; it is not fetched a second time.
            self._next_try[name] = (now, now if self._growing else float("inf"))
            return True
        # The longer a file has not come, the less of the quota is spent on asking.
        self._next_try[name] = (first_try, now + (now - first_try) / 10)
        return False

    def _get(self, url: str) -> bytes:
        label = self._location.label
        if time.monotonic() < self._paused_until:
            raise StoreError(f"{label} refused the key or its quota is spent; it is tried every 15 minutes")
        try:
            return exchange(fill_secrets(url, lambda secret: quote(secret, safe="")), label)
        except RefusedError as error:
            if error.status == 404:
                return b""
            if error.status in (403, 429):
                self._paused_until = time.monotonic() + QUOTA_PAUSE_SECONDS
            raise
