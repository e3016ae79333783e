"""Ground height and land share of 0-65N 60-180E, from a bundled model with a step of 5 arc-minutes.

Elevation: Mapzen terrain tiles (SRTM and GMTED2010 courtesy of USGS; ETOPO1, NOAA; ArcticDEM), as gridded
in pvlib. Land share: NOAA's GLOBE mask, in which lakes count as land.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

_SOUTH, _WEST, _STEP = 0.0, 60.0, 1 / 12


def terrain(lat: ArrayLike, lon: ArrayLike) -> xr.Dataset:
    """Mean `elevation` (m) and `land_fraction` of the cells round the nodes of two ascending axes.

    Cells outside the model are NaN. The arrays are shared between calls, and so are read-only.
    """
    return _cell_means(np.asarray(lat, float).tobytes(), np.asarray(lon, float).tobytes()).copy(deep=False)


@lru_cache(maxsize=16)
def _cell_means(lat_bytes: bytes, lon_bytes: bytes) -> xr.Dataset:
    lat, lon = np.frombuffer(lat_bytes), np.frombuffer(lon_bytes)
    with np.load(Path(__file__).with_name("terrain.npz")) as model:
        elevation, land_percent = model["elevation"], model["land_percent"]
    rows = _overlaps(lat, _SOUTH, elevation.shape[0])
    columns = _overlaps(lon, _WEST, elevation.shape[1])

    def mean(values: NDArray[np.integer]) -> NDArray[np.float64]:
        return rows @ values @ columns.T

    fields = {
        "elevation": (mean(elevation), "m"),
        "land_fraction": (np.clip(mean(land_percent) / 100, 0, 1), "1"),
    }
    result = xr.Dataset(coords={"lat": lat, "lon": lon})
    for name, (values, units) in fields.items():
        # Rounding hides the order of summation, which differs between machines.
        result[name] = ("lat", "lon"), values.round(3).astype(np.float32), {"units": units}
        result[name].values.flags.writeable = False
    return result


def _overlaps(nodes: NDArray[np.float64], origin: float, count: int) -> NDArray[np.float64]:
    """The share of each node's cell that each of the model's cells covers."""
    steps = np.diff(nodes) if nodes.size > 1 else np.array([_STEP])
    low, high = nodes - np.r_[steps[0], steps] / 2, nodes + np.r_[steps, steps[-1]] / 2
    edges = origin + _STEP * (np.arange(count + 1) - 0.5)
    shared = np.clip(np.minimum(high[:, None], edges[1:]) - np.maximum(low[:, None], edges[:-1]), 0, None)
    total = shared.sum(axis=1, keepdims=True)
    return shared / np.where(total > 0, total, np.nan)
