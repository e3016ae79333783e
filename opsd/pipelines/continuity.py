"""Whether a scene's imagery follows from that of the hours before, as weather does.

The verdict depends only on which scenes there are, and never on earlier verdicts or the order of arrival.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.imagers import agri, ami

Array = NDArray[np.floating]

_NODES_A_SIDE = 40
_KM_PER_DEGREE = 111
# In um. Sunlight changes shorter waves by tens of kelvin in an hour.
_SUNLIT_BELOW = 5
# Noise alone repeats a node's value about once in a hundred times.
_FROZEN_SHARE, _LEAST_FROZEN_NODES = 0.25, 4
# Weather from so far away can enter a box in an hour.
_KM_PER_HOUR = 120
# One hour compares nearly the same pairs of scenes as the hour before.
_PAIRS_KEPT = 256


@dataclass(frozen=True, eq=False)
class Glimpse:
    """Enough of a scene to compare it with others."""

    time: np.datetime64
    satellite: str
    grid: str
    channels: tuple[str, ...]
    lat: Array
    lon: Array
    # (channel, lat, lon).
    kelvin: Array

    @cached_property
    def wavelengths(self) -> Array:
        """In um."""
        if self.satellite in agri.WAVELENGTHS:
            return np.array(agri.WAVELENGTHS[self.satellite])
        return 1e4 / np.array([ami.CALIBRATIONS[channel].wavenumber for channel in self.channels])

    @cached_property
    def is_whole(self) -> NDArray[np.bool_]:
        """The nodes that have every channel that can jump."""
        return ~np.isnan(self.kelvin[self.wavelengths > _SUNLIT_BELOW].sum(axis=0))


def glimpse(scene: xr.Dataset) -> Glimpse:
    rows, columns = (
        slice(None, None, math.ceil(scene.sizes[axis] / _NODES_A_SIDE)) for axis in ("lat", "lon")
    )
    return Glimpse(
        scene["time"].values.flat[0],
        scene.attrs["satellite"],
        scene.attrs["grid"],
        tuple(map(str, scene["channel"].values)),
        scene["lat"].values[rows],
        scene["lon"].values[columns],
        scene["brightness_temperature"].values[:, rows, columns].copy(),
    )


def suspicion(now: Glimpse, earlier: Sequence[Glimpse]) -> str:
    """What is wrong with a scene, given those before it from the oldest on; empty if nothing is."""
    originals: list[Glimpse] = []
    for other in earlier:
        if (other.satellite, other.grid) == (now.satellite, now.grid) and not _repetition(other, originals):
            originals.append(other)
    return _repetition(now, originals) or _jump(now, originals)


def _repetition(now: Glimpse, earlier: Sequence[Glimpse]) -> str:
    return next(filter(None, (_repeats(now, other) for other in earlier)), "")


@lru_cache(_PAIRS_KEPT)
def _repeats(now: Glimpse, other: Glimpse) -> str:
    least = np.maximum(_FROZEN_SHARE * np.isfinite(now.kelvin).sum(axis=(1, 2)), _LEAST_FROZEN_NODES)
    is_frozen = (now.kelvin == other.kelvin).sum(axis=(1, 2)) >= least
    if not is_frozen.any():
        return ""
    stamp = np.datetime_as_string(other.time, "m", "UTC")
    return f"frozen: {_named(now.channels, is_frozen)} as in the scan of {stamp}"


def _jump(now: Glimpse, earlier: Sequence[Glimpse]) -> str:
    """A scene is suspect if jumps that were not undone part it from at least half of the earlier ones.

    So a return to the old level passes at once, and a new level passes once it has become the usual one.
    """
    if np.isnan(now.kelvin).all():
        return ""
    chain = [other for other in earlier if (other.is_whole & now.is_whole).any()]
    if not chain:
        return ""
    # Newest first, so that each running sum is what has happened since one of the earlier scenes.
    moved, limits = np.stack([movement(*pair) for pair in pairwise([*chain, now])][::-1], axis=1)
    has_jumped = np.logical_or.accumulate(np.abs(moved) > limits)
    # Weather can hide a part of the step that undoes a jump.
    offsets = np.where(np.abs(moved) > limits / 2, moved, 0).cumsum(axis=0)
    is_apart = has_jumped & (np.abs(offsets) > _limits(now, now.is_whole, hours=1))
    if is_apart.any(axis=(1, 2)).mean() < 0.5:
        return ""
    jumped = _named(now.channels, is_apart.any(axis=(0, 1)))
    return f"jumped: {jumped} by up to {np.abs(offsets[is_apart]).max():.0f} K against the hours before"


@lru_cache(_PAIRS_KEPT)
def movement(before: Glimpse, after: Glimpse) -> Array:
    """How far the channels moved in K, and then how far weather could move them; each is (2, channel).

    The first row is the median change. The second is the part of it that other channels do not share: cloud
    and sunshine move several at once, and a calibration often only one.
    """
    shared = before.is_whole & after.is_whole
    if not shared.any():
        return np.zeros((2, 2, len(after.channels)))
    change = np.median((after.kelvin - before.kelvin)[:, shared], axis=1)
    change[after.wavelengths < _SUNLIT_BELOW] = 0
    others = np.where(np.eye(change.size), 0, change)
    is_window = _is_window(after.wavelengths)
    usual = np.where(is_window, np.median(change[is_window]), change.clip(others.min(1), others.max(1)))
    hours = (after.time - before.time) / np.timedelta64(1, "h")
    return np.array([[change, change - usual], _limits(after, shared, float(hours))])


def _limits(scene: Glimpse, nodes: NDArray[np.bool_], hours: float) -> Array:
    """Each is what noise and the sun can do, plus what new weather can in the share that it replaces."""
    lat, lon = scene.lat[nodes.any(axis=1)], scene.lon[nodes.any(axis=0)]
    side_km = _KM_PER_DEGREE * min(np.ptp(lat), np.ptp(lon) * np.cos(np.radians(lat.mean())))
    replaced = min(hours * _KM_PER_HOUR / max(side_km, 1), 1)
    # The more a channel sees of the ground, the more it can change.
    is_window, is_upper, is_vapour = (
        _is_window(scene.wavelengths),
        scene.wavelengths < 6.5,
        scene.wavelengths < 8,
    )
    by_sun = np.select([is_upper, is_vapour, is_window], [2, 4 * hours, 12 * hours], 8 * hours)
    by_weather = np.select([is_upper, is_vapour], [60, 90], 130)
    return np.array([by_sun + by_weather * replaced, 3 + np.where(is_window, 15, 7) * replaced])


def _is_window(wavelengths: Array) -> NDArray[np.bool_]:
    """Beyond water vapour's band and short of carbon dioxide's, but for ozone's."""
    return (wavelengths > 8) & (wavelengths < 13) & (np.abs(wavelengths - 9.6) > 0.5)


def _named(channels: Sequence[str], is_meant: NDArray[np.bool_]) -> str:
    return "all channels" if is_meant.all() else ", ".join(np.array(channels)[is_meant])
