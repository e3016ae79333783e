"""The latitude-longitude grids and pressure levels of the products."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from opsd.errors import UsageError

# ERA5's levels from the ground up, in hPa.
PRESSURE_LEVELS = np.concatenate(
    [np.arange(1000.0, 749, -25), np.arange(700.0, 249, -50), np.arange(225.0, 99, -25)]
)
PRESSURE_LEVELS.flags.writeable = False


@dataclass(frozen=True)
class Grid:
    """Ascending axes in degrees. The name says which nodes they are, so grids compare and hash by it."""

    name: str
    lat: NDArray[np.float64] = field(compare=False, repr=False)
    lon: NDArray[np.float64] = field(compare=False, repr=False)

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """The grid of a scene or product."""
        return cls(dataset.attrs.get("grid", ""), dataset["lat"].values, dataset["lon"].values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.lat.size, self.lon.size

    @property
    def coords(self) -> dict[str, tuple[str, NDArray[np.float64], dict[str, str]]]:
        """The axes with their CF attributes, as xarray takes them."""
        lat = {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north", "axis": "Y"}
        lon = {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east", "axis": "X"}
        return {"lat": ("lat", self.lat, lat), "lon": ("lon", self.lon, lon)}


def cell_edges(nodes: NDArray[Any]) -> tuple[float, float]:
    """Where the cells of a regular axis begin and end."""
    step = nodes[1] - nodes[0] if len(nodes) > 1 else 0.25
    return float(nodes[0] - step / 2), float(nodes[-1] + step / 2)


def nearest_node(lat: NDArray[Any], lon: NDArray[Any], point: tuple[float, float]) -> tuple[int, int]:
    """The row and column of the cell that holds a point which a user has named."""
    (south, north), (west, east) = cell_edges(lat), cell_edges(lon)
    if not (south <= point[0] <= north and west <= point[1] <= east):
        box = f"{lat[0]:g} to {lat[-1]:g} N, {lon[0]:g} to {lon[-1]:g} E"
        raise UsageError(f"{point[0]:g} N {point[1]:g} E is outside the grid; choose a point within {box}")
    return int(np.abs(lat - point[0]).argmin()), int(np.abs(lon - point[1]).argmin())


def regular_grid(
    south: float, north: float, west: float, east: float, lat_step: float, lon_step: float
) -> Grid:
    """The nodes from one bound to the other, both included."""
    lat = south + lat_step * np.arange(round((north - south) / lat_step) + 1, dtype=np.float64)
    lon = west + lon_step * np.arange(round((east - west) / lon_step) + 1, dtype=np.float64)
    lat.flags.writeable = lon.flags.writeable = False
    return Grid(f"{south:g}-{north:g}N {west:g}-{east:g}E by {lat_step:g}x{lon_step:g}", lat, lon)


@cache
def profile_grid(south: float = 15, north: float = 60, west: float = 95, east: float = 160) -> Grid:
    """ERA5's nodes within a box."""
    return regular_grid(south, north, west, east, 0.25, 0.25)


# MERRA-2's nodes over the Tibetan Plateau.
TROPOPAUSE_GRID = regular_grid(26, 40, 70, 103.75, 0.5, 0.625)
