"""What the order of a file's rows says about its logger's clock."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest.rows import Mark, Rows
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.stored.overlap import Mask, clashes, same_measurements, usual_step

_DAY = 86400
# No logger's rows jump by this much, unless its clock is wrong on one side.
FAR_SECONDS = 366 * _DAY
DECADE_SECONDS = 10 * FAR_SECONDS
_LATEST_EPOCH = np.datetime64("2001-01-02")
# A file whose stamps fall this often, or 20 times and at every fifth row, is not in order of writing.
_MOST_RUNS = 200
Positions = NDArray[np.intp]


def split_runs(rows: Rows, ahead: Mask, settings: StationSettings) -> tuple[list[Rows], list[Rows]]:
    """A table's accepted rows as runs of rising stamps, no stamp twice; and its other rows, marked.

    `ahead` are the rows that were dated in the future when they were read. Any row may take their place.
    """
    steps = np.diff(rows.stamps)
    if (steps < 0).sum() > max((steps > 0).sum(), 1):
        rows, ahead, steps = rows[::-1], ahead[::-1], -steps[::-1]
    marks = np.zeros(len(rows), np.int8)
    bounds = [0, *(np.flatnonzero(steps <= 0) + 1), len(rows)]
    if len(bounds) > np.clip(len(rows) / 5, 20, _MOST_RUNS):
        runs = [np.argsort(rows.stamps, kind="stable")]
    else:
        runs = [np.arange(first, end) for first, end in pairwise(bounds)]
        marks[: _rows_before_the_clock_was_set(rows.stamps[: bounds[1]], ahead)] = Mark.CLOCK_JUMPED
        for run in runs[1:]:
            _judge(rows, run, marks, ahead, settings)
    if len(bounds) > 2:
        accepted = np.flatnonzero(marks == Mark.ACCEPTED)[::-1]
        last_of_each_stamp = np.unique(rows.stamps[accepted], return_index=True)[1]
        marks[np.delete(accepted, last_of_each_stamp)] = Mark.REPEATED
    kept = (rows[run[marks[run] == Mark.ACCEPTED]] for run in runs)
    others = [rows[marks == mark].marked(mark) for mark in Mark if mark and (marks == mark).any()]
    return [run for run in kept if len(run)], others


def _rows_before_the_clock_was_set(stamps: NDArray[np.int64], ahead: Mask) -> int:
    jumps = np.flatnonzero(np.diff(stamps) > FAR_SECONDS) + 1
    return int(jumps[0]) if len(jumps) and not ahead[jumps[0]] and _is_unset(stamps[0]) else 0


def _is_unset(stamp: int) -> bool:
    """Whether a clock may just have started from nothing, on 1 January of 1970, 2000 or the like."""
    moment = np.datetime64(int(stamp), "s")
    return bool(moment - moment.astype("datetime64[Y]") < np.timedelta64(1, "D") and moment < _LATEST_EPOCH)


def _judge(
    rows: Rows, run: Positions, marks: NDArray[np.int8], ahead: Mask, settings: StationSettings
) -> None:
    """The stamps have just fallen. Mark the rows, before or in this run, whose clock was wrong."""
    earlier = np.flatnonzero((marks[: run[0]] == Mark.ACCEPTED) & ~ahead[: run[0]])
    if not len(earlier):
        return
    # By stamp, and the last row of each.
    old = rows[earlier[::-1][np.unique(rows.stamps[earlier[::-1]], return_index=True)[1]]]
    run = run[rows.stamps[run] <= old.stamps[-1]]
    if not len(run):
        return
    new = rows[run]
    clashing = clashes(old, new)
    is_far = old.stamps[0] - new.stamps[-1] > FAR_SECONDS
    jumped = _excursion(rows.stamps, earlier, new.stamps[0], usual_step(old.stamps))
    is_false_start = is_far and np.ptp(old.stamps) <= _DAY and old.stamps[0] - new.stamps[0] < DECADE_SECONDS
    if is_false_start:
        marks[earlier] = Mark.CLOCK_JUMPED
    elif is_far:
        marks[run] = Mark.CLOCK_RAN_BACK
    elif len(jumped) and (clashing.any() or rows.stamps[jumped[0]] - new.stamps[-1] > FAR_SECONDS):
        marks[jumped] = Mark.CLOCK_JUMPED
    elif clashing.any() and not same_measurements(old, new, settings):
        marks[run[clashing.argmax() :]] = Mark.CLOCK_RAN_BACK


def _excursion(stamps: NDArray[np.int64], earlier: Positions, resumed: int, step: float) -> Positions:
    """The last of the earlier rows, if they jumped ahead and the clock then resumed as if they had not."""
    below = np.flatnonzero(stamps[earlier] < resumed)
    if not len(below) or below[-1] + 1 == len(earlier):
        return earlier[:0]
    left, away = stamps[earlier[below[-1]]], earlier[below[-1] + 1 :]
    has_jumped = stamps[away[0]] - left > 1.5 * step
    # Had they had the right stamps, they would just fill the gap.
    fills_the_gap = abs((resumed - left) - len(away) * step) <= 2.5 * step
    return away if has_jumped and fills_the_gap else earlier[:0]
