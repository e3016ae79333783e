"""The latitude-longitude grids and pressure levels of the products."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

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
