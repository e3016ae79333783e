"""What the scenes of the two satellite pipelines have in common."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.science.grids import Grid
from opsd.times import format_time

# A power of two is exact in single precision and compresses well; 16 bits would be too coarse for 0.001 K.
_STEPS_PER_KELVIN = 1024


def imagery_scene(
    kelvin: NDArray[Any],
    channels: Sequence[str],
    grid: Grid,
    time: datetime,
    *,
    satellite: str,
    longitude: float,
    scan: str,
    start: datetime,
) -> xr.Dataset:
    """A scene of brightness temperatures (channel, lat, lon)."""
    rounded = np.rint(kelvin.astype(np.float32, copy=False) * _STEPS_PER_KELVIN) / _STEPS_PER_KELVIN
    described = {"standard_name": "toa_brightness_temperature", "long_name": "brightness temperature"}
    axes = _axes(tuple(channels), grid)
    moment = xr.Variable((), np.datetime64(time.replace(tzinfo=None), "ns"), {"standard_name": "time"})
    return xr.Dataset(
        {"brightness_temperature": (("channel", "lat", "lon"), rounded, described | {"units": "K"})},
        xr.Coordinates({**axes.variables, "time": moment}, axes.xindexes),
        {
            "title": f"{satellite} scene",
            "satellite": satellite,
            "sub_satellite_longitude": longitude,
            "grid": grid.name,
            "scan": scan,
            "scan_start": format_time(start),
        },
    )


@lru_cache(maxsize=8)
def _axes(channels: tuple[str, ...], grid: Grid) -> xr.Coordinates:
    """Building the indexes takes a twentieth as long as reading a disk."""
    channel = "channel", np.array(channels), {"long_name": "instrument channel"}
    return xr.Coordinates({"channel": channel, **grid.coords})
