"""Large grids in tiles, so that a level or a column of a NetCDF file can be read by byte range.

The chunks of one tile lie together. HDF5 scatters its own index over the file, so a copy of it follows the
file's end, where other readers do not look: a table of every chunk's start and size, JSON that describes the
variables, and a footer with the sizes of both. A column then takes two requests.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

# Nodes along a tile's side, and levels in a chunk.
TILE, LEVELS = 32, 3
# From this many nodes on, a part of a file is worth a request of its own.
_FEWEST_NODES = 4 * TILE**2
_FOOTER = struct.Struct("<II8s")
_MARK = b"opsdtile"
# Enough for the index of the default grid.
_FIRST_READ = 56_000
# Gives a file's bytes from a start, which counts from the end if negative, up to a stop.
Read = Callable[[int, int | None], bytes]


class Index(NamedTuple):
    attrs: dict[str, Any]
    # The values of each axis; times are in ISO 8601.
    axes: dict[str, list[Any]]
    # Each tiled variable's `dims`, `dtype` and `attrs`, and its `first` row in `chunks`.
    variables: dict[str, dict[str, Any]]
    chunks: NDArray[np.uint32]


def tiled_names(dataset: xr.Dataset) -> list[str]:
    """The variables of one time on a large grid."""
    if dataset.sizes.get("lat", 0) * dataset.sizes.get("lon", 0) < _FEWEST_NODES:
        return []
    shapes = ("time", "lat", "lon"), ("time", "pressure", "lat", "lon")
    return [str(name) for name, variable in dataset.variables.items() if variable.dims in shapes]


def append_tiles(path: Path, dataset: xr.Dataset, names: Iterable[str]) -> None:
    """Add variables to a file that has their axes, and then the index."""
    import netCDF4

    encoded = {name: xr.conventions.encode_cf_variable(dataset.variables[name], name=name) for name in names}
    with netCDF4.Dataset(path, "a") as file:
        for name, variable in encoded.items():
            attrs, values = dict(variable.attrs), variable.values
            shape = np.minimum((1, *[LEVELS] * (values.ndim - 3), TILE, TILE), values.shape)
            filters: dict[str, Any] = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": shape}
            fill = attrs.pop("_FillValue", None)
            stored = file.createVariable(
                name, values.dtype, [*map(str, variable.dims)], fill_value=fill, **filters
            )
            stored.setncatts(attrs)
            stored.set_auto_maskandscale(False)
            # With too small a cache, chunks reach the file in the order in which they are written.
            stored.set_var_chunk_cache(1)
            for row, column in product(*(range(0, size, TILE) for size in values.shape[-2:])):
                tile = np.s_[..., row : row + TILE, column : column + TILE]
                stored[tile] = values[tile]
    index = _describe(path, dataset, encoded)
    with path.open("ab") as stream:
        stream.write(index)


def read_index(read: Read) -> Index | None:
    """None if the file has none."""
    tail = read(-_FIRST_READ, None)
    if not tail.endswith(_MARK):
        return None
    table_size, text_size, _ = _FOOTER.unpack(tail[-_FOOTER.size :])
    size = table_size + text_size + _FOOTER.size
    tail = tail[-size:] if size <= len(tail) else read(-size, None)
    chunks = np.frombuffer(tail[:table_size], "<u4").reshape(-1, 2)
    return Index(**json.loads(tail[table_size : -_FOOTER.size]), chunks=chunks)


def read_column(read: Read, index: Index, name: str, row: int, column: int) -> NDArray[Any]:
    """A variable's unpacked values at one node. Each chunk's checksum is verified, or zlib.error raised."""
    variable = index.variables[name]
    dtype, attrs = np.dtype(variable["dtype"]), variable["attrs"]
    rows, columns = len(index.axes["lat"]), len(index.axes["lon"])
    levels = len(index.axes["pressure"]) if "pressure" in variable["dims"] else 1
    depth = -(-levels // LEVELS)
    first = variable["first"] + (row // TILE * -(-columns // TILE) + column // TILE) * depth
    chunks = index.chunks[first : first + depth].tolist()
    start = min(chunks)[0]
    data = read(start, sum(max(chunks)))
    # The shuffle filter puts all first bytes first.
    shape = dtype.itemsize, -1, min(rows, TILE), min(columns, TILE)
    blocks = (zlib.decompress(data[offset - start :][:size]) for offset, size in chunks)
    planes = [
        np.frombuffer(block, np.uint8).reshape(shape)[..., row % TILE, column % TILE] for block in blocks
    ]
    counts = np.frombuffer(np.hstack(planes).T.tobytes(), dtype)[:levels]
    if "scale_factor" not in attrs:
        return counts
    values = counts * np.float32(attrs["scale_factor"]) + np.float32(attrs["add_offset"])
    return np.where(counts == attrs["_FillValue"], np.nan, values)


def _describe(path: Path, dataset: xr.Dataset, encoded: Mapping[str, xr.Variable]) -> bytes:
    import h5py

    variables: dict[str, Any] = {}
    chunks: list[tuple[int, int]] = []
    with h5py.File(path) as file:
        for name, variable in encoded.items():
            layout = {"dims": variable.dims, "dtype": variable.dtype.str, "first": len(chunks)}
            variables[name] = layout | {"attrs": variable.attrs}
            found: list[Any] = []
            file[name].id.chunk_iter(found.append)
            found.sort(key=lambda chunk: (chunk.chunk_offset[-2:], chunk.chunk_offset))
            chunks += [(chunk.byte_offset, chunk.size) for chunk in found]
    axes = {name: dataset[name].values for name in dataset.dims}
    axes["time"] = np.datetime_as_string(axes["time"], "s")
    attrs = {name: value for name, value in dataset.attrs.items() if name != "inputs"}
    described = {"attrs": attrs, "axes": axes, "variables": variables}
    text = json.dumps(described, separators=(",", ":"), default=lambda array: array.tolist()).encode()
    table = np.array(chunks, "<u4").tobytes()
    return table + text + _FOOTER.pack(len(table), len(text), _MARK)
