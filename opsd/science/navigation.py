"""Where an image's pixels lie on the Earth."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyproj
from numpy.typing import ArrayLike, NDArray

Window = tuple[slice, slice]
EQUATORIAL_RADIUS = 6378137.0
POLAR_RADIUS = 6356752.3
# Of a geostationary satellite above the equator, in metres.
ALTITUDE = 42164000 - EQUATORIAL_RADIUS


@dataclass(frozen=True)
class View:
    """An image on a map projection. Whole rows and columns are pixel centres, from 0 at the north-west."""

    # PROJ's parameters, as pairs so that a view can be a cache's key.
    projection: tuple[tuple[str, Any], ...]
    shape: tuple[int, int]
    # The first pixel's centre and a pixel's size, in the projection's metres.
    north: float
    west: float
    height: float
    width: float

    def to_pixels(self, lat: ArrayLike, lon: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        """Fractional rows and columns; not finite for a place that cannot be seen."""
        x, y = _projector(self.projection)(lon, lat)
        return (self.north - np.asarray(y)) / self.height, (np.asarray(x) - self.west) / self.width

    def to_degrees(self, rows: ArrayLike, columns: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        """Latitudes, and longitudes from 0 to 360; NaN in space."""
        x, y = self.west + np.asarray(columns) * self.width, self.north - np.asarray(rows) * self.height
        x, y = np.broadcast_arrays(x, y)
        lon, lat = _projector(self.projection)(x, y, inverse=True)
        seen = np.isfinite(lat)
        return np.where(seen, lat, np.nan), np.where(seen, lon, np.nan) % 360

    def crop(self, window: Window) -> Self:
        rows, columns = window
        return replace(
            self,
            shape=(rows.stop - rows.start, columns.stop - columns.start),
            north=self.north - rows.start * self.height,
            west=self.west + columns.start * self.width,
        )


def satellite_view(
    longitude: float, shape: tuple[int, int], nadir: tuple[float, float], factors: tuple[float, float]
) -> View:
    """The CGMS normalised geostationary projection.

    `nadir` is the row and column of the sub-satellite point, and `factors` are LFAC and CFAC.
    """
    height, width = (math.radians(2**16 / abs(factor)) * ALTITUDE for factor in factors)
    projection = {"proj": "geos", "sweep": "y", "lon_0": longitude, "h": ALTITUDE}
    projection |= {"a": EQUATORIAL_RADIUS, "b": POLAR_RADIUS}
    return View(tuple(projection.items()), shape, nadir[0] * height, -nadir[1] * width, height, width)


def view_zenith(lat: ArrayLike, lon: ArrayLike, longitude: float) -> NDArray[np.float64]:
    """Degrees from the vertical to a geostationary satellite at `longitude`; over 90 where it has set.

    The Earth is taken as a sphere, which errs by under 0.05 degrees.
    """
    cosine = np.cos(np.radians(lat)) * np.cos(np.radians(np.subtract(lon, longitude)))
    nearness = EQUATORIAL_RADIUS / (EQUATORIAL_RADIUS + ALTITUDE)
    return np.degrees(np.arctan2(np.sqrt(1 - cosine**2), cosine - nearness))


def lambert_view(
    parallels: tuple[float, float],
    origin: tuple[float, float],
    shape: tuple[int, int],
    corner: tuple[float, float],
    pixel_size: float,
) -> View:
    """Lambert conformal conic on WGS84. `corner` is the first pixel's metres north and east of `origin`."""
    projection = {"proj": "lcc", "lat_1": parallels[0], "lat_2": parallels[1], "ellps": "WGS84"}
    projection |= {"lat_0": origin[0], "lon_0": origin[1]}
    return View(tuple(projection.items()), shape, *corner, pixel_size, pixel_size)


@lru_cache(maxsize=16)
def _projector(projection: tuple[tuple[str, Any], ...]) -> pyproj.Proj:
    return pyproj.Proj(**dict(projection))
