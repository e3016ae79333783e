"""The map that products, scenes and reports are drawn on. It fits any box, and needs no download."""

from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from opsd.science.grids import Grid, cell_edges, nearest_node
from opsd.science.terrain import terrain

_HIGH_GROUND_METRES = 3000
MAP_KEY = f"Green: ground at {_HIGH_GROUND_METRES} m. Hatched: no value."
# A white edge keeps dark lines and labels legible on any shading.
HALO: list[Any] = [withStroke(linewidth=1.8, foreground="white")]
_OUTLINE_STEP = 0.25


def shade(axes: Axes, grid: Grid, field: NDArray[Any], title: str, **colours: Any) -> Any:
    """Colour the cells of a regular grid, and return what a colour bar needs."""
    south, north = cell_edges(grid.lat)
    west, east = cell_edges(grid.lon)
    image = axes.pcolorfast((west, east), (south, north), field, **colours)
    draw_map(axes, (south, north), (west, east), title)
    return image


def draw_map(axes: Axes, latitudes: tuple[float, float], longitudes: tuple[float, float], title: str) -> None:
    """Frame a box, and draw its coasts and high ground."""
    coasts, high_ground = _outlines(*latitudes, *longitudes)
    for lines, colour in ((coasts, "black"), (high_ground, "#1b7837")):
        outline = LineCollection(lines, colors=colour, linewidths=0.8, zorder=2, path_effects=HALO)
        axes.add_collection(outline, autolim=False)
    axes.set(xlim=longitudes, ylim=latitudes)
    # It shows where there is no value. Any plain colour would be in some scale.
    axes.patch.set(facecolor="0.9", edgecolor="0.6", hatch="////")
    axes.set_aspect(1 / np.cos(np.radians(np.mean(latitudes))))
    # A fixed height saves measuring every label again to place the title.
    axes.set_title(title, fontsize=10, y=1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda lon, _: f"{-lon % 360:g}°W" if lon % 360 > 180 else f"{lon:g}°E")
    axes.yaxis.set_major_formatter(lambda lat, _: f"{abs(lat):g}°{'S' if lat < 0 else 'N'}")


def nearest_cell(dataset: xr.Dataset, point: tuple[float, float]) -> xr.Dataset:
    row, column = nearest_node(dataset["lat"].values, dataset["lon"].values, point)
    return dataset.isel(lat=row, lon=column)


@lru_cache(8)
def _outlines(south: float, north: float, west: float, east: float) -> tuple[Any, Any]:
    from scipy.ndimage import gaussian_filter

    lat = np.arange(south, north + _OUTLINE_STEP, _OUTLINE_STEP)
    lon = np.arange(west, east + _OUTLINE_STEP, _OUTLINE_STEP)
    ground = terrain(lat, lon)
    smooth = gaussian_filter(ground["elevation"].values, 1)
    coasts = contour_generator(lon, lat, ground["land_fraction"].values).lines(0.5)
    return coasts, contour_generator(lon, lat, smooth).lines(_HIGH_GROUND_METRES)
