"""Shortwave against the sun and against its reflection, and net radiation from its four parts."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opsd.pipelines.stations.ingest.clock import HOUR, Mask
from opsd.pipelines.stations.ingest.series import Series, runs
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import RADIATION, REJECTIONS, VARIABLES, Flag
from opsd.science.sun import top_of_atmosphere

# Cloud edges and snowy slopes add to the sun's own light: by this factor, and these W/m2.
_BRIGHTEST = (1.2, 60)
# A clock is suspect if two days have this many hours that are too bright, and as many that are too dark.
_HOURS_OF_A_WRONG_CLOCK = 4
# No surface reflects more than it gets, but for the two sensors' errors: this factor, and these W/m2.
_WHITEST = (1.02, 5)
# In W/m2. Below these, readings are too small to compare.
_DEAD, _TWILIGHT, _DAYLIGHT = 1, 20, 200
# With no sensor that faces down, light is a share of that hour's on the best of the days around. A spell is
# dim under the first share, and is snow if its mean is under the second, or the third in air too dry for fog.
_DIM, _UNDER_SNOW, _UNDER_THIN_SNOW = 0.33, 0.15, 0.2
_FOG = 90
_DAYS_AROUND = 7


def check_shortwave(series: Mapping[str, Series], start: int, settings: StationSettings) -> None:
    own = series["SW"]
    # The most from half an hour before each hour to half an hour after, since clocks are that loose.
    halves = start + HOUR // 2 * np.arange(-1, 2 * len(own.flags) + 2)
    sun = sliding_window_view(top_of_atmosphere(halves, settings.latitude, settings.longitude), 5)[::2].max(
        axis=1
    )
    too_bright = own.accepted > _BRIGHTEST[0] * sun + _BRIGHTEST[1]
    own.mark(too_bright, Flag.AGAINST_SUN)
    if (wrong_clock := _wrong_clock(too_bright, (own.observed < _TWILIGHT / 2) & (sun > _DAYLIGHT))).any():
        for name, other in series.items():
            other.mark(
                wrong_clock, Flag.CLOCK_SUSPECT | (Flag.AGAINST_SUN if name in ("SW", "SW_OUT") else 0)
            )
    covered = _darker_than_the_ground(own, series["SW_OUT"]) if "SW_OUT" in series else _dark_in_frost(series)
    own.mark(covered, Flag.COVERED)
    for first, end in runs(own.accepted < _DEAD):
        # Neither cloud nor a mountain's shadow is as dark as night.
        if (sun[first:end] > 2 * _DAYLIGHT).sum() >= 3:
            own.flags[first:end][sun[first:end] > 0] |= Flag.STUCK.value


def _wrong_clock(too_bright: Mask, too_dark: Mask) -> Mask:
    """The days around sunshine at night. A failing sensor may shine too, but it brings no night by day."""
    bright, dark = (np.convolve(hours, np.ones(49), "same") for hours in (too_bright, too_dark))
    is_shifted = too_bright & (np.fmin(bright, dark) >= _HOURS_OF_A_WRONG_CLOCK)
    return np.convolve(is_shifted, np.ones(49), "same") > 0


def _darker_than_the_ground(incoming: Series, reflected: Series) -> Mask:
    """Snow lies on the upper dome, and none on the lower."""
    down, up = incoming.accepted, reflected.accepted
    is_sure = (up > _TWILIGHT) & (up > _WHITEST[0] * down + _WHITEST[1])
    covered = np.zeros(len(down), bool)
    for first, end in runs((up > _TWILIGHT / 2) & (up > down)):
        covered[first:end] = is_sure[first:end].any()
    is_day = np.fmax(up, down) > _DAYLIGHT
    if is_day.sum() > 24 and covered[is_day].mean() > 0.9:
        # No snow stays for good. The two are swapped, or one is badly scaled.
        reflected.mark(covered, Flag.IMPLAUSIBLE)
    return covered


def _dark_in_frost(series: Mapping[str, Series]) -> Mask:
    """The best of the days around knows the mountains' shadows."""
    light = series["SW"].accepted
    covered = np.zeros(len(light), bool)
    if "Ta" not in series:
        return covered
    days = np.pad(light.reshape(-1, 24), ((_DAYS_AROUND, _DAYS_AROUND), (0, 0)), constant_values=np.nan)
    best = np.fmax.reduce(sliding_window_view(days, 2 * _DAYS_AROUND + 1, axis=0), axis=-1).ravel()
    share = light / np.where(best > _DAYLIGHT, best, np.nan)
    is_dry = series["RH"].accepted < _FOG if "RH" in series else np.zeros(len(light), bool)
    for first, end in runs((share < _DIM) & (series["Ta"].accepted < 0)):
        darkest = _UNDER_THIN_SNOW if is_dry[first:end].mean() >= 0.5 else _UNDER_SNOW
        covered[first:end] = end - first >= 3 and share[first:end].mean() < darkest
    return covered


def net_radiation(series: Mapping[str, Series]) -> Series | None:
    """The table's own, or else the sum of the parts. Either way it bears what was found against its parts."""
    net = series.get("Rn")
    if net and "SW" in series:
        # The snow that covers a pyranometer covers the net radiometer too.
        net.mark(
            (series["SW"].flags & Flag.COVERED.value != 0) & np.isnan(series["SW"].accepted), Flag.COVERED
        )
    if not all(name in series for name in RADIATION):
        return net
    total = _sum_of_parts(series)
    if net is None:
        return total
    is_adjusted = (total.flags & ~net.flags & Flag.ADJUSTED.value) != 0
    differences = np.abs(net.observed - total.observed)[~is_adjusted]
    if np.isfinite(differences).any() and np.nanmedian(differences) < 1:
        # The logger made the same sum.
        inherited = REJECTIONS & ~Flag.TOO_FEW_SAMPLES
        net.flags |= total.flags * np.isfinite(net.observed) & inherited.value
        net = net.overlaid(total, is_adjusted)
    return net.overlaid(total, ~net.logged, Flag.STAND_IN)


def _sum_of_parts(series: Mapping[str, Series]) -> Series:
    parts = [series[name] for name in RADIATION]
    observed = np.sum([sign * series[name].observed for name, sign in RADIATION.items()], axis=0)
    # What the operator accepted of a part is no longer held against the sum.
    forgiven = (REJECTIONS | Flag.ACCEPTED).value
    flags = [np.where(part.flags & Flag.ACCEPTED.value, part.flags & ~forgiven, part.flags) for part in parts]
    total = Series(
        observed,
        np.bitwise_or.reduce(flags) * np.isfinite(observed),
        np.logical_and.reduce([part.logged for part in parts]),
        parts[0].instant,
        ["{} - {} + {} - {}".format(*(part.columns[0] for part in parts))],
    )
    total.mark((observed < VARIABLES["Rn"].low) | (observed > VARIABLES["Rn"].high), Flag.OUT_OF_RANGE)
    return total
