"""A time series at one node or station, from the products in a store."""

import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.scenes import SUSPECT
from opsd.errors import BadInputError, OpsdError, UsageError
from opsd.formats import tiles
from opsd.formats.netcdf import from_bytes
from opsd.pipelines import find_pipeline
from opsd.processing import keys
from opsd.science.grids import nearest_node
from opsd.series import Series
from opsd.storage.store import Store
from opsd.times import format_time

FILLED_SHARE = "{}_filled_share"
# Columns that say in which hours the product has an attribute. They are there if any has.
MARKS = {
    "simulated": "opsd_simulated",
    "unverified": "verification",
    "overridden": "model_gate",
    "suspect": SUSPECT,
}
_THREADS = 8
_KEPT_ATTRS = ("long_name", "standard_name", "units", "units_metadata", "cell_methods", "flag_meanings")
_FLAG_ATTRS = ("flag_masks", "flag_values")
# What any one product says of these holds for the whole series.
_CAUTIONS = (*MARKS.values(), "license", "institution", "contact")
# The netCDF library is not safe across threads.
_decoding = threading.Lock()


class Part(NamedTuple):
    """What one product holds for the place. Plain arrays: a dataset for each hour would double the time."""

    times: NDArray[np.datetime64]
    # Of each time, the start of its hour if it is a mean, and else the time itself.
    starts: NDArray[np.datetime64]
    place: tuple[float, float]
    pressure: Sequence[float]
    # By time, or by time and level; then the attributes.
    variables: dict[str, tuple[NDArray[Any], dict[str, Any]]]
    attrs: dict[str, Any]


@dataclass(frozen=True)
class Query:
    series: Series
    start: datetime
    end: datetime
    variables: Sequence[str]
    point: tuple[float, float] | None = None


def extract(store: Store, query: Query, progress: Callable[[str, int, int], None]) -> xr.Dataset:
    """The hours in the range that have a product. `start` is the coordinate by which they are in it."""
    calendar = find_pipeline(query.series.pipeline).calendar
    slots = list(calendar.slots(query.start, query.end))
    wanted = [keys.product_key(*query.series, slot) for slot in slots]
    parts = []
    threads = ThreadPoolExecutor(_THREADS)
    try:
        for done, part in enumerate(threads.map(lambda key: _read(store, key, query), wanted), 1):
            parts += [part] if part else []
            progress("products", done, len(wanted))
    finally:
        threads.shutdown(cancel_futures=True)
    span = f"from {format_time(query.start)} to {format_time(query.end)}"
    if not parts:
        raise OpsdError(f"the store has no product of {query.series.name} {span}")
    series = _join(parts, query.variables)
    if query.point is None:
        start, end = (np.datetime64(time.replace(tzinfo=None)) for time in (query.start, query.end))
        series = series.isel(time=((series["start"] >= start) & (series["start"] < end)).values)
    if not series.sizes["time"]:
        raise OpsdError(f"the products of {query.series.name} hold no hour {span}")
    return series


def _read(store: Store, key: str, query: Query) -> Part | None:
    def read(start: int, stop: int | None) -> bytes:
        return store.part(key, start, stop) or b""

    if query.point:
        try:
            index = tiles.read_index(read)
            if index and set(query.variables) <= index.variables.keys():
                return _from_tiles(read, index, query.variables, query.point)
        except (zlib.error, ValueError):
            # It was replaced or withdrawn between two requests, or is damaged. The whole file tells which.
            pass
    data = store.get(key)
    if data is None:
        return None
    try:
        with _decoding:
            return _from_product(from_bytes(data), query)
    except BadInputError as error:
        raise OpsdError(f"{key}: {error}") from None


def _from_tiles(
    read: tiles.Read, index: tiles.Index, names: Sequence[str], point: tuple[float, float]
) -> Part:
    lat, lon = np.array(index.axes["lat"]), np.array(index.axes["lon"])
    row, column = nearest_node(lat, lon, point)
    variables = {}
    for name in names:
        values, described = tiles.read_column(read, index, name, row, column), index.variables[name]
        variables[name] = values[None] if "pressure" in described["dims"] else values, described["attrs"]
    times = np.array(index.axes["time"], "datetime64[ns]")
    return Part(times, times, (lat[row], lon[column]), index.axes.get("pressure", ()), variables, index.attrs)


def _from_product(product: xr.Dataset, query: Query) -> Part:
    if query.point:
        row, column = nearest_node(product["lat"].values, product["lon"].values, query.point)
        product = product.isel(lat=row, lon=column).expand_dims("time")
    times = product["time"].values
    starts = product["time_bounds"].values[:, 0] if "time_bounds" in product else times
    found = {
        str(name): (array.values, array.attrs) for name, array in product.items() if name != "time_bounds"
    }
    for name in query.variables:
        if flags := found.get(f"{name}_flag"):
            filled = flags[1]["flag_values"][flags[1]["flag_meanings"].split().index("filled")]
            share = np.where(np.isnan(found[name][0]), np.nan, flags[0] & filled != 0).astype(np.float32)
            found[FILLED_SHARE.format(name)] = (
                share,
                {"long_name": f"share of {name} that is filled", "units": "1"},
            )
    # Copies, so that the whole grid can be freed.
    variables = {name: (values.copy(), attrs) for name, (values, attrs) in found.items()}
    pressure = product["pressure"].values.tolist() if "pressure" in product.dims else ()
    return Part(
        times, starts, (float(product["lat"]), float(product["lon"])), pressure, variables, product.attrs
    )


def _join(parts: Sequence[Part], asked: Sequence[str]) -> xr.Dataset:
    """A variable is missing in the hours whose product lacks it. The newest product describes it."""
    newest = {name: variable for part in parts for name, variable in part.variables.items()}
    if unknown := [name for name in asked if name not in newest]:
        known = ", ".join(name for name in newest if not name.endswith(FILLED_SHARE.format("")))
        raise UsageError(f"these products have no {', '.join(unknown)}; they have {known}")
    counts = [len(part.times) for part in parts]
    lat, lon = np.repeat([part.place for part in parts], counts, axis=0).T
    series = xr.Dataset(
        coords={
            "time": np.concatenate([part.times for part in parts]),
            "start": ("time", np.concatenate([part.starts for part in parts])),
            "lat": ("time", lat),
            "lon": ("time", lon),
        },
        attrs={name: part.attrs[name] for part in parts for name in _CAUTIONS if name in part.attrs},
    )
    for name in (name for one in asked for name in (one, FILLED_SHARE.format(one)) if name in newest):
        example, attrs = newest[name]
        blocks = [
            part.variables[name][0] if name in part.variables else _missing(count, example)
            for part, count in zip(parts, counts, strict=True)
        ]
        values = np.concatenate(blocks)
        kept = {key: attrs[key] for key in _KEPT_ATTRS if key in attrs}
        kept |= {key: np.array(attrs[key], values.dtype) for key in _FLAG_ATTRS if key in attrs}
        series[name] = ("time", "pressure")[: values.ndim], values, kept
    if "pressure" in series.dims:
        series.coords["pressure"] = list(parts[-1].pressure)
    for name, attribute in MARKS.items():
        if attribute in series.attrs:
            marks = np.repeat([attribute in part.attrs for part in parts], counts).astype(np.float32)
            series[name] = "time", marks, {"long_name": f"share of the hours that are {name}", "units": "1"}
    return series


def _missing(count: int, example: NDArray[Any]) -> NDArray[np.float32]:
    return np.full((count, *example.shape[1:]), np.nan, np.float32)
