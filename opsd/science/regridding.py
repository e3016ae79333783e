"""Bilinear interpolation, planned once for a geometry so that a reader fetches only the pixels it needs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsd.science.grids import Grid
from opsd.science.navigation import View, Window


@dataclass(frozen=True, eq=False)
class Plan:
    """For each target inside an image, the four pixels around it and their weights."""

    # Shaped like the targets.
    inside: NDArray[np.bool_]
    # Each is (4, targets inside).
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    weights: NDArray[np.float32]

    @property
    def window(self) -> Window:
        """The smallest part of the image that holds every pixel."""
        rows, columns = (slice(int(axis.min()), int(axis.max()) + 1) for axis in (self.rows, self.columns))
        return rows, columns

    def blend(self, corners: NDArray[Any]) -> NDArray[np.float32]:
        """Values (..., 4, targets inside) to (..., targets inside). One NaN corner makes a NaN."""
        return np.einsum("...ij,ij->...j", corners.astype(np.float32, copy=False), self.weights)

    def spread(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Values (..., targets inside) to the targets' own shape, NaN outside the image."""
        if self.inside.all():
            return values.astype(np.float32, copy=False).reshape(*values.shape[:-1], *self.inside.shape)
        result = np.full((*values.shape[:-1], *self.inside.shape), np.nan, np.float32)
        result[..., self.inside] = values
        return result


def plan_points(rows: NDArray[Any], columns: NDArray[Any], shape: tuple[int, int]) -> Plan:
    """Plan for fractional positions in an image of at least 2 x 2 pixels."""
    inside = (rows >= 0) & (rows <= shape[0] - 1) & (columns >= 0) & (columns <= shape[1] - 1)
    top = np.minimum(rows[inside].astype(np.intp), shape[0] - 2)
    left = np.minimum(columns[inside].astype(np.intp), shape[1] - 2)
    down, right = rows[inside] - top, columns[inside] - left
    weights = [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right]
    return Plan(
        inside,
        np.stack([top, top, top + 1, top + 1]),
        np.stack([left, left + 1, left, left + 1]),
        np.array(weights, np.float32),
    )


@lru_cache(maxsize=8)
def plan_grid(view: View, grid: Grid) -> Plan:
    lon, lat = np.meshgrid(grid.lon, grid.lat)
    return plan_points(*view.to_pixels(lat, lon), view.shape)


def spline_to_levels(values: NDArray[Any], pressure: NDArray[Any], wanted: NDArray[Any]) -> NDArray[Any]:
    """Cubic splines in log pressure through (level, column) values on ascending `pressure`.

    Each unbroken run of valid levels has its own spline: nothing is extrapolated and no gap is bridged.
    """
    valid = np.pad(np.isfinite(values).T, ((0, 0), (1, 1)))
    # A column's changes between valid and missing alternate: the start of a run, then its end.
    column, change = np.nonzero(valid[:, 1:] != valid[:, :-1])
    column, runs = column[::2], change[::2] * valid.shape[1] + change[1::2]
    result = np.full((wanted.size, values.shape[1]), np.nan, np.float32)
    for run in np.unique(runs):
        levels = slice(*divmod(run, valid.shape[1]))
        if levels.stop - levels.start > 1:
            reached, weights = _spline_weights(tuple(pressure[levels]), tuple(wanted))
            columns = column[runs == run]
            result[np.ix_(reached, columns)] = weights @ values[levels].take(columns, axis=1)
    return result


@lru_cache(maxsize=256)
def _spline_weights(
    pressure: tuple[float, ...], wanted: tuple[float, ...]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    from scipy.interpolate import CubicSpline

    knots, targets = np.log(pressure), np.log(wanted)
    # The margin forgives levels that were stored in single precision.
    reached = np.flatnonzero((targets >= knots[0] - 1e-6) & (targets <= knots[-1] + 1e-6))
    return reached, CubicSpline(knots, np.eye(knots.size))(targets[reached])
