"""Estimates for one gap from models fitted, in closed form, to the weeks around it.

Nothing here is trained beforehand, so it holds at any station and for any set of variables.
"""

from dataclasses import dataclass

import numba
import numpy as np
from scipy.linalg.lapack import dposv

from opsd.pipelines.stations.filling.kriging import krige
from opsd.pipelines.stations.filling.record import MIN_MEASURED_HOURS, NAMES, Floats, Gap, Indices, Record

# The wind's direction becomes two channels: its sine stays in its row, and its cosine comes last.
CHANNELS = (*NAMES, "WD_north")
# The smallest change that matters, and a usual value with its spread.
_SIZES = {
    "Ta": (0.03, 10, 12), "RH": (0.3, 60, 25), "WS": (0.03, 3, 2.5), "SWC": (0.03, 20, 15),
    "Ts": (0.02, 12, 12), "Rn": (1, 80, 200), "WD": (0.05, 0, 1), "P": (0.1, 0, np.inf), "Prec": (0.1, 0, 1),
    "G0": (0.3, 0, 40), "H": (1, 30, 100), "LE": (1, 40, 100), "SW": (2, 150, 300), "WD_north": (0.05, 0, 1),
}  # fmt: skip
RESOLUTION, USUAL, SPREAD = np.array([_SIZES[name] for name in CHANNELS]).T
_DIRECTION, _RAIN = NAMES.index("WD"), NAMES.index("Prec")
_TERMS = 12
_BEND = np.roll(np.eye(24), 1, 0) - 2 * np.eye(24) + np.roll(np.eye(24), -1, 0)
_ROUGHNESS = _BEND.T @ _BEND
_FADE_HOURS = 700
# The persistence of the errors and the ridge penalty, for the fit to levels and the fit to changes.
_FITS = ((0.75, 1.8), (0.96, 0.6))


@dataclass(frozen=True)
class Estimate:
    value: Floats
    sigma: Floats
    # The regression alone, and what it leaves unexplained at every hour of the window.
    regression: Floats
    residual: Floats


@dataclass(frozen=True)
class Surroundings:
    """A window's channels, each split into its mean daily course and an anomaly in units of `spread`."""

    channels: Floats
    course: Floats
    anomaly: Floats
    spread: Floats
    # How much each hour counts: less with distance from the gap, and nothing where the target is missing.
    weights: Floats
    # The sine of the sun's elevation; negative at night.
    sun: Floats
    hour_angle: Floats
    season: Floats


@numba.njit(cache=True)
def _moments_by_hour(channels: Floats, weights: Floats, moments: Floats) -> None:
    for k in range(len(channels)):
        for t in range(len(weights)):
            value, weight = float(channels[k, t]), weights[t] + 1e-6
            if not np.isnan(value):
                moments[0, k, t % 24] += weight
                moments[1, k, t % 24] += weight * value
                moments[2, k, t % 24] += weight * value * value


def _daily_courses(channels: Floats, weights: Floats) -> Floats:
    """The mean at each hour of the day: smoothed where weather outweighs it, flattened if days are few."""
    totals, sums, squares = moments = np.full((3, len(channels), 24), 1e-18)
    _moments_by_hour(channels, weights, moments)
    explained, level = (sums**2 / totals).sum(axis=1), sums.sum(axis=1) ** 2 / totals.sum(axis=1)
    weather = np.abs(squares.sum(axis=1) - explained) / (np.abs(explained - level) + 1e-6)
    smoothing = np.clip(3 * weather, 0.3, 1000)[:, None, None] * _ROUGHNESS
    flattening = (np.eye(24) - 1 / 24) / (1 + totals.mean(axis=1)[:, None, None] ** 2)
    system = (totals[:, None] + 1e-9) * np.eye(24) + smoothing + flattening
    return np.linalg.solve(system, sums[..., None])[..., 0]


@numba.njit(cache=True)
def _anomaly(values: Floats, weights: Floats, course: Floats, floor: float, anomaly: Floats) -> float:
    """Fill in the scaled anomaly, which fades across gaps. Returns the scale."""
    last, squares, total = -1, 0.0, 1e-12
    for t in range(len(values) + 1):
        if t < len(values) and np.isnan(values[t]):
            continue
        before, after = anomaly[last] if last >= 0 else 0.0, 0.0
        if t < len(values):
            after = anomaly[t] = values[t] - course[t % 24]
            squares += (weights[t] + 1e-6) * after**2
            total += weights[t] + 1e-6
        for missing in range(last + 1, t):
            from_before, from_after = 1 / (missing - last), 1 / (t - missing)
            anomaly[missing] = (before * from_before + after * from_after) / (from_before + from_after + 0.05)
        last = t
    spread = np.sqrt(squares / total + floor**2)
    for t in range(len(values)):
        anomaly[t] /= spread
    return spread


def surroundings(window: Record, gap: Gap) -> Surroundings:
    angle = np.radians(window.values[_DIRECTION])
    channels = np.vstack([window.values, np.cos(angle)])
    channels[_DIRECTION] = np.sin(angle)
    channels[_RAIN] = np.sqrt(np.abs(channels[_RAIN]))
    time = np.arange(len(window))
    weights = np.exp(-np.maximum(gap.start - time, time - gap.stop).clip(0) / _FADE_HOURS)
    weights[np.isnan(channels[gap.target])] = 0
    course, anomaly = _daily_courses(channels, weights), np.zeros(channels.shape, np.float32)
    spread = [_anomaly(x, weights, course[k], RESOLUTION[k], anomaly[k]) for k, x in enumerate(channels)]
    hour_angle, season = window.solar_angles()
    latitude, declination = np.radians(window.latitude), -0.409 * np.cos(season)
    sun = np.sin(latitude) * np.sin(declination) + np.cos(latitude) * np.cos(declination) * np.cos(hour_angle)
    return Surroundings(channels, course, anomaly, np.array(spread), weights, sun, hour_angle, season)


