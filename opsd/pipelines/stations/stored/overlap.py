"""Rows that fall on times which other rows have measured: are they a correction, or another time's weather?

`old` and `new` have the same columns, and rising stamps.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from opsd.learning.scores import scores
from opsd.pipelines.stations.ingest.columns import choose_columns
from opsd.pipelines.stations.ingest.rows import Rows, digests_of
from opsd.pipelines.stations.settings import StationSettings

Mask = NDArray[np.bool_]
# A column that is equal in this share of at least this many rows is so by no accident.
_EQUAL_SHARE, _LEAST_ROWS = 0.9, 6
_LEAST_CORRELATION = 0.999


def usual_step(stamps: NDArray[np.int64]) -> float:
    """Of rising stamps; 0 if there are fewer than two."""
    return float(np.median(np.diff(stamps))) if len(stamps) > 1 else 0


def between(stamps: NDArray[np.int64], posts: NDArray[np.int64], widest: float) -> Mask:
    """Which stamps are one of the rising `posts`, or lie between two that are at most `widest` apart."""
    after = np.searchsorted(posts, stamps)
    padded = np.r_[-np.inf, posts, np.inf]
    return (padded[after + 1] == stamps) | (padded[after + 1] - padded[after] <= widest)


def in_shared_columns(old: Rows, new: Rows) -> tuple[Rows, Rows]:
    """Rows of two layouts, cut to the columns that both name, so that they can be compared."""
    names = [[column.name for column in rows.layout.columns] for rows in (old, new)]
    _, i, j = np.intersect1d(names[0], names[1], return_indices=True)
    if not len(i):
        # Perhaps all have been renamed.
        i = j = np.arange(min(map(len, names)))
    layout = new.layout._replace(columns=tuple(new.layout.columns[k] for k in j))
    return replace(old, layout=layout, values=old.values[i]), replace(
        new, layout=layout, values=new.values[j]
    )


def clashes(old: Rows, new: Rows) -> Mask:
    """Which new rows contradict the old. One that only fills in what an old row lacked does not."""
    clashing = between(new.stamps, old.stamps, 1.5 * usual_step(old.stamps))
    _, i, j = np.intersect1d(old.stamps, new.stamps, assume_unique=True, return_indices=True)
    clashing[j] = (np.isfinite(old.values[:, i]) & (old.values[:, i] != new.values[:, j])).any(axis=0)
    return clashing


def blanked(old: Rows, new: Rows) -> Rows:
    """The old rows with a value that the new row of their stamp lacks."""
    _, i, j = np.intersect1d(old.stamps, new.stamps, assume_unique=True, return_indices=True)
    return old[i[(np.isfinite(old.values[:, i]) & np.isnan(new.values[:, j])).any(axis=0)]]


def same_measurements(old: Rows, new: Rows, settings: StationSettings) -> bool:
    """Whether the two agree more than the weather of two different times would."""
    columns = _weather_columns(old, settings)
    _, i, j = np.intersect1d(old.stamps, new.stamps, assume_unique=True, return_indices=True)
    before, after = old.values[columns][:, i], new.values[columns][:, j]
    # Two nights without sun, or two hours without rain, have nothing to do with each other.
    telling = np.isfinite(before) & np.isfinite(after) & ((before != 0) | (after != 0))
    compared, equal = telling.sum(axis=1), (telling & (before == after)).sum(axis=1)
    most_cells_agree = 0 < compared.sum() <= 2 * equal.sum()
    one_column_agrees = ((compared >= _LEAST_ROWS) & (equal >= _EQUAL_SHARE * compared)).any()
    return bool(
        most_cells_agree or one_column_agrees or _is_restamped(old.values[columns], new.values[columns])
    )


def is_recalibrated(old: Rows, new: Rows, settings: StationSettings) -> bool:
    """Whether a variable's new values are its old ones under another gain and offset."""
    _, i, j = np.intersect1d(old.stamps, new.stamps, assume_unique=True, return_indices=True)
    columns = _weather_columns(old, settings)
    score = scores(new.values[columns][:, j], old.values[columns][:, i], axis=1)
    return bool(((score.count >= _LEAST_ROWS) & (score.r >= _LEAST_CORRELATION)).any())


def _weather_columns(rows: Rows, settings: StationSettings) -> Mask:
    """The variables that differ from most rows to the next. The sun's height, say, follows a wrong clock."""
    measured = np.zeros(len(rows.values), bool)
    measured[[choice.index for choice in choose_columns(rows.layout, settings).values()]] = True
    earlier, later = rows.values[:, :-1], rows.values[:, 1:]
    known = np.isfinite(earlier) & np.isfinite(later)
    changing = 2 * (known & (earlier != later)).sum(axis=1) > known.sum(axis=1)
    return next(columns for columns in (measured & changing, measured, ~measured) if columns.any())


def _is_restamped(old: NDArray[np.float32], new: NDArray[np.float32]) -> bool:
    """Whether most of the shorter series occurs in the other, at any times."""

    def sequences(values: NDArray[np.float32]) -> NDArray[np.uint64]:
        rows = digests_of(list(np.nan_to_num(values).view(np.uint32)))
        return np.unique(digests_of([rows[:-2], rows[1:-1], rows[2:]]))

    ours, theirs = sequences(old), sequences(new)
    fewest = min(len(ours), len(theirs))
    return fewest >= _LEAST_ROWS and 2 * len(np.intersect1d(ours, theirs, assume_unique=True)) > fewest
