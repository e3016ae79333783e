"""Scores and their uncertainty, for every pipeline. Bias is always predicted minus reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Nine tenths of a normal distribution lie within this many standard deviations of its mean.
Z90 = 1.6449

Axis = int | tuple[int, ...] | None


class Scores(NamedTuple):
    """Plain numbers, or arrays over the axes that were kept. NaN where a score is undefined."""

    mae: Any
    rmse: Any
    bias: Any
    r: Any
    # One minus the squared error over the reference's variance: not the square of `r`.
    r2: Any
    count: Any  # type: ignore[assignment]


class Interval(NamedTuple):
    estimate: Any
    low: Any
    high: Any


def scores(predicted: ArrayLike, reference: ArrayLike, axis: Axis = None) -> Scores:
    """Compare the pairs in which both values are finite."""
    ours, truth = np.broadcast_arrays(np.asarray(predicted, np.float64), np.asarray(reference, np.float64))
    valid = np.isfinite(ours) & np.isfinite(truth)
    count = valid.sum(axis, keepdims=True)

    def mean(values: NDArray[Any]) -> NDArray[Any]:
        return values.sum(axis, where=valid, keepdims=True) / count

    with np.errstate(divide="ignore", invalid="ignore"):
        error, our_anomaly, true_anomaly = ours - truth, ours - mean(ours), truth - mean(truth)
        squared, variance = mean(error**2), mean(true_anomaly**2)
        r = mean(our_anomaly * true_anomaly) / np.sqrt(mean(our_anomaly**2) * variance)
        r2 = np.where(variance > 0, 1 - squared / variance, np.nan)
        results = mean(np.abs(error)), np.sqrt(squared), mean(error), r.clip(-1, 1), r2, count
    return Scores(*(_plain(result.squeeze(axis)) for result in results))


def coverage(predicted: ArrayLike, reference: ArrayLike, half_width: ArrayLike, axis: Axis = None) -> Any:
    """The share of references within `half_width` of the prediction: 0.683 for an honest one sigma."""
    margin = np.asarray(half_width) - np.abs(np.asarray(predicted, np.float64) - np.asarray(reference))
    with np.errstate(invalid="ignore"):
        return _plain(np.asarray((margin >= 0).sum(axis) / (~np.isnan(margin)).sum(axis)))


def block_bootstrap(
    values: ArrayLike,
    statistic: Callable[[NDArray[Any]], Any] = lambda means: means,
    *,
    block: int | None = None,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> Interval:
    """A percentile interval for a function of the means of a series, by the circular block bootstrap.

    `values` runs through time along its first axis, and has no gaps: for an RMSE give each time's mean
    squared error and `np.sqrt`. `statistic` gets the means with a leading axis of resamples, and keeps that
    axis. Runs of `block` times stay together; the default is the square root of the series' length.
    """
    series = np.asarray(values, np.float64)
    length = len(series)
    block = min(block or round(length**0.5), length)
    totals = np.cumsum(np.concatenate([np.zeros_like(series[:1]), series, series[:block]]), axis=0)
    block_means = (totals[block : block + length] - totals[:length]) / block
    starts = np.random.default_rng(seed).integers(length, size=(round(length / block), resamples))
    means = sum((block_means[start] for start in starts), np.zeros(1)) / len(starts)
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = np.quantile(statistic(means), [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
        estimate = statistic(series.mean(axis=0, keepdims=True))[0]
    return Interval(*(_plain(np.asarray(value)) for value in (estimate, low, high)))


def _plain(value: NDArray[Any]) -> Any:
    return value.item() if value.ndim == 0 else value