@numba.njit(cache=True, fastmath=True)
def _expand(anomaly: Floats, cycle: Floats, clock: Floats, terms: Floats) -> None:
    """One driver's regression terms. `cycle` is its daily course about the mean, in the anomaly's units."""
    last, size = len(anomaly) - 1, np.sqrt(1 + cycle.var())
    hours, day, days, next_hours, next_day = 0.0, 0.0, 0.0, 0.0, 0.0
    for t in range(len(anomaly)):
        terms[0, t] = anomaly[t]
        terms[1, t] = 0.5 * anomaly[max(t - 1, 0)]
        terms[2, t] = 0.5 * anomaly[min(t + 1, last)]
        # The ground and the air remember their drivers.
        hours += (anomaly[t] - hours) * (1 / 4)
        day += (anomaly[t] - day) * (1 / 20)
        days += (anomaly[t] - days) * (1 / 100)
        terms[3, t], terms[4, t], terms[5, t] = hours, day, 0.5 * days
        # And where the target is the cause, the driver's later hours tell of it.
        next_hours += (anomaly[last - t] - next_hours) * (1 / 4)
        next_day += (anomaly[last - t] - next_day) * (1 / 20)
        terms[6, last - t], terms[7, last - t] = next_hours, next_day
    # The response may bend, and it changes with the time of day.
    for t in range(len(anomaly)):
        terms[8, t] = abs(anomaly[t] + cycle[t % 24]) * (0.4 / size)
    for k in range(len(clock)):
        for t in range(len(anomaly)):
            terms[9 + k, t] = anomaly[t] * clock[k, t]


def _terms(around: Surroundings, used: Indices) -> Floats:
    """The drivers' terms, then a constant, a drift, and a drift of the daily cycle."""
    waves = 0.3 * np.array([np.sin(around.hour_angle), np.cos(around.hour_angle)])
    clock = np.vstack([np.tanh(4 * around.sun) / 2, waves], dtype=np.float32)
    terms = np.ones((len(used) * _TERMS + 4, len(around.sun)), np.float32)
    terms[-3] = np.linspace(-1, 1, len(around.sun))
    terms[-2:] = waves * terms[-3]
    cycles = (around.course - around.course.mean(axis=1, keepdims=True)) / around.spread[:, None]
    # A regression knows nothing of a driver far outside the range that it was fitted to.
    fitted = around.anomaly[used][:, around.weights > 0]
    anomalies = around.anomaly[used].clip(fitted.min(axis=1)[:, None] - 1, fitted.max(axis=1)[:, None] + 1)
    for k, channel in enumerate(used):
        _expand(anomalies[k], cycles[channel], clock, terms[k * _TERMS : (k + 1) * _TERMS])
    return terms


def drivers(around: Surroundings, gap: Gap) -> Indices:
    """The channels that were measured in most of the gap's logged hours, and long enough with the target."""
    measured = ~np.isnan(around.channels)
    inside = measured[:, gap.start : gap.stop]
    enough = (measured & (around.weights > 0)).sum(axis=1) >= 2 * MIN_MEASURED_HOURS
    return np.flatnonzero(enough & (2 * inside.sum(axis=1) > inside.any(axis=0).sum()))


@numba.njit(cache=True, fastmath=True)
def _whiten(rows: Floats, persistence: np.float32, roots: Floats, whitened: Floats) -> None:
    for k in range(len(rows)):
        for t in range(len(roots)):
            whitened[k, t] = (rows[k, t + 1] - persistence * rows[k, t]) * roots[t]


def _regress(terms: Floats, anomaly: Floats, weights: Floats, persistence: float, ridge: float) -> Floats:
    """Ridge regression whose errors keep the share `persistence` from one hour to the next."""
    whitened = np.empty((len(terms) + 1, len(anomaly) - 1), np.float32)
    roots = np.sqrt(np.minimum(weights[1:], weights[:-1]), dtype=np.float32)
    _whiten(terms, np.float32(persistence), roots, whitened[:-1])
    _whiten(anomaly[None], np.float32(persistence), roots, whitened[-1:])
    products = (whitened @ whitened.T).astype(float)
    penalty = ridge * np.eye(len(terms))
    return dposv(products[:-1, :-1] + penalty, products[:-1, -1])[1].astype(np.float32) @ terms


def estimates(around: Surroundings, target: int, used: Indices, hours: Indices) -> list[Estimate]:
    """From the target alone, then with drivers: one fit to their levels and one to their changes."""
    anomaly, spread = around.anomaly[target], around.spread[target]

    def bridge(explained: Floats, weights: Floats) -> Estimate:
        residual = anomaly - explained
        bridged, sigma = krige(residual, weights, hours)
        regression = around.course[target, hours % 24] + explained[hours] * spread
        sigma = np.hypot(sigma * spread, RESOLUTION[target])
        return Estimate(regression + bridged * spread, sigma, regression, residual * spread)

    alone = bridge(np.zeros_like(anomaly), around.weights)
    if not len(used):
        return [alone] * (1 + len(_FITS))
    terms = _terms(around, used)
    weights = around.weights / (1 + 4 * np.isnan(around.channels[used]).sum(axis=0))
    explained = [_regress(terms, anomaly, weights, *fit) for fit in _FITS]
    centred = [x + np.average(anomaly - x, weights=weights) for x in explained]
    return [alone, *(bridge(x, weights) for x in centred)]
