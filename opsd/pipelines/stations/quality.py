"""Quality control of hourly values. Every statistic comes from the days around the value."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opsd.config.stations import StationSettings
from opsd.pipelines.stations.hourly import HOUR, Floats, Series
from opsd.pipelines.stations.variables import Flag

Mask = NDArray[np.bool_]
_DAYS_AROUND = 7
# A value is compared with a neighbour that is at most this many hours away.
_REACH = 3


@dataclass(frozen=True)
class Rule:
    # Equal values for this many hours mean a stuck sensor...
    stuck_hours: int
    # ...or for ten times as many in the range where the air or soil itself stands still.
    still: tuple[float, float] = (np.inf, np.inf)
    # The least change in an hour that is called a jump.
    jump: float = np.inf
    # How much of a jump must be undone by the jump back.
    undone: float = 0.4
    # Soil follows rain at once, and may rest between two digits of its sensor for days.
    soil: bool = False
    rises_at_once: bool = False


RULES = {
    "Ta": Rule(10, jump=6),
    "RH": Rule(12, (90, np.inf), jump=35),
    "WS": Rule(10, (0, 0.6), jump=10, rises_at_once=True),
    "SWC": Rule(96, jump=4, undone=0.8, soil=True, rises_at_once=True),
    "Ts": Rule(24, (-1.5, 1), jump=5, soil=True),
    "Rn": Rule(8, jump=450, rises_at_once=True),
    "WD": Rule(48),
    "P": Rule(72, jump=6),
}


def check(series: Mapping[str, Series], start: int, settings: StationSettings) -> None:
    """Add to the flags. The hours are whole days from `start`, in seconds since 1970."""
    for name, own in series.items():
        begins = start + HOUR * np.arange(len(own.flags))
        for rule in settings.exclude:
            if not rule.variable or name in rule.variable:
                first = rule.start.timestamp() if rule.start else -np.inf
                last = rule.end.timestamp() if rule.end else np.inf
                _reject(own, (begins + HOUR > first) & (begins < last), Flag.EXCLUDED)
        if name in RULES:
            _reject(own, stuck(own.accepted, RULES[name]), Flag.STUCK)
            if RULES[name].jump < np.inf:
                jump = jump_sizes(own.accepted, RULES[name])
                _reject(own, spikes(own.accepted, jump, RULES[name]), Flag.SPIKE)
                _reject(own, outliers(own.accepted, jump, RULES[name]), Flag.OUTLIER)
    if "Ta" in series and "RH" in series:
        _reject(series["RH"], _probe_faults(series["Ta"], series["RH"]), Flag.PROBE_FAULT)


def _reject(series: Series, hours: Mask, flag: Flag) -> None:
    series.flags[hours & np.isfinite(series.observed)] |= flag.value


def runs(mask: Mask) -> NDArray[np.intp]:
    """The first position of each run of True, and the position after its last."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def stuck(values: Floats, rule: Rule) -> Mask:
    hours = np.flatnonzero(np.isfinite(values))
    present = values[hours].astype(np.float32)
    same = np.diff(present) == 0
    result = np.zeros(len(values), bool)
    spans = runs(same)
    for first, last in spans[spans[:, 1] - spans[:, 0] + 1 >= rule.stuck_hours]:
        is_still = rule.still[0] <= present[first] <= rule.still[1]
        was_quiet = rule.soil and (first < 24 or same[first - 24 : first].mean() > 0.25)
        if last - first + 1 >= rule.stuck_hours * (10 if is_still else 1) * (10 if was_quiet else 1):
            result[hours[first : last + 1]] = True
    return result


def jump_sizes(values: Floats, rule: Rule) -> Floats:
    """For each hour, the change that counts as a jump: twice the largest of an ordinary day thereabouts."""
    daily = np.fmax.reduce(np.abs(np.diff(values, prepend=np.nan)).reshape(-1, 24), axis=1)
    return np.fmax(2 * _ordinary(_days_around(daily)), rule.jump).repeat(24)


