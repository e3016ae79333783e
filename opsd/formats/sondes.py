"""Radiosonde ascents from IGRA 2 and FSL text, plain, gzipped or zipped, on the 27 pressure levels."""

import gzip
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.survey import skipping_bad
from opsd.science.grids import PRESSURE_LEVELS
from opsd.science.thermodynamics import saturation_vapour_pressure

# The longest IGRA records unpack to a few hundred megabytes, and a sounding to a few hundred kilobytes.
MAX_BYTES = 2 * 2**30
MAX_SOUNDING_BYTES = 4 * 2**20
# The format has no attributes, so the simulator signs its soundings in the field of the data source.
SIMULATED_SOURCE = "opsd-sim"
# The widest step between mandatory levels, 150 to 100 hPa, in log pressure. Wider gaps stay empty.
_MAX_GAP = 0.41
_CELSIUS = 273.15
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# IGRA's derived files start alike, but go on with other columns.
_IGRA_HEADER = re.compile(
    r"^#\w{11} \d{4} \d\d \d\d \d\d \d{4} [ \d]{4} .{8} .{8} [ \d-]{7} [ \d-]{8} *$", re.M
)
_FSL_HEADER = re.compile(r"^    254 +\d+ +\d+ +[A-Za-z]{3} +\d{4} *$", re.M)
_IGRA_COLUMNS = ((1, 2), (9, 15), (22, 27), (28, 33), (34, 39))
_FSL_COLUMNS = ((0, 7), (7, 14), (21, 28), (28, 35))

Values = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Sounding:
    station: str
    # The nominal hour, not the release.
    moment: datetime
    lat: float
    lon: float
    simulated: bool
    # Temperature in K and relative humidity in percent over water, on (2, level).
    profiles: NDArray[np.float32]

    @property
    def site(self) -> str:
        """The same in both formats where the station has a WMO number."""
        return self.station[-5:] if self.station[2:6] == "M000" else self.station


def read_soundings(path: Path, years: range) -> Iterator[Sounding]:
    """Nothing from a file of another kind. Broken soundings are left out, and counted in the log."""
    for stream in _streams(path):
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        head = text.read(4096)
        if first := _IGRA_HEADER.search(head):
            mark, parse = "#", _parse_igra
        elif first := _FSL_HEADER.search(head):
            mark, parse = "    254", _parse_fsl
        else:
            continue
        broken = 0
        for record in _split(head[first.start() :], text, mark):
            try:
                sounding = parse(record, years)
            except (ValueError, IndexError):
                broken += 1
            else:
                if sounding and not np.isnan(sounding.profiles).all():
                    yield sounding
        if broken:
            with skipping_bad(path):
                raise BadInputError(Refusal.DAMAGED, f"{broken} of its soundings are cut short or garbled")


def _streams(path: Path) -> Iterator[Any]:
    if path.suffix.lower() != ".zip":
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise BadInputError(Refusal.TOO_LARGE, f"unpacks to more than {MAX_BYTES >> 30} GiB")
        for member in archive.infolist():
            if member.filename.endswith(".nc"):
                raise BadInputError(Refusal.FOREIGN, "a zip archive of NetCDF files; unpack it")
            with archive.open(member) as stream:
                yield stream


def _split(pending: str, text: IO[str], mark: str) -> Iterator[str]:
    """Each sounding's text, without holding a whole period of record in memory."""
    pending, size = pending.removeprefix(mark), 0
    while True:
        block = text.read(2**20)
        *records, pending = (pending + block).split("\n" + mark)
        yield from (mark + record for record in records)
        if not block:
            yield mark + pending
            return
        size += len(block)
        if size > MAX_BYTES or len(pending) > MAX_SOUNDING_BYTES:
            limits = f"{MAX_BYTES >> 30} GiB in all, or {MAX_SOUNDING_BYTES >> 20} MiB in one sounding"
            raise BadInputError(Refusal.TOO_LARGE, f"more than {limits}")


