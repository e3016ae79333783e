"""Compiled loops over a packed forest, whose layout `packing` describes."""

from typing import Any, TypeAlias

import numpy as np
from numba import njit, uint8, uint64

# A uint64. Indexing with one spares numba the test for a negative index.
Unsigned: TypeAlias = Any

# Bits of a column's rule for missing values.
MISSING_AS_ZERO = 0
MISSING_GOES_LEFT = 1
ZERO_IS_MISSING = 2
NAN_IS_MISSING = 4

# LightGBM reads anything smaller as exactly zero.
_ZERO = float(np.float32(1e-35))
# The children of this many splits, and the root, can be numbered in a byte.
_MOST_SWEPT_SPLITS = 127
# With fewer rows than this, walking each to its leaf beats keeping lists of them.
_FEW_ROWS = 8


@njit(cache=True, nogil=True)
def rank_values(
    values: np.ndarray,
    features: np.ndarray,
    rules: np.ndarray,
    thresholds: np.ndarray,
    threshold_starts: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Fill `ranks` (column, row) from `values` (feature, row)."""
    for column in range(len(features)):
        rule, feature = rules[column], uint64(features[column])
        first, end = uint64(threshold_starts[column]), uint64(threshold_starts[column + 1])
        missing_rank = uint64(0) if rule & MISSING_GOES_LEFT else end - first
        for row in range(values.shape[1]):
            value = values[feature, row]
            is_zero = not abs(value) > _ZERO  # NaN too
            if (
                first == end
                or (rule & ZERO_IS_MISSING and is_zero)
                or (rule & NAN_IS_MISSING and value != value)
            ):
                ranks[column, row] = missing_rank
            else:
                ranks[column, row] = _count_below(thresholds, first, end, 0.0 if is_zero else value)


@njit(cache=True, inline="always")
def _count_below(thresholds: np.ndarray, first: Unsigned, end: Unsigned, value: float) -> Unsigned:
    """A binary search with no branch on the value, which could not be predicted."""
    low, span = first, end - first
    while span > 1:
        half = span >> uint64(1)
        low += half * uint64(thresholds[low + half] < value)
        span -= half
    return low - first + uint64(thresholds[low] < value)


@njit(cache=True, nogil=True)
def add_leaves(
    nodes: np.ndarray,
    leaf_values: np.ndarray,
    leaf_starts: np.ndarray,
    shifts: np.ndarray,
    ranks: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each tree's leaf value to each row's sum, in LightGBM's order so that rounding is the same.

    `ranks` is (column, row), flattened. The busiest splits sweep all rows at once. Below them the unfinished
    rows take two steps at a time; they do not depend on each other, so the processor overlaps them.
    """
    rows = uint64(len(sums))
    margin_shift, child_shift = uint64(shifts[0] & 63), uint64(shifts[1] & 63)
    column_mask = (uint64(1) << margin_shift) - uint64(1)
    margin_mask = (uint64(1) << (child_shift - margin_shift)) - uint64(1)
    slots = np.empty(len(sums), np.uint8)
    reached = np.empty(len(sums), nodes.dtype)
    walking, still_walking = np.empty(len(sums), np.uint32), np.empty(len(sums), np.uint32)

    def step(root: Unsigned, node: Unsigned, row: Unsigned) -> Unsigned:
        rank = uint64(ranks[(node & column_mask) * rows + row])
        return uint64(nodes[root + ((node + (rank << margin_shift)) >> child_shift)])

    for tree in range(len(leaf_starts) - 1):
        root, first_leaf = uint64(2 * leaf_starts[tree] - tree), uint64(leaf_starts[tree])
        if rows < _FEW_ROWS:
            for row in range(rows):
                node = uint64(nodes[root])
                while node & column_mask:
                    node = step(root, node, row)
                reached[row] = node
        else:
            splits = min(leaf_starts[tree + 1] - leaf_starts[tree] - 1, len(sums) // 8, _MOST_SWEPT_SPLITS)
            _sweep(nodes, root, splits, shifts, ranks, slots)
            count = uint64(0)
            for row in range(rows):
                reached[row] = node = uint64(nodes[root + slots[row]])
                walking[count] = row
                count += uint64(node & column_mask != 0)
            while count:
                for index in range(count):
                    row = uint64(walking[index])
                    reached[row] = step(root, step(root, uint64(reached[row]), row), row)
                count = _keep_unfinished(walking, count, reached, column_mask, still_walking)
                walking, still_walking = still_walking, walking
        for row in range(rows):
            sums[row] += leaf_values[first_leaf + (uint64(reached[row]) >> margin_shift & margin_mask)]


@njit(cache=True, inline="always")
def _keep_unfinished(
    rows: np.ndarray, count: Unsigned, reached: np.ndarray, column_mask: Unsigned, kept: np.ndarray
) -> Unsigned:
    end = uint64(0)
    for index in range(count):
        kept[end] = row = rows[index]
        end += uint64(reached[row] & column_mask != 0)
    return end


@njit(cache=True, nogil=True)
def _sweep(
    nodes: np.ndarray, root: Unsigned, splits: int, shifts: np.ndarray, ranks: np.ndarray, slots: np.ndarray
) -> None:
    """Take every row through a tree's first `splits` splits. The inner loop becomes vector code."""
    margin_shift, child_shift = shifts[0], shifts[1]
    rows = uint64(len(slots))
    slots[:] = 0
    for slot in range(2 * splits + 1):
        node = np.int64(nodes[root + uint64(slot)])
        child, column = node >> child_shift, node & ((1 << margin_shift) - 1)
        if column and child < 2 * splits:
            highest_left = ranks.dtype.type((~node & ((1 << child_shift) - 1)) >> margin_shift)
            here, left, right, first = uint8(slot), uint8(child), uint8(child + 1), uint64(column) * rows
            for row in range(rows):
                onward = right if ranks[first + row] > highest_left else left
                # Children follow their parents, so the maximum is the choice; a masked store would be slower.
                slots[row] = max(slots[row], onward if slots[row] == here else uint8(0))


@njit(cache=True, nogil=True)
def nodes_are_sound(nodes: np.ndarray, leaf_starts: np.ndarray, shifts: np.ndarray, columns: int) -> bool:
    """Whether each split leads onward within its tree, and each leaf to itself and to a value."""
    margin_shift, child_shift = shifts
    for tree in range(len(leaf_starts) - 1):
        leaves = leaf_starts[tree + 1] - leaf_starts[tree]
        first, count = 2 * leaf_starts[tree] - tree, 2 * leaves - 1
        if (count - 1) >> (8 * nodes.itemsize - child_shift - 1) > 1:
            return False
        for index in range(count):
            node = np.int64(nodes[first + index])
            child, column = node >> child_shift, node & ((1 << margin_shift) - 1)
            margin = (node - (child << child_shift)) >> margin_shift
            is_leaf = (column == 0) & (child == index) & (margin < leaves)
            is_split = (column > 0) & (column < columns) & (child > index) & (child < count - 1)
            if not is_leaf | is_split:
                return False
    return True
