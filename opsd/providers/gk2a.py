"""GK2A's files from NOAA's open bucket, and from KMA's API hub."""

import re
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta
from urllib.parse import quote

from opsd.digests import fingerprint
from opsd.errors import StoreError
from opsd.providers.budget import Budget
from opsd.providers.hourly import BadFileError, File, LoginError
from opsd.providers.noaa import open_bucket
from opsd.settings.base import Location
from opsd.settings.secrets import fill_secrets
from opsd.storage.http import RefusedError, exchange

CHANNELS = ("sw038", "wv063", "wv069", "wv073", "ir087", "ir096", "ir105", "ir112", "ir123", "ir133")
# Whether a pipeline has a use for a file, by its name.
Wanted = Callable[[str], object]
_HDF5 = b"\x89HDF"
_ANY_HOUR = datetime.fromisoformat("2025-01-01T00:00Z")


def _name(item: str, area: str, hour: datetime) -> str:
    level = "le1b" if item in CHANNELS else "le2"
    return f"gk2a_ami_{level}_{item}_{area}_{hour:%Y%m%d%H%M}.nc"


def _lacking(items: Collection[str], held: Collection[str]) -> list[str]:
    return [item for item in items if not any(f"_{item}_" in name for name in held)]


class NoaaGk2a:
    BUCKET = "noaa-gk2a-pds"
    DISK_BYTES = 35e6
    # A disk is out ten minutes after its hour. One that is this late is taken for lost.
    DISK_DELAY = timedelta(minutes=25)

    def __init__(self, location: Location, wanted: Wanted, budget: Budget) -> None:
        self._bucket, self._budget = open_bucket(self.BUCKET, location), budget
        self._channels = [item for item in CHANNELS if wanted(_name(item, "fd020ge", _ANY_HOUR))]
        self.key = f"noaa-gk2a-{fingerprint(location.endpoint_url)[:8]}"
        self.hour_bytes = self.DISK_BYTES * len(self._channels)

    def is_complete(self, hour: datetime, held: Collection[str]) -> bool:
        return not _lacking(self._channels, [name for name in held if "_fd" in name])

    def fetch(self, hour: datetime, held: Collection[str]) -> Iterator[File]:
        """The full disk or, where there is none, the local area."""
        sizes = self._list("FD", hour)
        if not sizes and self._budget.now() - hour > self.DISK_DELAY:
            sizes = self._list("LA", hour)
        for key, size in sizes.items():
            name = key.rpartition("/")[2]
            if name not in held:
                self._budget.count(size)
                try:
                    yield name, self._bucket.call("get_object", key)
                except FileNotFoundError:
                    continue

    def _list(self, area: str, hour: datetime) -> dict[str, int]:
        ours = re.compile(rf".*/gk2a_ami_le1b_({'|'.join(self._channels)})_\w+_{hour:%Y%m%d%H}00\.nc")
        objects = self._bucket.objects(f"AMI/L1B/{area}/{hour:%Y%m/%d/%H}/")
        return {item["Key"]: item["Size"] for item in objects if ours.fullmatch(item["Key"])}


class Kma:
    """The East Asian area: a day of full disks would be more than the hub's quota."""

    HUB = "https://apihub.kma.go.kr"
    FILE_BYTES = 15.7e6

    def __init__(self, location: Location, wanted: Wanted, budget: Budget) -> None:
        self._hub, self._budget = (location.endpoint_url or self.HUB).rstrip("/"), budget
        self._items = [item for item in (*CHANNELS, "cld") if wanted(_name(item, "ea020lc", _ANY_HOUR))]
        self.key = f"kma-{fingerprint(self._hub)[:8]}"
        self.hour_bytes = self.FILE_BYTES * len(self._items)

    def is_complete(self, hour: datetime, held: Collection[str]) -> bool:
        return not _lacking(self._items, held)

    def fetch(self, hour: datetime, held: Collection[str]) -> Iterator[File]:
        for item in _lacking(self._items, held):
            body = self._get(item, hour)
            self._budget.count(len(body))
            # For a file that is not out, the hub may answer 200 with no body or with a page.
            if not body.startswith(_HDF5):
                return
            yield _name(item, "ea020lc", hour), body

    def _get(self, item: str, hour: datetime) -> bytes:
        level = "LE1B" if item in CHANNELS else "LE2"
        key = fill_secrets("{secret:KMA_KEY}", lambda secret: quote(secret, safe=""))
        path = f"api/typ05/api/GK2A/{level}/{item.upper()}/EA/data"
        try:
            return exchange(f"{self._hub}/{path}?date={hour:%Y%m%d%H%M}&authKey={key}", "KMA's hub")
        except RefusedError as error:
            if error.status == 404:
                return b""
            raise _explained(error) from None


def _explained(error: RefusedError) -> StoreError:
    if error.status == 401:
        return LoginError("KMA's hub refuses the key; check the secret KMA_KEY")
    if error.status in (403, 429):
        return LoginError(
            "KMA's hub says that the day's quota is spent, or that the key may not use GK2A data; "
            "it is asked again every 15 minutes"
        )
    return BadFileError(str(error)) if error.status < 500 else error
