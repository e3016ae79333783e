"""GFS from NOAA's open bucket. Only the needed messages are fetched, by the index and byte ranges."""

from collections.abc import Sequence
from datetime import datetime

from opsd.formats.grib import fields as grib
from opsd.formats.grib.fields import Field
from opsd.providers.budget import Budget
from opsd.providers.hourly import BadFileError
from opsd.providers.noaa import open_bucket
from opsd.settings.base import Location
from opsd.times import format_time

BUCKET = "noaa-gfs-bdp-pds"
HOURS_BETWEEN_RUNS = 6
_LEVELS = (*range(100, 901, 50), 925, 950, 975, 1000)
_MESSAGE_BYTES = 1.05e6
# As the index spells each message's variable and level.
_INDEX_NAMES = {
    grib.TEMPERATURE: [f"TMP:{level} mb" for level in _LEVELS],
    grib.SPECIFIC_HUMIDITY: [f"SPFH:{level} mb" for level in _LEVELS],
    grib.SURFACE_PRESSURE: ["PRES:surface"],
    grib.HEIGHT_AT_500: ["HGT:500 mb"],
    grib.PRESSURE_AT_2_PVU: ["PRES:PV=2e-06 (Km^2/kg/s) surface"],
    grib.SCREEN_TEMPERATURE: ["TMP:2 m above ground"],
    grib.SCREEN_HUMIDITY: ["RH:2 m above ground"],
    grib.EASTWARD_WIND: ["UGRD:10 m above ground"],
    grib.NORTHWARD_WIND: ["VGRD:10 m above ground"],
}


class Gfs:
    def __init__(self, location: Location, fields: Sequence[Field], budget: Budget) -> None:
        self._bucket, self._budget = open_bucket(BUCKET, location), budget
        self._names = [name for field in fields for name in _INDEX_NAMES[field]]
        self._optional = {name for field in fields if field.optional for name in _INDEX_NAMES[field]}
        self.step_bytes = _MESSAGE_BYTES * len(self._names)

    def released(self, run: datetime, step: int) -> datetime | None:
        """When a step's index, which follows its file, was written. None if it is not out."""
        try:
            return self._bucket.call("head_object", f"{_key(run, step)}.idx")["LastModified"]
        except FileNotFoundError:
            return None

    def messages(self, run: datetime, step: int) -> list[bytes]:
        key, what = _key(run, step), f"GFS's run of {format_time(run)}"
        try:
            index = self._bucket.call("get_object", f"{key}.idx")
            self._budget.count(len(index))
            size = self._bucket.call("head_object", key)["ContentLength"]
            places = _places(index, size, what)
            names = [name for name in self._names if name in places or name not in self._optional]
            if lacking := [name for name in names if name not in places]:
                raise BadFileError(f"{what} is partial, or its index has changed: it lacks {lacking[0]}")
            if any(not start < end <= size for start, end in map(places.__getitem__, names)):
                raise BadFileError(f"{what} is truncated: its file is shorter than its index says")
            return [self._message(key, *places[name], what) for name in names]
        except FileNotFoundError:
            raise BadFileError(f"{what} is partial: it has an index without its file") from None

    def _message(self, key: str, start: int, end: int, what: str) -> bytes:
        self._budget.count(end - start)
        data = self._bucket.call("get_object", key, Range=f"bytes={start}-{end - 1}")
        if not data.startswith(b"GRIB"):
            raise BadFileError(f"{what} has an index that does not fit its file")
        stated_length = int.from_bytes(data[8:16])
        if len(data) != stated_length or not data.endswith(b"7777"):
            raise BadFileError(f"{what} has a truncated message")
        return data


def _key(run: datetime, step: int) -> str:
    return f"gfs.{run:%Y%m%d/%H}/atmos/gfs.t{run:%H}z.pgrb2.0p25.f{step:03}"


def _places(index: bytes, size: int, what: str) -> dict[str, tuple[int, int]]:
    """Where each message starts and ends, from lines of `n:offset:d=run:variable:level:lead:`."""
    try:
        lines = [line.split(":") for line in index.decode("ascii").splitlines() if line.strip()]
        starts = {f"{line[3]}:{line[4]}": int(line[1]) for line in lines}
        offsets = sorted({int(line[1]) for line in lines})
    except (ValueError, IndexError):
        raise BadFileError(f"{what} has an index in a form that opsd does not know") from None
    ends = dict(zip(offsets, [*offsets[1:], size], strict=False))
    return {name: (start, ends[start]) for name, start in starts.items()}
