"""Bridge a gap in one series of anomalies, with a covariance that is fitted to the hours around it."""

import numba
import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.optimize import nnls

from opsd.pipelines.stations.filling.record import Floats, Indices

_NEIGHBOURS = 48
_LAGS = np.array([1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 21, 23, 24, 25, 27, 30, 36, 48, 60, 72, 96, 120, 168])


def _correlations(lag: Floats) -> Floats:
    """Noise, smooth and rough weather, and a changing daily cycle. Any positive sum is a covariance."""
    smooth = [(1 + lag / hours) * np.exp(-lag / hours) for hours in (0.8, 2, 5, 14, 40)]
    rough = [np.exp(-lag / hours) for hours in (3, 20, 200)]
    daily = [
        np.exp(-lag / hours - sharpness * np.sin(np.pi * lag / 24) ** 2)
        for hours, sharpness in ((30, 2), (100, 2), (100, 8))
    ]
    return np.stack([lag == 0, *smooth, *rough, *daily], axis=1)


_CORRELATIONS = _correlations(np.arange(2048.0))
_VARIOGRAMS = 1 - _CORRELATIONS[_LAGS]
# Short lags decide short gaps, and are measured best.
_TRUST = _LAGS**-0.5


@numba.njit(cache=True, fastmath=True)
def _variogram(series: Floats, weights: Floats, lags: Indices) -> Floats:
    result = np.zeros(len(lags))
    for k in range(len(lags)):
        later, later_weights = series[lags[k] :], weights[lags[k] :]
        squares, total = 0.0, 1e-12
        for t in range(len(later)):
            weight = min(weights[t], later_weights[t])
            squares += weight * (later[t] - series[t]) ** 2
            total += weight
        result[k] = 0.5 * squares / total
    return result


def _covariance(series: Floats, weights: Floats) -> Floats:
    """The share of each of _CORRELATIONS that best matches the series' variogram, in relative terms."""
    measured = _variogram(series, weights, _LAGS)
    trust = _TRUST * (measured > 0) / (measured + 1e-6)
    shares = nnls(_VARIOGRAMS * trust[:, None], measured * trust, maxiter=1000)[0]
    # A little noise keeps the system solvable, even for a constant series.
    shares[0] += 1e-5 * shares.sum() + 1e-6
    return shares


def krige(series: Floats, weights: Floats, hours: Indices) -> tuple[Floats, Floats]:
    """The estimate and its standard deviation at `hours`, which lie in one gap. Weight 0 means missing."""
    known = np.flatnonzero(weights)
    split = np.searchsorted(known, hours[0])
    near = known[max(split - _NEIGHBOURS, 0) : split + _NEIGHBOURS]
    covariance = _CORRELATIONS[: len(series)] @ _covariance(series, weights)
    factor = dpotrf(covariance[np.abs(near[:, None] - near)], lower=True)[0]
    sides = np.vstack([series[near], covariance[np.abs(hours[:, None] - near)]])
    solved = dtrtrs(factor, sides.T, lower=True)[0]
    variance = np.maximum(covariance[0] - (solved[:, 1:] ** 2).sum(axis=0), 0)
    return solved[:, 0] @ solved[:, 1:], np.sqrt(variance)
