"""The packed form of a forest: how it is built, saved, mapped and checked.

A row's values are first turned into *ranks*: the number of a column's thresholds that lie below the value.
A *column* is a feature together with one rule for missing values, which then simply rank lowest or highest.
Column 0 has no thresholds, so every row ranks 0 in it.

A node is one word of three fields, from the top: `child | margin | column`. Adding a row's rank to the margin
carries into `child` exactly when the row goes right, and the right child is stored after the left. A leaf is
its own child and tests column 0, so a row that reaches it stays; its margin is the leaf's number.
"""

import zlib
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

from opsd.science.forest.kernels import MISSING_AS_ZERO, nodes_are_sound
from opsd.science.forest.lightgbm_text import BadForestError, Trees
from opsd.storage.atomic import replacing

FORMAT_VERSION = 1
_RULES = 8  # a rule is LightGBM's decision type without its lowest bit, the categorical one


class Packed(NamedTuple):
    """One-dimensional arrays, widest items first so that each is aligned in the file."""

    leaf_values: np.ndarray
    leaf_starts: np.ndarray  # of each tree, then the end; tree t's nodes start at 2 * leaf_starts[t] - t
    thresholds: np.ndarray  # ascending within a column
    threshold_starts: np.ndarray  # of each column, then the end
    features: np.ndarray  # of each column
    rules: np.ndarray
    shifts: np.ndarray  # the lowest bits of `margin` and of `child`
    divisor: np.ndarray  # of the trees' sum
    nodes: np.ndarray
    feature_names: np.ndarray
    objective: np.ndarray


