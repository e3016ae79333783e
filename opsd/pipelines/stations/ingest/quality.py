"""Stuck sensors, jumps and twins. Every statistic comes from the days around the value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opsd.contract.product import has
from opsd.pipelines.stations.ingest.clock import Floats, Mask
from opsd.pipelines.stations.ingest.series import Series, runs
from opsd.pipelines.stations.ingest.wind import beside_a_stop
from opsd.pipelines.stations.variables import Flag

_DAYS_AROUND = 7
# A value is compared with a neighbour that is at most this many hours away.
_REACH = 3
# No fog lasts while the air's temperature swings by this much.
_FOG_SWING = 12
_NEVER = 10**6
# In hPa under the usual, and mm in an hour.
_DEEP_LOW, _DOWNPOUR = 15, 20


@dataclass(frozen=True)
class Rule:
    # The least change in an hour that is called a jump.
    jump: float
    # Equal values for this many hours mean a stuck sensor...
    stuck_hours: int
    # ...or for ten times as many in the range where nature stands still: calm air, freezing soil.
    still: tuple[float, float] = (np.inf, np.inf)
    # A squall, a clearing sky or rain on soil can raise it by any amount in an hour.
    rises_at_once: bool = False
    # For what follows no daily course: a change that no hour of any weather brings.
    leap: float | None = None


RULES = {
    "Ta": Rule(6, 10),
    "RH": Rule(45, 12),
    "WS": Rule(10, 10, (0, 0.6), rises_at_once=True),
    "SWC": Rule(4, 72, rises_at_once=True),
    "Ts": Rule(5, 24, (-1.5, 1)),
    "Rn": Rule(550, 12, rises_at_once=True),
    "P": Rule(6, 48, leap=35),
    "snow_depth": Rule(0.3, _NEVER, leap=0.5),
    "LW_IN": Rule(200, 12),
    "LW_OUT": Rule(200, 24, (305, 325)),
}


def check(series: Mapping[str, Series], names: Iterable[str]) -> None:
    """Add to the flags of those of these variables that the station has. The hours are whole days."""
    for name in (name for name in names if name in series):
        own, rule = series[name], RULES[name]
        frozen = stuck(own.accepted, rule)
        own.mark(frozen & ~_fog(frozen, series) if name == "RH" else frozen, Flag.STUCK)
        ignored = beside_a_stop(own) if name == "WS" else False
        jump = jump_sizes(own.accepted, rule)
        for flag, test in ((Flag.SPIKE, spikes), (Flag.OUTLIER, outliers)):
            found = test(np.where(ignored, np.nan, own.accepted), jump, rule)
            if own.twin is not None:
                # What two sensors saw has happened.
                found &= ~(np.abs(own.observed - own.twin) < rule.jump / 2)
            own.mark(found & ~_NATURAL[name](found, series) if name in _NATURAL else found, flag)
        if own.twin is not None:
            faulty, undecided = against_twin(own.accepted, own.twin, rule)
            # Whatever ails an anemometer slows it, so the faster one is believed.
            is_believed = own.observed > own.twin if name == "WS" else np.False_
            own.mark(faulty & ~is_believed, Flag.AGAINST_TWIN)
            own.mark(undecided & ~is_believed, Flag.CONFLICT)
        if rule.leap:
            own.mark(leaps(own, rule.leap), Flag.OUTLIER)
        if name == "RH" and "Ta" in series:
            own.mark(_probe_faults(series["Ta"], own), Flag.PROBE_FAULT)


def leaps(series: Series, leap: float) -> Mask:
    """Spells far from the fortnight's level that hold a leap. A typhoon or a snowfall gets there by steps."""
    level = _ordinary(series.accepted.reshape(-1, 24)).ravel()
    departure = np.where(has(series.flags, Flag.SPIKE), np.nan, series.observed) - level
    changes = np.abs(np.diff(departure, prepend=np.nan, append=np.nan))
    result = np.zeros(len(level), bool)
    for sign in (1, -1):
        for first, end in runs(sign * departure > leap / 2):
            result[first:end] = (changes[first : end + 1] > leap).any()
    return result & np.isfinite(series.accepted)


