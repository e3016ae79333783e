"""Finding, decoding and cutting GRIB messages with ecCodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import eccodes
import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.axes import blend, brackets, span
from opsd.formats.grib.fields import FIELDS, Message
from opsd.science.grids import Grid

# The coarsest grid that the centres publish for forecasters.
MAX_STEP_DEGREES = 1.26
# A global grid of 0.1 degrees has 6.5 million.
MAX_NODES = 30_000_000
# More than this means a wrong unit, and not a few stray values.
_MOST_IMPOSSIBLE_SHARE = 0.1
_FIELDS = {(field.name, field.surface): field for field in FIELDS}
_ERA5T = "0005"
# ecCodes' own marker, 9999, is a pressure that the tropopause can have.
_MISSING = -1e9
Axis = NDArray[np.float64]


def scan(path: Path) -> list[Message]:
    """The messages of the fields that opsd knows. Of an ensemble, only the control's."""
    found, means = [], []
    with _decoding(), eccodes.FileReader(path) as reader:
        for grib in reader:
            field = _FIELDS.get((grib["shortName"], grib["typeOfLevel"]))
            if field is None or not field.takes(grib["level"]) or grib.get("perturbationNumber"):
                continue
            if grib["stepType"] != "instant":
                means.append(f"its {field.meaning} is a mean ({grib['stepType']}); order hourly data")
                continue
            _check_grid(grib)
            times = _time(grib, "data"), _time(grib, "validity")
            place = int(grib["offset"]), grib["totalLength"]
            lat, lon = _axes(grib)
            area = float(lat.min()), float(lat.max()), float(lon.min()), float(lon.max())
            found.append(Message(field, grib["level"], *times, *place, area, grib.get("expver") == _ERA5T))
    if means and not found:
        raise BadInputError(Refusal.FOREIGN, means[0])
    return found


def read_on_grid(path: Path, message: Message, grid: Grid) -> NDArray[np.float32]:
    """Interpolated bilinearly. A node is NaN outside the message's area, and beside a hole in it."""
    with _decoding(), path.open("rb") as stream:
        stream.seek(message.offset)
        values, lat, lon = _decode(_open(stream.read(message.length)))
    field = message.field
    impossible = (values < field.lowest) | (values > field.highest)
    if impossible.sum() > _MOST_IMPOSSIBLE_SHARE * np.isfinite(values).sum():
        cause = (
            f"its {field.meaning} is outside {field.lowest:g} to {field.highest:g}; GRIB must be in SI units"
        )
        raise BadInputError(Refusal.IMPLAUSIBLE, cause)
    values[impossible] = np.nan
    rows, columns = brackets(lat, grid.lat, MAX_STEP_DEGREES), brackets(lon, grid.lon, MAX_STEP_DEGREES)
    window = values[None, span(*rows[:2]), span(*columns[:2])]
    return blend(blend(window, 1, *rows), 2, *columns)[0]


def cut(data: bytes, south: float, north: float, west: float, east: float) -> bytes:
    """A global message that starts at Greenwich, with only its nodes in and next to a box."""
    with _decoding():
        grib = _open(data)
        values, lat, lon = _decode(grib)
        rows = (lat > south - MAX_STEP_DEGREES) & (lat < north + MAX_STEP_DEGREES)
        columns = (lon > west - MAX_STEP_DEGREES) & (lon < east + MAX_STEP_DEGREES)
        kept = values[np.ix_(rows, columns)].astype(float)
        grib.set("packingType", "grid_simple")
        header = {
            "Nj": kept.shape[0],
            "Ni": kept.shape[1],
            "latitudeOfFirstGridPointInDegrees": lat[rows][0],
            "latitudeOfLastGridPointInDegrees": lat[rows][-1],
            "longitudeOfFirstGridPointInDegrees": lon[columns][0],
            "longitudeOfLastGridPointInDegrees": lon[columns][-1],
            "bitmapPresent": 1,
            "missingValue": _MISSING,
            "decimalScaleFactor": 0,
            "bitsPerValue": 16,
        }
        for key, value in header.items():
            grib.set(key, value if isinstance(value, int) else float(value))
        grib.set_array("values", np.nan_to_num(kept, nan=_MISSING).ravel())
        return grib.get_buffer()


def _open(data: bytes) -> eccodes.Message:
    return eccodes.GRIBMessage(eccodes.codes_new_from_message(data))


def _time(grib: eccodes.Message, key: str) -> datetime:
    stamp = f"{grib[key + 'Date']}{grib[key + 'Time']:04}"
    return datetime.strptime(stamp, "%Y%m%d%H%M").replace(tzinfo=UTC)


def _check_grid(grib: eccodes.Message) -> None:
    is_in_rows = not (grib.get("jPointsAreConsecutive") or grib.get("alternativeRowScanning"))
    if grib["gridType"] != "regular_ll" or not is_in_rows:
        cause = f"its grid is {grib['gridType']}; regrid it to plain rows of latitude and longitude"
        raise BadInputError(Refusal.FOREIGN, cause)
    if grib["Ni"] * grib["Nj"] > MAX_NODES:
        raise BadInputError(Refusal.TOO_LARGE, f"a message has {grib['Nj']} x {grib['Ni']} nodes")
    if any(axis.size > 1 and abs(axis[1] - axis[0]) > MAX_STEP_DEGREES for axis in _axes(grib)):
        raise BadInputError(Refusal.COVERAGE, "its grid is coarser than 1.25 degrees; order a finer one")


def _axes(grib: eccodes.Message) -> tuple[Axis, Axis]:
    lat, lon = (
        [grib[f"{name}Of{end}GridPointInDegrees"] for end in ("First", "Last")]
        for name in ("latitude", "longitude")
    )
    # Rows may cross the meridian at which longitudes start again.
    direction = -1 if grib["iScansNegatively"] else 1
    if direction * (lon[1] - lon[0]) < 0:
        lon[1] += direction * 360
    return np.linspace(lat[0], lat[1], grib["Nj"]), np.linspace(lon[0], lon[1], grib["Ni"])


def _decode(grib: eccodes.Message) -> tuple[NDArray[np.float32], Axis, Axis]:
    _check_grid(grib)
    grib.set("missingValue", _MISSING)
    values = grib["values"].reshape(grib["Nj"], grib["Ni"])
    return np.where(values == _MISSING, np.nan, values).astype(np.float32), *_axes(grib)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (eccodes.GribInternalError, KeyError, ValueError) as error:
        cause = f"a GRIB message is truncated or damaged ({error}); fetch it again"
        raise BadInputError(Refusal.DAMAGED, cause) from None
