"""Opening a satellite's HDF5 or NetCDF-4 file, and the checks that every such file must pass."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, NotReadyError, Refusal
from opsd.science.grids import Grid
from opsd.science.navigation import View
from opsd.science.regridding import Plan, plan_grid
from opsd.times import format_time

MAX_SIDE = 2**16
MAX_CHUNK_BYTES = 2**29
# Beyond these no scene on Earth has been seen; a fire at 3.8 um sets the upper one.
COLDEST_KELVIN, HOTTEST_KELVIN = 150.0, 405.0

Node: TypeAlias = h5py.File | h5py.Dataset


@contextmanager
def open_granule(path: Path) -> Iterator[h5py.File]:
    """Open a file for reading, and turn whatever HDF5 raises meanwhile into one of opsd's errors."""
    try:
        _check_container(path)
        with h5py.File(path, "r") as file:
            yield file
    except BlockingIOError:
        raise NotReadyError("a writer still holds it open") from None
    except MemoryError:
        raise BadInputError(Refusal.TOO_LARGE, "it declares more data than memory holds") from None
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        # The system's own errors are no fault of the file, except a read at an impossible address.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise damaged(f"HDF5 cannot read it ({error})") from None


def _check_container(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(8)
    if not head:
        raise BadInputError(Refusal.EMPTY, "the file is empty; fetch it again")
    if not h5py.is_hdf5(path):
        if b"\x89HDF\r\n\x1a\n".startswith(head.rstrip(b"\0")):
            raise damaged("its header is cut short or filled with zeros")
        raise BadInputError(Refusal.FOREIGN, f"it is not HDF5 or NetCDF-4, but starts with {head!r}")


def damaged(cause: str) -> BadInputError:
    return BadInputError(Refusal.DAMAGED, f"{cause}; the file is truncated or damaged, so fetch it again")


def variable(file: h5py.File, *places: str, kinds: str = "iuf", ndim: int = 2) -> h5py.Dataset:
    """The numeric array at the first of `places` that exists, if it is within the limits."""
    place = next((place for place in places if place in file), None)
    if place is None:
        raise BadInputError(Refusal.FOREIGN, f"it has no variable {places[0]}, so it is another product")
    found = file[place]
    if not isinstance(found, h5py.Dataset) or found.dtype.kind not in kinds or found.ndim != ndim:
        raise BadInputError(Refusal.FOREIGN, f"{place} is not a {ndim}-D array of the expected type")
    if found.id.fileno != file.id.fileno or found.is_virtual or found.external:
        raise BadInputError(Refusal.FOREIGN, f"{place} keeps its values in another file")
    if max(found.shape) > MAX_SIDE:
        raise BadInputError(Refusal.TOO_LARGE, f"{place} is {found.shape}; the limit is {MAX_SIDE} a side")
    if min(found.shape) < 2:
        raise BadInputError(Refusal.EMPTY, f"{place} is only {found.shape}")
    if math.prod(found.chunks or ()) * found.dtype.itemsize > MAX_CHUNK_BYTES:
        cause = f"{place} has chunks of {found.chunks}, over the limit of {MAX_CHUNK_BYTES >> 20} MiB"
        raise BadInputError(Refusal.TOO_LARGE, f"{cause}; make them smaller with h5repack")
    return found


def text(node: Node, name: str, default: str | None = None) -> str:
    value = _attribute(node, name, default)
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip("\0 ")


def number(
    node: Node, name: str, low: float = -math.inf, high: float = math.inf, default: float | None = None
) -> float:
    value = _attribute(node, name, default)
    try:
        result = float(value)
    except ValueError:
        result = math.nan
    if not (math.isfinite(result) and low <= result <= high):
        cause = f"the attribute {_label(node, name)} is {value!r}, not a number from {low:g} to {high:g}"
        raise BadInputError(Refusal.IMPLAUSIBLE, cause)
    return result


def _attribute(node: Node, name: str, default: Any) -> Any:
    """One value, whether stored as a scalar or as an array of one."""
    value = node.attrs.get(name)
    if value is not None and not isinstance(value, h5py.Empty) and np.size(value):
        return np.ravel(value)[:1].tolist()[0]
    if default is None:
        raise BadInputError(Refusal.FOREIGN, f"the attribute {_label(node, name)} is missing")
    return default


def _label(node: Node, name: str) -> str:
    return repr(name) if node.name == "/" else f"{name!r} of {node.name[1:]}"


def provenance(file: h5py.File) -> dict[str, Any]:
    """The root attributes that scenes inherit."""
    found: dict[str, Any] = {"opsd_simulated": 1} if "opsd_simulated" in file.attrs else {}
    if terms := text(file, "license", ""):
        found["license"] = terms
    return found


def check_time(observed: datetime, named: datetime, tolerance: timedelta) -> None:
    if abs(observed - named) > tolerance:
        cause = f"its name says {format_time(named)} but it was observed at {format_time(observed)}"
        raise BadInputError(Refusal.MISNAMED, f"{cause}; correct the name")


def plan_for(view: View, grid: Grid) -> Plan:
    """The plan from an image to a grid, unless they do not meet."""
    plan = plan_grid(view, grid)
    if not plan.inside.any():
        lat, lon = view.to_degrees(view.shape[0] / 2, view.shape[1] / 2)
        cause = f"the image, centred on latitude {lat:.1f} and longitude {lon:.1f}, holds no node of the grid"
        raise BadInputError(Refusal.COVERAGE, f"{cause} ({grid.name}); use a file or a box that overlaps")
    return plan


def kelvin_table(temperatures: NDArray[Any]) -> NDArray[np.float32]:
    """NaN for what cannot be a measurement, and in one more entry, to which all higher words are clipped."""
    table = np.full(temperatures.size + 1, np.nan, np.float32)
    possible = (temperatures >= COLDEST_KELVIN) & (temperatures <= HOTTEST_KELVIN)
    table[: temperatures.size] = np.where(possible, temperatures, np.nan)
    # Count 0 is a saturated detector or a hole in the file, and would read as a plausible 330 K.
    table[0] = np.nan
    return table
