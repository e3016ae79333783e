"""What the granule writers take, and how it is sampled at an image's pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsd.science.navigation import View
from opsd.science.regridding import Plan, plan_points


@dataclass(frozen=True)
class Gridded:
    """Values (..., lat, lon) on ascending, regular axes. Beyond the edges, the edge values repeat."""

    lat: NDArray[Any]
    lon: NDArray[Any]
    values: NDArray[Any]


# A function of 2-D latitudes and longitudes, a regular grid, or the pixels themselves. NaN is invalid.
Field = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]] | Gridded | NDArray[Any]


def sample(field: Field, view: View) -> NDArray[Any]:
    """The field at each pixel of the view, as (..., row, column); NaN in space."""
    if isinstance(field, np.ndarray):
        return np.broadcast_to(field, (*field.shape[:-2], *view.shape))
    if isinstance(field, Gridded):
        axes = [(float(axis[0]), float(axis[-1]), len(axis)) for axis in (field.lat, field.lon)]
        plan, pixels = _plan(view, *axes)
        planes = np.asarray(field.values, np.float32).reshape(-1, len(field.lat) * len(field.lon))
        blended = np.stack([plan.blend(plane.take(pixels)) for plane in planes])
        return plan.spread(blended.reshape(*field.values.shape[:-2], -1))
    lat, lon = places(view)
    return np.where(np.isnan(lat), np.nan, field(np.nan_to_num(lat), np.nan_to_num(lon)))


@lru_cache(maxsize=4)
def places(view: View) -> tuple[NDArray[Any], NDArray[Any]]:
    return view.to_degrees(*np.indices(view.shape, sparse=True))


@lru_cache(maxsize=4)
def _plan(view: View, *axes: tuple[float, float, int]) -> tuple[Plan, NDArray[np.intp]]:
    rows, columns = (
        np.clip((degrees - first) / (last - first), 0, 1) * (size - 1)
        for degrees, (first, last, size) in zip(places(view), axes, strict=True)
    )
    plan = plan_points(rows, columns, (axes[0][2], axes[1][2]))
    return plan, plan.rows * axes[1][2] + plan.columns


def to_counts(kelvin: NDArray[Any], table: NDArray[Any], invalid: int) -> NDArray[np.uint16]:
    """The counts whose entries in a calibration table are nearest to the temperatures."""
    steps = np.clip((kelvin - np.float32(150)) * np.float32(500), 0, 2**17 - 2) + np.float32(0.5)
    counts = _inverse(np.asarray(table, np.float32).tobytes(), invalid)
    return counts.take(np.where(np.isnan(steps), 2**17 - 1, steps).astype(np.intp))


@lru_cache(maxsize=32)
def _inverse(table: bytes, invalid: int) -> NDArray[np.uint16]:
    """Counts from 150 K up in steps of 0.002 K, then the invalid word."""
    kelvin = np.frombuffer(table, np.float32)
    counts = np.flatnonzero(np.isfinite(kelvin))
    counts = counts[np.argsort(kelvin[counts], kind="stable")]
    nearest = np.searchsorted(
        (kelvin[counts[1:]] + kelvin[counts[:-1]]) / 2, 150 + np.arange(2**17 - 1) / 500
    )
    return np.append(counts[nearest], invalid).astype(np.uint16)
