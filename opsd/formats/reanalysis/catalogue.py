"""Fields of an analysis, wherever among its NetCDF and GRIB files an hour, a level or a region lies."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.axes import blend, brackets, span
from opsd.formats.grib.fields import Message
from opsd.formats.survey import skipping_bad, survey
from opsd.science.grids import Grid

# A global ERA5 level has a million nodes, and the whole record 750,000 hours.
MAX_NODES = 4_000_000
MAX_TIMES = 1_000_000
MAX_LEVELS = 200
MAX_STEP_DEGREES = 0.7
_SIGNATURES = (b"\x89HDF", b"CDF\x01", b"CDF\x02")
_TIMES = ("time", "valid_time")
_LEVELS = ("level", "pressure_level")


@dataclass(frozen=True)
class Quantity:
    """A variable as its producer stores it."""

    name: str
    units: tuple[str, ...]
    # Values outside this range are taken as missing.
    lowest: float
    highest: float
    on_levels: bool
    # The names of latitude and longitude.
    axes: tuple[str, str]
    # Raises BadInputError if the variable is not the hourly field, but a monthly mean of it for example.
    check: Callable[[netCDF4.Variable], None]
    needed_levels: tuple[float, ...] = ()


@dataclass(frozen=True)
class Record:
    """One time of one quantity in one file."""

    path: Path
    quantity: Quantity
    moment: datetime
    levels: frozenset[float]
    simulated: bool
    preliminary: bool
    # Empty for NetCDF.
    messages: tuple[Message, ...] = ()


class Catalogue:
    """The records that a set of files holds for a grid."""

    def __init__(self, files: Iterable[Path], quantities: tuple[Quantity, ...], grid: Grid) -> None:
        self._records: dict[tuple[str, datetime, bool], list[Record]] = defaultdict(list)
        for record in survey(files, _index, quantities, grid):
            self._records[record.quantity.name, record.moment, record.simulated].append(record)

    def holds(self, quantity: Quantity) -> bool:
        return any(name == quantity.name for name, _, _ in self._records)

    def find(self, quantity: Quantity, moment: datetime, simulated: bool) -> list[Record]:
        """Final data before preliminary."""
        found = self._records.get((quantity.name, moment, simulated), [])
        return sorted(found, key=lambda record: record.preliminary)


def levels_of(records: Iterable[Record]) -> set[float]:
    return set().union(*(record.levels for record in records))


def read_field(records: Iterable[Record], grid: Grid, levels: Sequence[float] = ()) -> NDArray[np.float32]:
    """On (level, lat, lon), or (lat, lon) without levels. Each record fills the gaps of those before it.

    What no file gives, because of its box or of damage that shows only now, is NaN.
    """
    field = np.full((len(levels) or 1, *grid.shape), np.nan, np.float32)
    for record in records:
        with skipping_bad(record.path):
            for values in (_from_grib if record.messages else _from_netcdf)(record, grid, levels):
                np.copyto(field, values, where=np.isnan(field))
        if not np.isnan(field).any():
            break
    return field if len(levels) else field[0]


def _index(path: Path, quantities: Collection[Quantity], grid: Grid) -> Iterator[Record]:
    with path.open("rb") as raw:
        signature = raw.read(4)
    if signature == b"GRIB":
        yield from _grib_records(path, quantities)
        return
    if signature.startswith(b"PK") and path.suffix == ".nc":
        raise BadInputError(Refusal.FOREIGN, "a zip archive; order unarchived NetCDF or GRIB")
    if signature not in _SIGNATURES:
        if path.suffix in (".nc", ".nc4", ".grib", ".grb", ".grib2", ".grb2"):
            reason = Refusal.DAMAGED if signature else Refusal.EMPTY
            raise BadInputError(reason, "not a NetCDF or GRIB file; download it again")
        return
    with netCDF4.Dataset(path) as file:
        for quantity in quantities:
            if quantity.name in file.variables and file[quantity.name].dimensions[-2:] == quantity.axes:
                _check_layout(file, quantity, grid)
                quantity.check(file[quantity.name])
                _check_levels(quantity, stored_levels(file[quantity.name]))
                _check_complete(path, file, quantity)
                yield from _records(path, file, quantity)


def _grib_records(path: Path, quantities: Collection[Quantity]) -> Iterator[Record]:
    """Analyses only: a forecast must never pass for the truth that it is judged by."""
    from opsd.formats.grib.messages import scan

    by_name = {quantity.name: quantity for quantity in quantities}
    ours = [message for message in scan(path) if message.field.name in by_name]
    groups = defaultdict(list)
    for message in ours:
        if message.valid == message.run:
            groups[message.field.name, message.valid, message.preliminary].append(message)
    if ours and not groups:
        raise BadInputError(Refusal.FOREIGN, "it holds forecasts; a reference is an analysis, of step 0")
    for (name, moment, preliminary), messages in groups.items():
        quantity = by_name[name]
        levels = frozenset(message.level for message in messages if quantity.on_levels)
        _check_levels(quantity, levels)
        yield Record(path, quantity, moment, levels, False, preliminary, tuple(messages))


def _from_grib(record: Record, grid: Grid, levels: Sequence[float]) -> Iterator[NDArray[np.float32]]:
    from opsd.formats.grib.messages import read_on_grid

    result = np.full((len(levels) or 1, *grid.shape), np.nan, np.float32)
    for message in record.messages:
        if not levels or message.level in levels:
            result[levels.index(message.level) if levels else 0] = read_on_grid(record.path, message, grid)
    yield result


def _from_netcdf(record: Record, grid: Grid, levels: Sequence[float]) -> Iterator[NDArray[np.float32]]:
    with netCDF4.Dataset(record.path) as file:
        yield from _versions(file, record, grid, levels)


def _check_levels(quantity: Quantity, levels: Collection[float]) -> None:
    if lacking := sorted(set(quantity.needed_levels) - set(levels)):
        raise BadInputError(Refusal.COVERAGE, f"{quantity.name} lacks {lacking} hPa; order every level")


def _records(path: Path, file: netCDF4.Dataset, quantity: Quantity) -> Iterator[Record]:
    variable = file[quantity.name]
    moments, levels = _moments(variable), frozenset(stored_levels(variable))
    simulated = "opsd_simulated" in file.ncattrs()
    versions = np.ravel(file["expver"][...]).astype(int) if "expver" in file.variables else np.array([1])
    if "expver" in variable.dimensions:
        versions = versions.min()
    for moment, version in zip(moments, np.broadcast_to(versions, len(moments)), strict=True):
        yield Record(path, quantity, moment, levels, simulated, bool(version != 1))


def _check_layout(file: netCDF4.Dataset, quantity: Quantity, grid: Grid) -> None:
    variable = file[quantity.name]
    axes = [name for name in variable.dimensions[:-2] if name != "expver"]
    expected = (_TIMES, _LEVELS) if quantity.on_levels else (_TIMES,)
    if len(axes) != len(expected) or any(
        name not in names for name, names in zip(axes, expected, strict=True)
    ):
        wanted = "time, pressure level" if quantity.on_levels else "time"
        cause = (
            f"{quantity.name} lies on {', '.join(variable.dimensions)}, not on {wanted}, latitude, longitude"
        )
        raise BadInputError(Refusal.FOREIGN, cause)
    if lacking := [name for name in variable.dimensions if name not in file.variables]:
        raise BadInputError(
            Refusal.AMBIGUOUS, f"no values for {', '.join(lacking)}; order the coordinates too"
        )
    times, *middle, rows, columns = variable.shape
    if (
        times > MAX_TIMES
        or np.prod(middle, dtype=float) > MAX_LEVELS
        or max(rows, 1) * max(columns, 1) > MAX_NODES
    ):
        raise BadInputError(Refusal.TOO_LARGE, f"{quantity.name} has the shape {variable.shape}")
    if not variable.size:
        raise BadInputError(Refusal.EMPTY, f"{quantity.name} holds no values")
    if (units := getattr(variable, "units", "no unit")) not in quantity.units:
        raise BadInputError(Refusal.AMBIGUOUS, f"{quantity.name} is in {units}, not in {quantity.units[0]}")
    for name, nodes in zip(quantity.axes, (grid.lat, grid.lon), strict=True):
        if file[name].size > 1 and np.median(np.abs(np.diff(_axis(file, name)))) > MAX_STEP_DEGREES:
            raise BadInputError(Refusal.COVERAGE, f"{name} is too coarse; order the native grid")
        if np.isnan(brackets(_axis(file, name), nodes, MAX_STEP_DEGREES)[2]).all():
            raise BadInputError(Refusal.COVERAGE, f"its box lies outside the grid {grid.name}")


def _check_complete(path: Path, file: netCDF4.Dataset, quantity: Quantity) -> None:
    """An unfinished download can open, and packed zeros unpack to plausible numbers."""
    variable = file[quantity.name]
    unfinished = BadInputError(Refusal.DAMAGED, "the end of the file is missing; download it again")
    if file.data_model.startswith("NETCDF3"):
        from scipy.io import netcdf_file

        with path.open("rb") as raw:
            raw.seek(-32, 2)
            if not any(raw.read()):
                raise unfinished
            raw.seek(0)
            # Unlike the netCDF library, this reader compares the header with the file's length.
            try:
                netcdf_file(raw, mmap=True).close()
            except (ValueError, IndexError, TypeError):
                raise unfinished from None
    elif variable[(-1,) * variable.ndim] == 0 and quantity.lowest > 0:
        raise unfinished


def _moments(variable: netCDF4.Variable) -> list[datetime]:
    time = variable.group()[variable.dimensions[0]]
    # MERRA-2 declares a valid range that its integers cannot hold, and the library would warn of it.
    time.set_auto_mask(False)
    stamps = netCDF4.num2date(
        time[:],
        getattr(time, "units", ""),
        only_use_cftime_datetimes=False,
        only_use_python_datetimes=True,
    )
    # Tools that rewrite a file may store time as a float, a little off the minute.
    rounded = (stamp + timedelta(seconds=30) for stamp in np.ravel(np.array(stamps)))
    return [datetime(at.year, at.month, at.day, at.hour, at.minute, tzinfo=UTC) for at in rounded]


def stored_levels(variable: netCDF4.Variable) -> list[float]:
    name = next((name for name in variable.dimensions if name in _LEVELS), None)
    if name is None:
        return []
    if getattr(variable.group()[name], "units", "") not in ("hPa", "millibars"):
        raise BadInputError(Refusal.FOREIGN, f"{name} is not in hPa; order pressure levels, not model levels")
    return _axis(variable.group(), name).tolist()


def _axis(file: netCDF4.Dataset, name: str) -> NDArray[np.float64]:
    return np.ma.filled(file[name][:].astype(float), np.nan)


def _versions(
    file: netCDF4.Dataset, record: Record, grid: Grid, levels: Sequence[float]
) -> Iterator[NDArray[np.float32]]:
    """The record on the grid: once, or final and then preliminary where `expver` is a dimension."""
    quantity = record.quantity
    if quantity.name not in file.variables:
        raise BadInputError(Refusal.DAMAGED, f"{quantity.name} is no longer in the file")
    variable = file[quantity.name]
    stored = stored_levels(variable)
    shared = [level for level in levels if level in stored]
    if len(levels) and not shared:
        return
    layers = np.array([stored.index(level) for level in shared] or [0])
    rows, columns = (
        brackets(_axis(file, name), nodes, MAX_STEP_DEGREES)
        for name, nodes in zip(quantity.axes, (grid.lat, grid.lon), strict=True)
    )
    window = {
        variable.dimensions[0]: _moments(variable).index(record.moment),
        **dict.fromkeys(_LEVELS, span(layers)),
        quantity.axes[0]: span(*rows[:2]),
        quantity.axes[1]: span(*columns[:2]),
    }
    for version in np.argsort(file["expver"][:]) if "expver" in variable.dimensions else [0]:
        block = variable[tuple(window.get(name, version) for name in variable.dimensions)]
        values = np.ma.filled(block.astype(np.float32, copy=False), np.nan).reshape(-1, *block.shape[-2:])
        values = values[layers - layers.min()]
        values[(values < quantity.lowest) | (values > quantity.highest)] = np.nan
        result = np.full((len(levels) or 1, *grid.shape), np.nan, np.float32)
        result[np.isin(levels, shared) if shared else 0] = blend(blend(values, 1, *rows), 2, *columns)
        yield result
