"""Linear interpolation from a file's latitudes and longitudes to a grid's."""

import numpy as np
from numpy.typing import NDArray

_SAME_NODE_DEGREES = 1e-3


def span(*indices: NDArray[np.intp]) -> slice:
    return slice(np.min(indices), np.max(indices) + 1)


def brackets(
    axis: NDArray[np.float64], nodes: NDArray[np.float64], max_step: float
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]:
    """Each node's neighbours on an axis in any order, and the second one's weight; NaN outside the axis."""
    axis = (axis - nodes[0] + 180) % 360 + nodes[0] - 180
    order = np.argsort(axis)
    before = order[np.maximum(np.searchsorted(axis[order], nodes + _SAME_NODE_DEGREES) - 1, 0)]
    after = order[np.minimum(np.searchsorted(axis[order], nodes - _SAME_NODE_DEGREES), axis.size - 1)]
    gap, offset = axis[after] - axis[before], nodes - axis[before]
    between = np.where((gap > 0) & (gap <= max_step), offset / np.maximum(gap, 1e-9), np.nan)
    return before, after, np.where(np.abs(offset) <= _SAME_NODE_DEGREES, 0, between).astype(np.float32)


def blend(
    values: NDArray[np.float32],
    axis: int,
    before: NDArray[np.intp],
    after: NDArray[np.intp],
    weight: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Interpolate (level, lat, lon) values, which hold only the span of the brackets, along one axis."""
    origin = span(before, after).start
    first = values.take(before - origin, axis)
    if not weight.any():
        return first
    return first + (values.take(after - origin, axis) - first) * (weight[:, None] if axis == 1 else weight)
