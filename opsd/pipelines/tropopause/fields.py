"""Fields on the product's grid: the meridional gradient, terrain, and filling gaps in the input."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from opsd.science.grids import TROPOPAUSE_GRID as GRID
from opsd.science.terrain import terrain

Floats = NDArray[np.float32]

TERRAIN = ("elevation", "northward_slope", "eastward_slope", "roughness")
_KM_PER_DEGREE = 6371 * np.pi / 180
_LAT_STEP, _LON_STEP = float(GRID.lat[1] - GRID.lat[0]), float(GRID.lon[1] - GRID.lon[0])
_PARTS = 5


def meridional_gradient(field: Floats) -> Floats:
    """Northward change per km of (..., lat, lon): centred, and one-sided at the edges."""
    gradient = np.gradient(field, _LAT_STEP * _KM_PER_DEGREE, axis=-2)
    # A centred difference steps over a gap, and would give it a value.
    return np.where(np.isnan(field), field, gradient).astype(np.float32, copy=False)


@cache
def fine_elevation() -> tuple[NDArray[np.float64], NDArray[np.float64], Floats]:
    """Latitudes, longitudes and elevation in m, with each cell of the grid cut into 5 by 5."""
    offsets = (np.arange(_PARTS) - _PARTS // 2) / _PARTS
    lat = np.add.outer(GRID.lat, offsets * _LAT_STEP).ravel()
    lon = np.add.outer(GRID.lon, offsets * _LON_STEP).ravel()
    return lat, lon, terrain(lat, lon)["elevation"].values


def terrain_fields() -> Floats:
    """The fields that TERRAIN names. Roughness is the standard deviation of elevation within a cell."""
    parts = fine_elevation()[2].reshape(GRID.lat.size, _PARTS, GRID.lon.size, _PARTS)
    elevation = parts.mean(axis=(1, 3))
    cell_width_km = _LON_STEP * _KM_PER_DEGREE * np.cos(np.radians(GRID.lat))[:, None]
    eastward = np.gradient(elevation, axis=1) / cell_width_km
    fields = [elevation, meridional_gradient(elevation), eastward, parts.std(axis=(1, 3))]
    return np.stack(fields, dtype=np.float32)


def missing_cells(brightness: Floats) -> NDArray[np.bool_]:
    """The cells of (channel, lat, lon) that lack any channel."""
    return np.logical_or.reduce(~np.isfinite(brightness))


def fill_gaps(brightness: Floats) -> tuple[Floats, NDArray[np.float64]]:
    """Give each missing cell its nearest whole one's values, as a convolution needs some.

    Also returns each cell's distance from a gap, in cells. At least one cell must be whole.
    """
    missing = missing_cells(brightness)
    if not missing.any():
        return brightness, np.full(missing.shape, np.inf)
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(missing, return_distances=False, return_indices=True)
    return brightness[:, rows, columns], distance_transform_edt(~missing)
