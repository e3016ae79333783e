"""opsd's own NetCDF files: packing, writing, reading and digests."""

import errno
import hashlib
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from opsd.errors import BadInputError, BadProductError, Refusal
from opsd.formats.tiles import append_tiles, tiled_names

FORMAT_VERSION = 2
# Variables that a product has only as a file.
CRS, STATION_NAME = "crs", "station_name"
_FILL = np.int16(-32768)


def packed(array: xr.DataArray, scale: float, offset: float = 0.0) -> xr.DataArray:
    """Round to 16 bits, so that the values in memory are exactly those that a reader gets back."""
    step, zero = np.float32(scale), np.float32(offset)
    counts = np.rint((array.values.astype(np.float32, copy=False) - zero) / step)
    if (np.abs(counts) > 32767).any():
        low, high = offset - 32767 * scale, offset + 32767 * scale
        raise BadProductError(f"{array.name} has values outside its storable range, {low:g} to {high:g}")
    result = array.copy(data=counts * step + zero)
    result.encoding = {"dtype": "int16", "scale_factor": step, "add_offset": zero, "_FillValue": _FILL}
    return result


def to_bytes(dataset: xr.Dataset) -> bytes:
    """Compressed NetCDF-4. The same dataset always gives the same bytes."""
    dataset = dataset.copy().assign_attrs(opsd_format_version=np.int32(FORMAT_VERSION))
    bounds = {coordinate.attrs.get("bounds") for coordinate in dataset.coords.values()}
    for name, variable in dataset.variables.items():
        kept = ("dtype", "scale_factor", "add_offset", "_FillValue", "chunksizes")
        variable.encoding = {key: value for key, value in variable.encoding.items() if key in kept}
        if variable.dtype.kind == "M":
            variable.encoding = {
                "dtype": "float64",
                "units": "seconds since 1970-01-01",
                "calendar": "standard",
            }
        if name in dataset.coords or name in bounds:
            variable.encoding["_FillValue"] = None
        if name in bounds:
            # xarray would list a station's place as its coordinates, and CDO then takes it for data.
            variable.encoding["coordinates"] = None
        if variable.size > 256 and variable.dtype.kind in "fiuM":
            variable.encoding |= {"zlib": True, "complevel": 1, "shuffle": True}
    tiled = tiled_names(dataset)
    # netCDF's in-memory files are padded, and lose the order of their variables.
    with tempfile.NamedTemporaryFile(suffix=".nc") as scratch:
        path = Path(scratch.name)
        try:
            _write(dataset.drop_vars(tiled), path)
            if tiled:
                append_tiles(path, dataset, tiled)
        except RuntimeError as error:
            # netCDF does not pass the system's error on.
            cause = f"cannot write there ({error}); is the disk full?"
            raise OSError(errno.EIO, cause, str(path.parent)) from None
        return path.read_bytes()


class _Postponed(list[tuple[Any, Any]]):
    """A writer for xarray that only notes each variable's values and their place in the file."""

    def add(self, values: Any, target: Any) -> None:
        self.append((values, target))


def _write(dataset: xr.Dataset, path: Path) -> None:
    """As `to_netcdf`, but values follow all definitions. Each change between the two rewrites the header."""
    postponed = _Postponed()
    with closing(xr.backends.NetCDF4DataStore.open(str(path), "w")) as store:
        dataset.dump_to_store(store, writer=postponed)
        for values, target in postponed:
            target[...] = values


def from_bytes(data: bytes) -> xr.Dataset:
    """Read a scene or product of this or any earlier format version. On a grid, `time` is a scalar."""
    try:
        dataset = xr.load_dataset(data, engine="netcdf4")
    except (OSError, ValueError, RuntimeError) as error:
        raise BadInputError(Refusal.DAMAGED, f"not a readable NetCDF file ({error})") from None
    version = dataset.attrs.get("opsd_format_version")
    if version is None:
        raise BadInputError(Refusal.FOREIGN, "not a scene or product of opsd")
    if version > FORMAT_VERSION:
        raise BadInputError(Refusal.FOREIGN, f"written in format {version}; upgrade opsd to read it")
    if CRS in dataset:
        dataset = dataset.squeeze("time")
    return dataset.drop_vars([CRS, STATION_NAME], errors="ignore")


def values_digest(dataset: xr.Dataset) -> str:
    """A digest of names, shapes and values that is the same before writing and after reading back."""
    digest = hashlib.sha256()
    for name in sorted(map(str, dataset.variables)):
        values = dataset.variables[name].values
        if values.dtype.kind == "f":
            # NaN has many bit patterns, and zero has two.
            values = np.where(np.isnan(values), np.nan, values + 0)
        elif values.dtype.kind == "M":
            values = values.astype("datetime64[s]").astype(np.int64)
        digest.update(f"{name}{values.shape}".encode())
        is_text = values.dtype.kind in "OUST"
        digest.update(repr(values.tolist()).encode() if is_text else np.ascontiguousarray(values).data)
    return digest.hexdigest()
