"""Precipitation from running totals, from noisy weighing gauges, and from reports that cover three hours."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from opsd.formats.tables.stamps import DAY
from opsd.pipelines.stations.ingest.clock import HOUR, WHOLE, Floats, Mask
from opsd.pipelines.stations.ingest.series import runs

# A weighing gauge wanders by less than this many mm. A larger fall is a reset or an emptied bucket.
_NOISE = 0.5
_FEWEST_RESETS = 5
# In mm: more than one row is likely to bring straight after a reset.
_LARGE = 5
# Noise must be made up within this time. What is lost for longer has evaporated.
_MEMORY = pd.Timedelta(hours=6)


def from_total(total: Floats, stamps: NDArray[np.int64], steps: Floats) -> Floats:
    """What each row added. Unknown where the total was emptied to other than 0, or rose over a gap."""
    known = np.flatnonzero(np.isfinite(total))
    known = known[np.unique(stamps[known], return_index=True)[1]]
    known = known[~_dropouts(total[known], stamps[known])]
    level = total[known]
    change = np.diff(level, prepend=np.nan)
    is_reset = (change < -_NOISE) | (change < 0) & (level == 0)
    restarts = scheduled_resets(level, stamps[known])
    added = _without_noise(np.where(is_reset | restarts | np.isnan(change), 0, change), stamps[known])
    added[restarts] = level[restarts]
    follows_gap = np.diff(stamps[known], prepend=0) * WHOLE > steps[known]
    added[
        (np.isnan(change) | is_reset & (level != 0)) & ~restarts | follows_gap & (is_reset | (added > 0))
    ] = np.nan
    result = np.full(len(total), np.nan)
    result[known] = added
    return result


def _dropouts(total: Floats, stamps: NDArray[np.int64]) -> Mask:
    """A gauge that does not answer reads 0, and is back at its level in one step. That is no reset."""
    result = np.zeros(len(total), bool)
    is_scheduled = scheduled_resets(total, stamps)
    for first, end in runs(total <= 0):
        if first > 0 and end < len(total) and total[first - 1] > _LARGE and not is_scheduled[first]:
            result[first:end] = total[end] >= total[first - 1] - _NOISE
    return result


def scheduled_resets(total: Floats, stamps: NDArray[np.int64]) -> Mask:
    """The first rows of each day, or of each hour, if nearly every fall is at that time."""
    falls = stamps[1:][total[1:] < 0.9 * total[:-1] - 0.05]
    for period in (DAY, HOUR) if len(falls) >= _FEWEST_RESETS else ():
        times, counts = np.unique(falls % period, return_counts=True)
        is_then = stamps % period == times[counts.argmax()]
        if counts.max() >= 0.95 * len(falls) and is_then.mean() < 0.4:
            return is_then
    return np.zeros(len(stamps), bool)


def from_increments(amounts: Floats, stamps: NDArray[np.int64]) -> Floats:
    """A weighing gauge's small losses cancel its next gains, so that its noise does not add up to rain."""
    is_sound = (amounts >= -_NOISE) & (amounts < np.inf)
    if not (amounts[is_sound] < 0).any():
        return amounts
    result = amounts.copy()
    result[is_sound] = _without_noise(amounts[is_sound], stamps[is_sound])
    return result


def _without_noise(changes: Floats, stamps: NDArray[np.int64]) -> Floats:
    """How far each row lifts the level over its recent highest."""
    order = np.argsort(stamps, kind="stable")
    level = np.r_[0, np.cumsum(changes[order])]
    # The level from which the first row rose is remembered like any other.
    times = pd.to_datetime(np.r_[stamps[order][:1], stamps[order]], unit="s")
    highest = pd.Series(level, times).rolling(_MEMORY).max().to_numpy()[:-1] if len(changes) else 0
    added = np.empty(len(changes))
    added[order] = (level[1:] - highest).clip(0).round(4)
    return added


def lumped(amounts: Floats, stamps: NDArray[np.int64], months: tuple[int, ...]) -> Mask:
    """The rows of three hours whose precipitation is all reported in the last of them."""
    month = stamps.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    period = -(-stamps // (3 * HOUR))
    is_last = stamps % (3 * HOUR) == 0
    is_wet = (amounts > 0) & np.isin(month, months)
    return np.isin(period, np.setdiff1d(period[is_wet & is_last], period[is_wet & ~is_last]))
