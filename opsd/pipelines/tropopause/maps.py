"""The map that products, scenes and reports are drawn on."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from opsd.pipelines.tropopause.fields import GRID, Floats, fine_elevation, meridional_gradient

OUTLINE_METRES = 3000
OUTLINE_COLOUR = "#1b7837"
GRADIENT_LABEL = "northward gradient (hPa/km)"


def shade(axes: Axes, field: NDArray[Any], title: str, **colours: Any) -> Any:
    """Colour the cells, grey where missing, under the Plateau's outline."""
    mesh = axes.pcolormesh(GRID.lon, GRID.lat, field, **colours)
    axes.plot(*_outline().T, color=OUTLINE_COLOUR, linewidth=1.1)
    axes.set(facecolor="0.75", aspect=1 / np.cos(np.radians(GRID.lat.mean())))
    axes.set(xticks=range(70, 104, 10), yticks=range(28, 41, 4))
    # A fixed height saves measuring every label again to place the title.
    axes.set_title(title, fontsize=10, y=1)
    axes.xaxis.set_major_formatter("{x:g}°E")
    axes.yaxis.set_major_formatter("{x:g}°N")
    return mesh


def draw_tropopause(axes: Axes, pressure: Floats, title: str) -> Any:
    """Contours of pressure over its shaded gradient, on one scale for all hours."""
    mesh = shade(axes, meridional_gradient(pressure), title, cmap="RdBu_r", vmin=-0.6, vmax=0.6)
    contours = axes.contour(GRID.lon, GRID.lat, pressure, np.arange(50, 701, 25), colors="k", linewidths=0.6)
    axes.clabel(contours, fmt="%d", fontsize=7)
    return mesh


@cache
def _outline() -> NDArray[np.float64]:
    """The longest contour of smoothed terrain, as rows of longitude and latitude."""
    from contourpy import contour_generator
    from scipy.ndimage import gaussian_filter

    lat, lon, elevation = fine_elevation()
    smooth = gaussian_filter(elevation, 2)
    # Low ground all round closes the line where the Plateau meets the edge of the map.
    smooth[[0, -1]] = smooth[:, [0, -1]] = 0
    lines: Any = contour_generator(lon, lat, smooth).lines(OUTLINE_METRES)
    return max(lines, key=len)
