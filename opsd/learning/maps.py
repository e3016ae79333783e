"""The map that products, scenes and reports are drawn on. It fits any box, and needs no download."""

from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from opsd.errors import UsageError
from opsd.science.grids import Grid
from opsd.science.terrain import terrain

_HIGH_GROUND_METRES = 3000
MAP_KEY = f"Green: ground at {_HIGH_GROUND_METRES} m. Grey: no value."
_OUTLINE_STEP = 0.25


def shade(axes: Axes, grid: Grid, field: NDArray[Any], title: str, **colours: Any) -> Any:
    """Colour the cells of a regular grid, and return what a colour bar needs."""
    south, north = _edges(grid.lat)
    west, east = _edges(grid.lon)
    image = axes.pcolorfast((west, east), (south, north), field, **colours)
    draw_map(axes, (south, north), (west, east), title)
    return image


def draw_map(axes: Axes, latitudes: tuple[float, float], longitudes: tuple[float, float], title: str) -> None:
    """Frame a box, and draw its coasts and high ground."""
    coasts, high_ground = _outlines(*latitudes, *longitudes)
    axes.add_collection(LineCollection(coasts, colors="0.15", linewidths=0.5, zorder=2), autolim=False)
    axes.add_collection(LineCollection(high_ground, colors="#1b7837", linewidths=1, zorder=2), autolim=False)
    axes.set(xlim=longitudes, ylim=latitudes, facecolor="0.8")
    axes.set_aspect(1 / np.cos(np.radians(np.mean(latitudes))))
    # A fixed height saves measuring every label again to place the title.
    axes.set_title(title, fontsize=10, y=1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda lon, _: f"{-lon % 360:g}°W" if lon % 360 > 180 else f"{lon:g}°E")
    axes.yaxis.set_major_formatter(lambda lat, _: f"{abs(lat):g}°{'S' if lat < 0 else 'N'}")


def nearest_cell(dataset: xr.Dataset, point: tuple[float, float]) -> xr.Dataset:
    lat, lon = dataset["lat"].values, dataset["lon"].values
    south, north = _edges(lat)
    west, east = _edges(lon)
    if not (south <= point[0] <= north and west <= point[1] <= east):
        box = f"{lat[0]:g} to {lat[-1]:g} N, {lon[0]:g} to {lon[-1]:g} E"
        raise UsageError(f"{point[0]:g} N {point[1]:g} E is outside the grid; choose a point within {box}")
    return dataset.sel(lat=point[0], lon=point[1], method="nearest")


def _edges(nodes: NDArray[Any]) -> tuple[float, float]:
    step = nodes[1] - nodes[0] if len(nodes) > 1 else _OUTLINE_STEP
    return float(nodes[0] - step / 2), float(nodes[-1] + step / 2)


@lru_cache(8)
def _outlines(south: float, north: float, west: float, east: float) -> tuple[Any, Any]:
    from scipy.ndimage import gaussian_filter

    lat = np.arange(south, north + _OUTLINE_STEP, _OUTLINE_STEP)
    lon = np.arange(west, east + _OUTLINE_STEP, _OUTLINE_STEP)
    ground = terrain(lat, lon)
    smooth = gaussian_filter(ground["elevation"].values, 1)
    coasts = contour_generator(lon, lat, ground["land_fraction"].values).lines(0.5)
    return coasts, contour_generator(lon, lat, smooth).lines(_HIGH_GROUND_METRES)
