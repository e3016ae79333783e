"""The bundled network's inputs, made in one way for training and for serving."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.tropopause.fields import MAX_ZENITH, Floats
from opsd.pipelines.tropopause.prepare import CHANNELS

# Every imager has features of its own: its channels, their departures from the patch's mean, and a mark that
# says that they are there.
_SIZES = [2 * len(channels) + 1 for channels in CHANNELS.values()]
_FIRST = dict(zip(CHANNELS, np.cumsum([0, *_SIZES]), strict=False))
_CONTEXT = ("elevation", "secant", "latitude", "winter", "poleward_of_jet", "eastward")
FEATURES = sum(_SIZES) + len(_CONTEXT)
# The jet is furthest south in early February, and swings about its mean latitude by so many degrees.
_DEEPEST_WINTER = 0.096
_JET_LATITUDE, _JET_SWING, _JET_WIDTH = 35, 5, 6


@dataclass(frozen=True)
class Patch:
    """What one imager sees of some cells."""

    satellite: str
    # (channel, lat, lon) in K; NaN where there is no input.
    kelvin: Floats
    # (lat, lon), in degrees and m.
    zenith: Floats
    elevation: Floats
    lat: NDArray[np.floating]
    # The share of the year that has passed.
    season: float
    # Training also sees weather in a mirror, which runs westward.
    is_mirrored: bool = False

    @property
    def secant(self) -> NDArray[np.floating]:
        return 1 / np.cos(np.radians(np.minimum(self.zenith, MAX_ZENITH)))

    def points(self) -> Floats:
        """Each cell's channels and what most shapes them, as (lat, lon, axis)."""
        return np.stack([*self.kelvin, self.secant, self.elevation / 1000], axis=-1)

    def features(self, mean: Floats, whitener: Floats) -> Floats:
        """(feature, lat, lon), each of order 1. A cell that is not seen keeps only its place and season."""
        features = np.zeros((FEATURES, *self.zenith.shape), np.float32)
        seen = (self.zenith <= MAX_ZENITH) & np.isfinite(self.kelvin[0])
        channels = whitener @ (self.kelvin[:, seen] - mean[:, None])
        # No bias of calibration moves these, so the network can trust their fine differences.
        departures = 2 * (channels - channels.sum(axis=1, keepdims=True) / max(seen.sum(), 1))
        first, mark = _FIRST[self.satellite], _FIRST[self.satellite] + 2 * len(channels)
        features[first:mark, seen] = np.vstack([channels, departures])
        features[mark] = seen

        lat, winter = self.lat[:, None], np.cos(2 * np.pi * (self.season - _DEEPEST_WINTER))
        context = {
            "elevation": self.elevation / 3000,
            "secant": self.secant - 1.7,
            "latitude": (lat - 38) / 12,
            "winter": winter,
            "poleward_of_jet": np.tanh((lat - _JET_LATITUDE + _JET_SWING * winter) / _JET_WIDTH),
            "eastward": -1 if self.is_mirrored else 1,
        }
        for index, name in enumerate(_CONTEXT, sum(_SIZES)):
            features[index] = context[name]
        return features