def _parse_igra(record: str, years: range) -> Sounding | None:
    year, month, day, hour = int(record[13:17]), int(record[18:20]), int(record[21:23]), int(record[24:26])
    if year not in years or hour == 99:
        return None
    header, *lines = filter(str.strip, record.splitlines())
    if len(lines) != int(header[32:36]):
        raise ValueError("level count")
    role, pressure, temperature, humidity, depression = _numbers(lines, _IGRA_COLUMNS, (-9999, -8888))
    temperature = temperature / 10 + _CELSIUS
    humidity = np.where(
        np.isnan(depression), humidity / 10, _humidity(temperature, temperature - depression / 10)
    )
    return Sounding(
        header[1:12],
        datetime(year, month, day, hour, tzinfo=UTC),
        int(header[55:62]) / 10_000,
        int(header[63:71]) / 10_000,
        header[37:45] == SIMULATED_SOURCE,
        _on_levels(pressure / 100, temperature, humidity, role == 1),
    )


def _parse_fsl(record: str, years: range) -> Sounding | None:
    _, hour, day, month, year = record.partition("\n")[0].split()
    if int(year) not in years:
        return None
    _, place, checks, names, *lines = filter(str.strip, record.splitlines())
    if len(lines) + 4 != int(checks[28:35]):
        raise ValueError("line count")
    kind, pressure, temperature, dewpoint = _numbers(lines, _FSL_COLUMNS, (99999, 32767))
    # The newer variant has tenths of hPa, and its own mark for what is missing.
    if (pressure > 1100).any() or any("99999" in line for line in lines):
        pressure /= 10
    temperature, dewpoint = temperature / 10 + _CELSIUS, dewpoint / 10 + _CELSIUS
    number = int(place[14:21])
    return Sounding(
        f"{number:05}" if number not in (99999, 32767) else names[17:21].strip() or place[7:14].strip(),
        datetime(int(year), _MONTHS.index(month.upper()) + 1, int(day), int(hour), tzinfo=UTC),
        float(place[21:28]) * (-1 if place[28] == "S" else 1),
        # The North American archive has no letters, and counts westward.
        float(place[29:35]) * (1 if place[35] == "E" else -1),
        False,
        _on_levels(pressure, temperature, _humidity(temperature, dewpoint), kind == 9),
    )


def _numbers(lines: list[str], columns: tuple[tuple[int, int], ...], missing: tuple[int, int]) -> Values:
    """Fixed-width integers on (column, line). Neighbouring fields can touch."""
    width = columns[-1][1]
    if min(map(len, lines), default=width) < width:
        raise ValueError("short line")
    table = np.array(lines, f"S{width}").view(np.uint8).reshape(-1, width)
    fields = [table[:, start:end].copy().view(f"S{end - start}")[:, 0] for start, end in columns]
    numbers = np.array([field.astype(np.int32) for field in fields])
    return np.where((numbers == missing[0]) | (numbers == missing[1]), np.nan, numbers)


def _humidity(temperature: Values, dewpoint: Values) -> Values:
    with np.errstate(all="ignore"):
        return 100 * saturation_vapour_pressure(dewpoint) / saturation_vapour_pressure(temperature)


def _on_levels(
    pressure: Values, temperature: Values, humidity: Values, is_surface: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Linear in log pressure; NaN below the ground, above the top and across wide gaps."""
    ground = np.fmin.reduce(pressure[is_surface], initial=1100)
    usable = (pressure > 0) & (pressure <= ground) & (temperature > 150) & (temperature < 340)
    wanted = np.log(PRESSURE_LEVELS)
    profiles = np.full((2, wanted.size), np.nan, np.float32)
    masks = (usable, usable & (humidity >= 0) & (humidity <= 105))
    for profile, values, valid in zip(profiles, (temperature, np.minimum(humidity, 100)), masks, strict=True):
        heights, first = np.unique(np.log(pressure[valid]), return_index=True)
        if heights.size:
            after = np.minimum(np.searchsorted(heights, wanted), heights.size - 1)
            near = (heights[after] == wanted) | (heights[after] - heights[after - 1] <= _MAX_GAP)
            profile[near] = np.interp(wanted[near], heights, values[valid][first], np.nan, np.nan)
    return profiles