def spikes(values: Floats, jump: Floats, rule: Rule) -> Mask:
    """Single hours that jump away from both neighbours."""
    hours = np.flatnonzero(np.isfinite(values))
    change = np.where(np.diff(hours) <= _REACH, np.diff(values[hours]), np.nan)
    result = np.zeros(len(values), bool)
    away, back = change[:-1], -change[1:]
    smaller, larger = np.sort(np.abs([away, back]), axis=0)
    size = np.where((away * back > 0) & (smaller >= rule.undone * larger), (smaller + larger) / 2, 0)
    found = size > jump[hours[1:-1]]
    # A sound hour between two spikes looks like one too, but lies nearer the usual level.
    for first, end in runs(found):
        if end - first > 1:
            level = np.median(values[hours[max(first - 5, 0) : end + 7]])
            found[first:end] = np.abs(values[hours[first + 1 : end + 1]] - level) > size[first:end] / 2
    result[hours[1:-1]] = found
    return result


def outliers(values: Floats, jump: Floats, rule: Rule) -> Mask:
    """The paper's four-sigma test, on spells that begin and end with a jump.

    A storm builds or dies down, and wetted soil dries slowly, so they stay. The mean and sigma are those of
    an ordinary day within a week, so that a long fault cannot hide itself.
    """
    days = values.reshape(-1, 24)
    counts = np.isfinite(days).sum(axis=1)
    means, squares = (np.nansum(d, axis=1) / np.where(counts >= 12, counts, np.nan) for d in (days, days**2))
    centre = _ordinary(_days_around(means))
    variances = _days_around(squares) - 2 * centre[:, None] * _days_around(means) + centre[:, None] ** 2
    sigma = np.maximum(np.sqrt(np.abs(_ordinary(variances))), rule.jump / 8)
    hours = np.flatnonzero(np.isfinite(values))
    present, score = values[hours], ((days - centre[:, None]) / sigma[:, None]).ravel()[hours]
    result = np.zeros(len(values), bool)
    for sign in (1, -1):
        for first, end in runs(sign * score > 4):
            spell = sign * present[first:end]
            # A fault that begins within an hour shows its full size only in the next.
            edges = [
                (inside.max() - sign * present[outside]) / jump[hours[edge]]
                for inside, edge, outside in ((spell[:2], first, first - 1), (spell[-2:], end - 1, end))
                if 0 <= outside < len(hours) and abs(hours[outside] - hours[edge]) <= _REACH
            ]
            if len(edges) == 2:
                is_fault = min(edges) > max(1, rule.undone * max(edges))
            else:
                # At a gap or the open end, only a departure that no front could bring.
                size = edges[0] if edges else np.median(np.abs(score[first:end])) / 4
                is_fault = size > 3 and not (rule.rises_at_once and sign > 0)
            result[hours[first:end]] = is_fault
    return result


def _probe_faults(temperature: Series, humidity: Series) -> Mask:
    """One probe measures both, so while both fail, no humidity is sound, even if within its limits."""
    faults = int(Flag.OUT_OF_RANGE | Flag.OUTLIER | Flag.SPIKE)
    result = np.zeros(len(humidity.flags), bool)
    for first, end in runs(temperature.flags & faults > 0):
        result[first:end] = (humidity.flags[first:end] & faults).any()
    return result & np.isfinite(humidity.accepted)


def _days_around(daily: Floats) -> Floats:
    padding = np.full(_DAYS_AROUND, np.nan)
    return sliding_window_view(np.concatenate([padding, daily, padding]), 2 * _DAYS_AROUND + 1)


def _ordinary(windows: Floats) -> Floats:
    """The median of each row, NaN with under three days. np.nanmedian is many times slower."""
    ordered, counts = np.sort(windows, axis=1), np.isfinite(windows).sum(axis=1)
    return np.where(counts >= 3, ordered[np.arange(len(ordered)), (counts - 1) // 2], np.nan)