def against_twin(values: Floats, twin: Floats, rule: Rule) -> tuple[Mask, Mask]:
    """Of the spells in which two sensors part, those that this one began, and those in doubt."""
    difference = (values - twin).reshape(-1, 24)
    # Sensors at two heights differ by day and by night.
    departure = np.abs(difference - np.nan_to_num(_ordinary(difference))).ravel()
    faulty, undecided = np.zeros((2, len(values)), bool)
    for first, end in runs(departure > rule.jump * 2 / 3):
        edges = [
            (inside, outside)
            for inside, outside in ((first, first - 1), (end - 1, end))
            if 0 <= outside < len(values)
        ]
        own, other = (np.nansum([abs(side[i] - side[o]) for i, o in edges]) for side in (values, twin))
        faulty[first:end] = own > 3 * other and own > rule.jump * 2 / 3
        undecided[first:end] = not faulty[first] and not other > 3 * own
    return faulty, undecided


def stuck(values: Floats, rule: Rule) -> Mask:
    """Runs of equal values. Deep soil or a cave rests between two digits for days, so it is given longer."""
    hours = np.flatnonzero(np.isfinite(values))
    present = values[hours].astype(np.float32)
    same = np.diff(present) == 0
    result = np.zeros(len(values), bool)
    spans = runs(same)
    for first, last in spans[spans[:, 1] - spans[:, 0] + 1 >= rule.stuck_hours]:
        days = (present[max(first - 24, 0) : first + 1], present[last : last + 25])
        is_lively = any(np.ptp(day) > rule.jump / 6 and (np.diff(day) != 0).mean() > 0.5 for day in days)
        is_still = rule.still[0] <= present[first] <= rule.still[1]
        if last - first + 1 >= rule.stuck_hours * (1 if is_lively and not is_still else 10):
            result[hours[first] : hours[last] + 1] = True
    return result


def jump_sizes(values: Floats, rule: Rule) -> Floats:
    """For each hour, the change that counts as a jump: twice the largest of an ordinary day thereabouts."""
    daily = np.fmax.reduce(np.abs(np.diff(values, prepend=np.nan)).reshape(-1, 24), axis=1)
    return np.fmax(2 * _ordinary(daily), rule.jump).repeat(24)


def spikes(values: Floats, jump: Floats, rule: Rule) -> Mask:
    """Single hours that jump away from both neighbours."""
    hours = np.flatnonzero(np.isfinite(values))
    change = np.where(np.diff(hours) <= _REACH, np.diff(values[hours]), np.nan)
    away, back = change[:-1], -change[1:]
    size = np.abs(away + back) / 2
    found = (size > jump[hours[1:-1]]) & (np.abs(away - back) < size)
    # A sound hour between two spikes looks like one too, but lies nearer the usual level.
    for first, end in runs(found):
        if end - first > 1:
            level = np.median(values[hours[max(first - 5, 0) : end + 7]])
            found[first:end] = np.abs(values[hours[first + 1 : end + 1]] - level) > size[first:end] / 2
    result = np.zeros(len(values), bool)
    result[hours[1:-1]] = found
    return result


def outliers(values: Floats, jump: Floats, rule: Rule) -> Mask:
    """The paper's four-sigma test, on spells that begin and end with a jump. Weather builds or dies down.

    The mean is the ordinary value of that hour of the day, and sigma is an ordinary day's departure from it,
    so that a long fault cannot hide itself.
    """
    days = values.reshape(-1, 24)
    departures = days - _ordinary(days)
    counts = np.isfinite(departures).sum(axis=1)
    variances = np.nansum(departures**2, axis=1) / np.where(counts >= 12, counts, np.nan)
    scores = departures / np.fmax(np.sqrt(_ordinary(variances)), rule.jump / 8)[:, None]
    hours = np.flatnonzero(np.isfinite(departures))
    result = np.zeros(len(values), bool)
    for sign in (1, -1):
        excess = sign * departures.ravel()[hours] / jump[hours]
        for first, end in runs(sign * scores.ravel()[hours] > 4):
            spell = excess[first:end]
            if spell.max() < 1:
                continue
            # A fault that begins within an hour shows its full size only in the next.
            edges = [
                inside.max() - excess[outside]
                for inside, edge, outside in ((spell[:2], first, first - 1), (spell[-2:], end - 1, end))
                if 0 <= outside < len(hours) and abs(hours[outside] - hours[edge]) <= _REACH
            ]
            if len(edges) == 2:
                is_fault = min(edges) > max(1.25, 0.4 * max(edges))
            else:
                # At a gap or the open end, only a departure that no front could bring.
                size = edges[0] if edges else np.median(spell)
                is_fault = size > 3 and not (rule.rises_at_once and sign > 0)
            result[hours[first:end]] = is_fault
    return result


