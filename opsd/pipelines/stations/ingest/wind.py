"""Anemometers and vanes that ice has stopped."""

from collections.abc import Mapping

import numpy as np

from opsd.contract.product import has
from opsd.pipelines.stations.ingest.clock import Floats, Mask
from opsd.pipelines.stations.ingest.series import Series, runs
from opsd.pipelines.stations.variables import Flag

# In m/s: cups that are at rest, a light air, and a wind that turns any sound anemometer.
AT_REST, _LIGHT, _BLOWING = 0.2, 1.0, 3.0
# No gale ends within the hour in a dead calm.
_GALE = 8.0
_FROST = 0.5
# Rime and freezing snow need air that is near saturation over ice.
_MOIST = 80
# A site is sheltered if this share of the hours in which its cups turn have only a light air.
_SHELTERED = 0.25
# The hours at rest that mean ice, by whether the site is sheltered and whether the air is moist.
_ICED_AFTER = {(False, True): 3, (False, False): 6, (True, True): 6, (True, False): 24}
_VANE_ICED_AFTER, _VANE_STUCK_AFTER = 6, 24


def check_anemometer(series: Mapping[str, Series]) -> None:
    own = series["WS"]
    speed, air, humidity = own.accepted, _accepted(series, "Ta"), _accepted(series, "RH")
    turning = speed[speed > AT_REST]
    is_sheltered = bool((turning < _LIGHT).sum() > _SHELTERED * len(turning))
    iced, stuck = np.zeros((2, len(speed)), bool)
    for first, end in runs(speed <= AT_REST):
        twin = np.nan if own.twin is None else _mean(own.twin[first:end])
        if end - first < 3 and not twin >= _BLOWING:
            continue
        is_moist = not _mean(humidity[first:end]) < _MOIST
        is_sudden = first > 0 and speed[first - 1] >= _GALE
        is_proved = twin >= _BLOWING or is_sudden
        # A twin that turns slowly shows a true calm. One at rest may be iced too.
        is_long = end - first >= _ICED_AFTER[is_sheltered, is_moist] and not AT_REST < twin < _LIGHT
        is_frost = _mean(air[first:end]) < _FROST
        iced[first:end] = is_frost and (is_proved or is_long)
        stuck[first:end] = is_proved and not is_frost
    own.mark(iced, Flag.ICED)
    own.mark(stuck, Flag.STUCK)


def check_vane(series: Mapping[str, Series]) -> None:
    own = series["WD"]
    direction, air = own.accepted, _accepted(series, "Ta")
    if "WS" in series:
        # What stops the cups stops the vane beside them.
        is_iced = has(series["WS"].flags, Flag.ICED) & np.isnan(series["WS"].accepted)
        own.mark(is_iced & np.isfinite(direction), Flag.ICED)
    # In compass points or tens of degrees, a steady wind repeats its direction for a day.
    if len(np.unique(direction[np.isfinite(direction)].round())) <= 37:
        return
    is_blowing = ~(_accepted(series, "WS") < _LIGHT)
    iced, stuck = np.zeros((2, len(direction)), bool)
    for first, last in runs((np.abs(np.diff(direction)) < 0.01) & is_blowing[1:]):
        hours = last + 1 - first
        if hours >= _VANE_ICED_AFTER and _mean(air[first : last + 1]) < _FROST:
            iced[first : last + 1] = True
        elif hours >= _VANE_STUCK_AFTER:
            stuck[first : last + 1] = True
    own.mark(iced, Flag.ICED)
    own.mark(stuck, Flag.STUCK)


def lasting_rest(speed: Floats) -> Mask:
    result = np.zeros(len(speed), bool)
    for first, end in runs(speed <= AT_REST):
        result[first:end] = end - first >= 3
    return result


def _accepted(series: Mapping[str, Series], name: str) -> Floats:
    return (
        series[name].accepted if name in series else np.full(len(next(iter(series.values())).flags), np.nan)
    )


def _mean(values: Floats) -> float:
    present = values[np.isfinite(values)]
    return float(present.mean()) if len(present) else np.nan