def pack(trees: Trees) -> Packed:
    # Without a rule for missing values the default side is never used, and must not cost a second column.
    rules = np.where(trees.decisions >> 2, trees.decisions >> 1, MISSING_AS_ZERO)
    keys, columns = np.unique(trees.features * _RULES + rules, return_inverse=True)
    tables, ranks = [np.empty(0)], np.empty(len(columns), np.int64)
    by_column = np.argsort(columns)
    for first, end in pairwise([0, *np.cumsum(np.bincount(columns))]):
        splits = by_column[first:end]
        table, ranks[splits] = np.unique(trees.thresholds[splits], return_inverse=True)
        tables.append(table)

    most_leaves = int(trees.leaf_counts.max())
    margin_shift = len(keys).bit_length()
    margin_bits = max(most_leaves - 1, *map(len, tables)).bit_length()
    child_shift = margin_shift + margin_bits
    word = np.uint32 if child_shift + (2 * most_leaves - 2).bit_length() <= 32 else np.uint64
    tests = ((1 << margin_bits) - 1 - ranks) << margin_shift | (columns + 1)
    packed = Packed(
        leaf_values=trees.leaf_values,
        leaf_starts=np.cumsum([0, *trees.leaf_counts]),
        thresholds=np.concatenate(tables),
        threshold_starts=np.cumsum([0, *map(len, tables)]),
        features=np.append(0, keys // _RULES),
        rules=np.append(MISSING_AS_ZERO, keys % _RULES),
        shifts=np.array([margin_shift, child_shift]),
        divisor=np.array([len(trees.leaf_counts) if trees.averaged else 1]),
        nodes=_lay_out(trees, tests, margin_shift, child_shift).astype(word),
        feature_names=np.array(trees.feature_names),
        objective=np.array([trees.objective]),
    )
    if not _is_sound(packed):
        raise BadForestError("the LightGBM model text is damaged (its trees are not sound); save it again")
    for array in packed:
        array.setflags(write=False)  # like a mapped file's, so that the kernels are compiled only once
    return packed


def _lay_out(trees: Trees, tests: np.ndarray, margin_shift: int, child_shift: int) -> np.ndarray:
    """Put each tree's root first, then the children of its splits in pairs, the busiest split's first."""
    nodes = []
    ends = np.cumsum(trees.leaf_counts - 1).tolist()
    for first, end in pairwise([0, *ends]):
        count = end - first
        order = _busiest_first(trees.children[first:end], trees.visits[first:end])
        slots = np.append(0 if count else ~0, trees.children[first + order])
        if not np.array_equal(np.sort(slots), np.arange(~count, count)):
            raise BadForestError("the LightGBM model text is damaged (a child is lost); save it again")
        words = np.arange(len(slots)) << child_shift | ~slots << margin_shift
        splits = slots[slots >= 0]
        words[slots >= 0] = (2 * np.argsort(order)[splits] + 1) << child_shift | tests[first + splits]
        nodes.append(words)
    return np.concatenate(nodes)


def _busiest_first(children: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """An order of splits in which a parent comes before its children, as it does in LightGBM's own."""
    child_visits = visits[np.clip(children, 0, len(visits) - 1)]
    # Some of LightGBM's learners only estimate the counts, so that a child can seem busier than its parent.
    if np.any((children > 0) & (child_visits > visits[:, None])):
        return np.arange(len(visits))
    return np.argsort(-visits, kind="stable")


def _is_sound(packed: Packed) -> bool:
    """Whether the kernels, which check no index, stay within the arrays and reach a leaf for every row."""
    *tables, nodes, names, objective = packed
    kinds = [np.float64, np.int64, np.float64, *[np.int64] * 5]
    if not (
        all(array.ndim == 1 and array.flags.aligned for array in packed)
        and [table.dtype for table in tables] == kinds
        and nodes.dtype in (np.uint32, np.uint64)
        and names.dtype.kind == objective.dtype.kind == "U"
        and (len(packed.shifts), len(packed.divisor), len(objective)) == (2, 1, 1)
        and _divides(packed.leaf_starts, len(packed.leaf_values), least=1)
        and _divides(packed.threshold_starts, len(packed.thresholds), least=0)
    ):
        return False
    margin_shift, child_shift = packed.shifts.tolist()
    columns = len(packed.threshold_starts) - 1
    return bool(
        0 <= margin_shift <= child_shift < 8 * nodes.itemsize
        and len(packed.features) == len(packed.rules) == columns
        and packed.threshold_starts[1] == 0
        and int(np.diff(packed.threshold_starts).max()) < 1 << (child_shift - margin_shift)
        and np.all((packed.features >= 0) & (packed.features < len(names)))
        and not np.isnan(packed.thresholds).any()
        and packed.divisor[0] > 0
        and len(nodes) == 2 * len(packed.leaf_values) - (len(packed.leaf_starts) - 1)
        and nodes_are_sound(nodes, packed.leaf_starts, packed.shifts, columns)
    )


def _divides(starts: np.ndarray, length: int, least: int) -> bool:
    """Whether `starts` cut that length into parts of at least `least`."""
    within = len(starts) > 1 and starts[0] == starts.min() == 0 and starts[-1] == starts.max() == length
    return bool(within and np.diff(starts).min() >= least)


def save_packed(packed: Packed, path: Path) -> None:
    """Write one NumPy record. A process that has the old file mapped keeps it, since it is replaced."""
    arrays = {"version": np.int64(FORMAT_VERSION), "checksum": np.int64(_checksum(packed))} | packed._asdict()
    record = np.array(tuple(arrays.values()), [(name, a.dtype, a.shape) for name, a in arrays.items()])
    with replacing(path) as partial, partial.open("wb") as stream:
        np.save(stream, record)


def load_packed(path: Path) -> Packed:
    damaged = BadForestError(f"{path} is damaged or is not a packed forest; pack the model again")
    try:
        record = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        if (version := int(record["version"])) != FORMAT_VERSION:
            raise BadForestError(f"{path} has forest format {version}, not {FORMAT_VERSION}; pack it again")
        packed = Packed(*(record[name] for name in Packed._fields))
        whole = int(record["checksum"]) == _checksum(packed)
    except OSError as error:
        raise BadForestError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError, TokenError):
        raise damaged from None
    if not (whole and _is_sound(packed)):
        raise damaged
    return packed


def _checksum(packed: Packed) -> int:
    checksum = 0
    for array in packed:
        checksum = zlib.crc32(array.data, zlib.crc32(f"{array.dtype.str}{array.shape}".encode(), checksum))
    return checksum
