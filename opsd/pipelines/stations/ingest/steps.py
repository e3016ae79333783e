"""Steps from one sample to the next that no weather makes."""

import numpy as np
from numpy.typing import NDArray

from opsd.formats.tables.stamps import DAY
from opsd.pipelines.stations.ingest.clock import HOUR, Floats, Mask

# How far one sample may stand out from both its neighbours, in the product's units.
WILD = {"Ta": 10, "Ts": 10, "RH": 60, "WS": 25, "P": 10}
# In degrees: the least step that is looked at, and how well the days either side must agree once converted.
_STEP, _AGREEING = 15, 5


def wild_samples(values: Floats, stamps: NDArray[np.int64], limit: float) -> Mask:
    """Single samples within an hour, which its mean would hide from the hourly tests."""
    result = np.zeros(len(values), bool)
    changes = np.diff(values)
    if not (np.abs(changes) > limit).any():
        return result
    away, back = changes[:-1], -changes[1:]
    is_close = stamps[2:] - stamps[:-2] <= HOUR
    result[1:-1] = (
        is_close & (np.fmin(np.abs(away), np.abs(back)) > limit) & (np.abs(away - back) < limit / 2)
    )
    return result


def turned_fahrenheit(celsius: Floats, stamps: NDArray[np.int64]) -> Mask:
    """The rows on the far side of a step that is just the one from Celsius to Fahrenheit, and that lasts."""
    result = np.zeros(len(celsius), bool)
    known = np.flatnonzero(np.abs(celsius) < 140)
    values, times, start = celsius[known], stamps[known], 0
    for step in np.flatnonzero((np.abs(np.diff(values)) > _STEP) & (np.diff(times) <= 6 * HOUR))[:100] + 1:
        first, end = np.searchsorted(times, [times[step] - 2 * DAY, times[step] + 2 * DAY])
        if min(step - first, end - step) < 6:
            continue
        pairs = np.array(
            [values[step - 1 : step + 1], [np.median(values[first:step]), np.median(values[step:end])]]
        )
        is_rising = values[step] > values[step - 1]
        metric, imperial = pairs.T if is_rising else pairs.T[::-1]
        if (np.abs((imperial - 32) / 1.8 - metric) < _AGREEING).all() and (
            imperial - metric > _STEP / 2
        ).all():
            result[known[step:]] = is_rising
            result[known[start:step]] |= not is_rising
            start = step
    return result