def _fog(frozen: Mask, series: Mapping[str, Series]) -> Mask:
    """Saturated air stays saturated, unless its temperature says otherwise."""
    result = frozen & (series["RH"].observed >= 95)
    for first, end in runs(result) if "Ta" in series else ():
        air = series["Ta"].accepted[first:end]
        result[first:end] = not np.fmax.reduce(air) - np.fmin.reduce(air) > _FOG_SWING
    return result


def _wetting(found: Mask, series: Mapping[str, Series]) -> Mask:
    """Soil that was wetted had rain, or drains with a tail. A fault returns to where it started."""
    water, result = series["SWC"].accepted, found.copy()
    for first, end in runs(found):
        around = np.concatenate([water[max(first - 2, 0) : first], water[end : end + 2]])
        rise = water[first:end].max() - np.fmin.reduce(around, initial=np.inf)
        rained = "Prec" in series and (series["Prec"].accepted[max(first - 3, 0) : first + 1] > 0).any()
        has_returned = len(around) == 4 and np.ptp(around) < rise / 20
        result[first:end] = rise > 0 and (rained or not has_returned)
    return result


def _eye(found: Mask, series: Mapping[str, Series]) -> Mask:
    """The lowest hour of a typhoon stands out, but from hours that are themselves far below the usual."""
    pressure = series["P"].accepted
    depth = _ordinary(pressure.reshape(-1, 24)).ravel() - pressure
    sides = np.minimum(np.roll(depth, 1), np.roll(depth, -1))
    return found & (sides > _DEEP_LOW) & (depth > sides) & (depth < 2 * sides)


# What looks like a jump and is weather.
_NATURAL = {"SWC": _wetting, "P": _eye}


def check_gauge(series: Series) -> None:
    amounts = series.accepted
    # No downpour brings the same amount three hours running. That is a marker, such as 99.9.
    frozen = np.zeros(len(amounts), bool)
    for first, last in runs((np.diff(amounts) == 0) & (amounts[1:] >= _DOWNPOUR)):
        frozen[first : last + 1] = last - first >= 2
    series.mark(frozen, Flag.STUCK)
    # Beside hours of impossible amounts, the possible ones are no truer.
    impossible = frozen | (has(series.flags, Flag.OUT_OF_RANGE) & (series.observed > _DOWNPOUR))
    is_failing = np.convolve(impossible, np.ones(49), "same") >= 3
    series.mark(is_failing & (series.accepted > 0), Flag.PROBE_FAULT)


def _probe_faults(temperature: Series, humidity: Series) -> Mask:
    """One probe measures both, so while both fail, no humidity is sound, even if within its limits."""
    faults = int(Flag.OUT_OF_RANGE | Flag.OUTLIER | Flag.SPIKE)
    result = np.zeros(len(humidity.flags), bool)
    for first, end in runs(temperature.flags & faults > 0):
        result[first:end] = (humidity.flags[first:end] & faults).any()
    return result & np.isfinite(humidity.accepted)


def _ordinary(daily: Floats) -> Floats:
    """The median over the days around each day, NaN with under three. np.nanmedian is many times slower."""
    padding = np.full((_DAYS_AROUND, *daily.shape[1:]), np.nan)
    padded = np.concatenate([padding, daily, padding], dtype=np.float32)
    windows = np.sort(sliding_window_view(padded, 2 * _DAYS_AROUND + 1, axis=0))
    counts = np.isfinite(windows).sum(axis=-1, keepdims=True)
    return np.where(counts >= 3, np.take_along_axis(windows, (counts - 1) // 2, axis=-1), np.nan)[..., 0]
