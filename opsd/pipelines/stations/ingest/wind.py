"""Anemometers and vanes that ice has stopped."""

from collections.abc import Mapping

import numpy as np

from opsd.contract.product import has
from opsd.pipelines.stations.ingest.clock import Floats, Mask
from opsd.pipelines.stations.ingest.series import Series, runs
from opsd.pipelines.stations.variables import Flag

# In m/s: cups that are at rest, a light air, and a wind that turns any sound anemometer.
AT_REST, _LIGHT, _BLOWING = 0.2, 1.0, 3.0
_LARGEST_OFFSET, _FINE = 0.6, 0.25
_STIRRING, _AGREEING = 0.02, 0.3
# Shares of the twin's speed: one that no shadow of the mast explains, and one under which ice remains.
_DRAGGING, _SLOW = 0.5, 0.75
# No gale ends within the hour in a dead calm.
_GALE = 8.0
_FROST = 0.5
# Rime and freezing snow need air that is near saturation over ice.
_MOIST = 80
# A site is sheltered if this share of the hours in which its cups turn have only a light air.
_SHELTERED = 0.25
# The hours at rest that mean ice, by whether the site is sheltered and whether the air is moist.
_ICED_AFTER = {(False, True): 3, (False, False): 6, (True, True): 4, (True, False): 24}
_VANE_ICED_AFTER, _VANE_STUCK_AFTER, _COARSE_VANE_AFTER = 6, 24, 72


def check_anemometer(series: Mapping[str, Series]) -> None:
    own = series["WS"]
    speed, air, humidity = own.accepted, _accepted(series, "Ta"), _accepted(series, "RH")
    turning = speed[speed > AT_REST]
    is_sheltered = bool((turning < _LIGHT).sum() > _SHELTERED * len(turning))
    # Reports in whole knots write every light air as 0.
    is_coarse = len(turning) > 100 and np.diff(np.unique(turning.round(2))).min(initial=9) > _FINE
    iced, stuck = np.zeros((2, len(speed)), bool)
    twin = np.full(len(speed), np.nan) if own.twin is None else own.twin
    for first, end in runs(_at_rest(speed)):
        other = _mean(twin[first:end])
        if end - first < 3 and not other >= _BLOWING:
            continue
        is_moist = not _mean(humidity[first:end]) < _MOIST or (not is_sheltered and humidity[first] >= _MOIST)
        is_proved = other >= _BLOWING or (first > 0 and speed[first - 1] >= _GALE)
        # Two that stir, and agree, show a true calm. Two that stand still may both be iced.
        is_stirring = min(np.ptp(speed[first:end]), np.ptp(twin[first:end]), other) > _STIRRING
        is_calm = is_stirring and abs(other - _mean(speed[first:end])) < _AGREEING
        enough = max(_ICED_AFTER.values()) if is_coarse else _ICED_AFTER[is_sheltered, is_moist]
        is_long = (end - first >= enough or other >= _LIGHT) and not is_calm
        is_frost = _mean(air[first:end]) < _FROST
        iced[first:end] = is_frost and (is_proved or is_long)
        stuck[first:end] = is_proved and not is_frost
    own.mark(iced | _dragging(speed, twin, air), Flag.ICED)
    own.mark(stuck, Flag.STUCK)


def _at_rest(speed: Floats) -> Mask:
    """Many anemometers have an offset, which is all that they report when they stand still."""
    result = speed <= AT_REST
    for first, last in runs((np.abs(np.diff(speed)) < 1e-4) & (speed[1:] <= _LARGEST_OFFSET)):
        result[first : last + 1] |= last - first >= 3
    return result


def _dragging(speed: Floats, twin: Floats, air: Floats) -> Mask:
    """Rime slows cups and never speeds them up, so in frost the slower twin is iced until they agree."""
    result = np.zeros(len(speed), bool)
    if not (both := (speed >= _BLOWING) & (twin >= _BLOWING)).any():
        return result
    # The twin may be higher up.
    expected = twin * min(np.median(speed[both] / twin[both]), 1)
    is_sure = (speed < _DRAGGING * expected) & (expected - speed >= _BLOWING) & (air < _FROST)
    for first, end in runs(speed < _SLOW * expected):
        result[first:end] = is_sure[first:end].any()
    return result


def check_vane(series: Mapping[str, Series]) -> None:
    own = series["WD"]
    direction, air = own.accepted, _accepted(series, "Ta")
    if "WS" in series:
        # Beside iced cups, a vane that does not move is iced at once.
        is_iced = has(series["WS"].flags, Flag.ICED) & np.isnan(series["WS"].accepted)
        own.mark(is_iced & (np.abs(np.diff(direction, prepend=np.nan)) < 1), Flag.ICED)
    # In compass points or tens of degrees, a steady wind repeats its direction for a day.
    is_coarse = len(np.unique(direction[np.isfinite(direction)].round())) <= 37
    iced_after, stuck_after = (
        (_COARSE_VANE_AFTER,) * 2 if is_coarse else (_VANE_ICED_AFTER, _VANE_STUCK_AFTER)
    )
    # Hours of light air neither prove nor end a stop.
    blowing = np.flatnonzero(~(_accepted(series, "WS") < _LIGHT) & np.isfinite(direction))
    iced, stuck = np.zeros((2, len(direction)), bool)
    for first, last in runs(np.abs(np.diff(direction[blowing])) < 0.01):
        hours, spell = last + 1 - first, slice(blowing[first], blowing[last] + 1)
        is_same = np.abs(direction[spell] - direction[spell.start]) < 0.01
        if hours >= iced_after and _mean(air[spell]) < _FROST:
            iced[spell] = is_same
        elif hours >= stuck_after:
            stuck[spell] = is_same
    own.mark(iced, Flag.ICED)
    own.mark(stuck, Flag.STUCK)


def beside_a_stop(speed: Series) -> Mask:
    """The hours next to iced cups or a long rest. Of such a step, the wind is not the suspect side."""
    stopped = has(speed.flags, Flag.ICED | Flag.STUCK)
    for first, end in runs(_at_rest(speed.observed)):
        stopped[first:end] |= end - first >= 3
    if speed.twin is not None:
        # Nor can a twin at rest speak against it.
        stopped |= _at_rest(speed.twin)
    return np.convolve(stopped, np.ones(5), "same") > 0


def _accepted(series: Mapping[str, Series], name: str) -> Floats:
    return (
        series[name].accepted if name in series else np.full(len(next(iter(series.values())).flags), np.nan)
    )


def _mean(values: Floats) -> float:
    present = values[np.isfinite(values)]
    return float(present.mean()) if len(present) else np.nan
