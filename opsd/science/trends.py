"""Mann-Kendall trend tests and slopes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Trend:
    z: float
    p: float
    # Per unit of the times given, or per year for a seasonal test.
    slope: float


def mann_kendall(values: ArrayLike, times: ArrayLike) -> Trend:
    """The plain test with a least-squares slope. It assumes that values are independent, and skips NaN."""
    y, x = np.asarray(values, float), np.asarray(times, float)
    y, x = y[np.isfinite(y)], x[np.isfinite(y)]
    if len(y) < 3:
        return Trend(math.nan, math.nan, math.nan)
    _, ranks, ties = np.unique(y, return_inverse=True, return_counts=True)
    n, t = float(len(y)), ties.astype(float)
    score = n * (n - 1) / 2 - (t * (t - 1)).sum() / 2 - 2 * _inversions(ranks)
    variance = (n * (n - 1) * (2 * n + 5) - (t * (t - 1) * (2 * t + 5)).sum()) / 18
    z = _z(score - np.sign(score), variance)
    return Trend(z, _p(z), float(np.polyfit(x - x.mean(), y, 1)[0]))


def seasonal_kendall(table: ArrayLike) -> Trend:
    """Hirsch and Slack's (1984) test of a table of years by seasons, with the seasonal Sen slope.

    Each season is compared only with itself, and the variance allows for seasons that move together.
    """
    years = np.asarray(table, float)
    earlier, later = np.triu_indices(len(years), 1)
    changes = years[later] - years[earlier]
    if not np.isfinite(changes).any():
        return Trend(math.nan, math.nan, math.nan)
    signs = np.nan_to_num(np.sign(changes))
    # Summed over all pairs of seasons, their covariances come to these two sums of squares.
    balance = np.nan_to_num(np.sign(years[:, None] - years[None])).sum(axis=(1, 2))
    variance = ((signs.sum(axis=1) ** 2).sum() + (balance**2).sum()) / 3
    z = _z(signs.sum(), variance)
    return Trend(z, _p(z), float(np.nanmedian(changes / (later - earlier)[:, None])))


def _z(score: float, variance: float) -> float:
    return float(score / math.sqrt(variance)) if variance > 0 else 0.0


def _p(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))


def _inversions(ranks: NDArray[np.intp]) -> int:
    """The pairs whose earlier value is the greater, counted at the highest bit where their ranks differ."""
    total = 0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        # Here the ranks with the same higher bits stand together, still in order of time.
        group, is_set = ranks >> (bit + 1), (ranks >> bit) & 1
        seen = np.cumsum(is_set) - is_set
        starts = np.maximum.accumulate(np.where(np.diff(group, prepend=-1) != 0, seen, 0))
        total += int((seen - starts)[is_set == 0].sum())
        ranks = np.concatenate([ranks[is_set == 0], ranks[is_set == 1]])
    return total
