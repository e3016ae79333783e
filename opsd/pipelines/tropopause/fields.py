"""Fields on the product's grid: the view, the meridional gradient, terrain, and filling gaps in the input."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.tropopause.settings import LAT_STEP, LON_STEP, TropopauseSettings
from opsd.science.grids import Grid, regular_grid
from opsd.science.navigation import view_zenith
from opsd.science.terrain import terrain

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

# Beyond this many degrees a pixel is three times as long as at nadir, and high cloud is half a cell astray.
MAX_ZENITH = 70
# Wider than any tropopause that a reanalysis gives, in hPa.
PRESSURE_RANGE = 40, 700
TERRAIN = ("elevation", "northward_slope", "eastward_slope", "roughness")
_KM_PER_DEGREE = 6371 * np.pi / 180
_PARTS = 5


def grid_of(settings: TropopauseSettings) -> Grid:
    return regular_grid(*settings.nodes, LAT_STEP, LON_STEP)


@lru_cache(maxsize=8)
def zenith(grid: Grid, longitude: float) -> Floats:
    """The view's zenith angle at each node, from a satellite at `longitude`."""
    return view_zenith(grid.lat[:, None], grid.lon, longitude).astype(np.float32)


def in_view(grid: Grid, longitude: float) -> Mask:
    return zenith(grid, longitude) <= MAX_ZENITH


def meridional_gradient(field: Floats) -> Floats:
    """Northward change per km of (..., lat, lon): centred, and one-sided at the edges."""
    gradient = np.gradient(field, LAT_STEP * _KM_PER_DEGREE, axis=-2)
    # A centred difference steps over a gap, and would give it a value.
    return np.where(np.isnan(field), field, gradient).astype(np.float32, copy=False)


@lru_cache(maxsize=8)
def terrain_fields(grid: Grid) -> Floats:
    """The fields that TERRAIN names. Roughness is the standard deviation of elevation within a cell."""
    offsets = (np.arange(_PARTS) - _PARTS // 2) / _PARTS
    lat = np.add.outer(grid.lat, offsets * LAT_STEP).ravel()
    lon = np.add.outer(grid.lon, offsets * LON_STEP).ravel()
    parts = terrain(lat, lon)["elevation"].values.reshape(grid.lat.size, _PARTS, grid.lon.size, _PARTS)
    # A cell on the terrain's edge has parts beyond it.
    elevation, roughness = np.nanmean(parts, axis=(1, 3)), np.nanstd(parts, axis=(1, 3))
    cell_width_km = LON_STEP * _KM_PER_DEGREE * np.cos(np.radians(grid.lat))[:, None]
    eastward = np.gradient(elevation, axis=1) / cell_width_km
    return np.stack([elevation, meridional_gradient(elevation), eastward, roughness], dtype=np.float32)


def missing_cells(brightness: Floats) -> Mask:
    """The cells of (channel, lat, lon) that lack any channel."""
    return np.logical_or.reduce(~np.isfinite(brightness))


def fill_gaps(brightness: Floats) -> Floats:
    """Give each missing cell its nearest whole one's values, as a convolution needs some."""
    missing = missing_cells(brightness)
    if not missing.any():
        return brightness
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(missing, return_distances=False, return_indices=True)
    return brightness[:, rows, columns]


def near(cells: Mask, reach: float) -> Mask:
    """The cells that are at most `reach` cells from one of these."""
    if not cells.any():
        return cells
    from scipy.ndimage import distance_transform_edt

    return distance_transform_edt(~cells) <= reach
