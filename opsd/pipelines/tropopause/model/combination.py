"""The model of both: a linear correction of the forecast, from what the imager sees.

A forecast errs mostly by misplacing its fronts. The imagery's fine detail shows where they are, so the main
terms are the forecast moved to where it fits that detail best. A second correction takes no imagery. It
serves the cells that have none, and shows how much of the gain is the imagery's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter, uniform_filter

from opsd.pipelines.tropopause.fields import Floats, Mask, fill_gaps

# All in cells. The scales of detail, the farthest move, and the moves that are thought usual.
_FINE, _COARSE = 1, 2.5
_REACH = 6
_USUAL_MOVES = (1, 3)
# The widths of the windows in which a move is judged. The wider one holds more evidence.
_WINDOWS = (21, 63)
# In K: the detail of a clear sky, which is mostly noise.
_LEAST_ROUGHNESS = 0.2
# In hPa: a forecast's error where its field is flat. It is assumed, until the site's scores resize it.
_LEAST_FORECAST_ERROR = 12


@dataclass(frozen=True)
class Correction:
    # One for each term.
    weights: list[float]
    # What turns `forecast_uncertainty` into its own.
    spread: float

    def applied(self, forecast: Floats, terms: Floats) -> Floats:
        """Pressure and its uncertainty, as (2, lat, lon)."""
        pressure = forecast + np.tensordot(self.weights, terms, 1)
        return np.stack([pressure, self.spread * forecast_uncertainty(forecast)], dtype=np.float32)


@dataclass(frozen=True)
class Combination:
    # From `imagery_detail` to `detail` of the tropopause.
    detail_weights: list[float]
    without: Correction
    # None if validation showed no gain from the imagery.
    with_imagery: Correction | None

    @classmethod
    def load(cls, details: dict[str, Any]) -> Self:
        sighted = details["with_imagery"]
        return cls(
            details["detail_weights"], Correction(**details["without"]), sighted and Correction(**sighted)
        )

    @property
    def method(self) -> str:
        return f"Forecast corrected {'with' if self.with_imagery else 'without'} the imagery"

    def without_imagery(self) -> Self:
        return replace(self, with_imagery=None)

    def predict(
        self, forecast: Floats, brightness: Floats | None, imager: Floats | None, trusted: Mask
    ) -> Floats:
        """`brightness` and the `imager`'s pressure have no gaps, and count in the `trusted` cells."""
        blind = self.without.applied(forecast, forecast_terms(forecast))
        if self.with_imagery is None or brightness is None or imager is None:
            return blind
        terms = all_terms(forecast, brightness, imager, trusted, self.detail_weights)
        return np.where(trusted, self.with_imagery.applied(forecast, terms), blind)


def forecast_uncertainty(forecast: Floats) -> Floats:
    """It grows with the forecast's variation nearby."""
    filled = _filled(forecast).astype(float)
    variance = _smooth(filled**2, 1.5) - _smooth(filled, 1.5) ** 2
    return np.sqrt(_LEAST_FORECAST_ERROR**2 + variance, dtype=np.float32)


def forecast_terms(forecast: Floats) -> Floats:
    """(term, lat, lon): what can remove a bias or a steady displacement, and sharpen or smooth."""
    filled = _filled(forecast)
    details = [filled - _smooth(filled, scale) for scale in (_FINE, _COARSE)]
    return np.stack([np.ones_like(filled), filled - _smooth(filled, _REACH), *details, *np.gradient(filled)])


def all_terms(
    forecast: Floats, brightness: Floats, imager: Floats, trusted: Mask, weights: list[float]
) -> Floats:
    """Those of the forecast, then those of the imagery."""
    filled = _filled(forecast)
    seen = np.tensordot(weights, imagery_detail(brightness), 1).astype(np.float32) * trusted
    departures = [_smooth(imager - filled, scale) for scale in (_FINE, _REACH)]
    return np.concatenate([forecast_terms(filled), [seen * filled, *departures, *_moves(filled, seen)]])


def detail(pressure: Floats) -> Floats:
    """The finest structure of a tropopause, as a share of its pressure."""
    logarithm = np.log(_filled(pressure))
    return logarithm - _smooth(logarithm, _FINE)


def imagery_detail(brightness: Floats) -> Floats:
    """Each channel's at two scales. It is weakened where cloud makes the image rough."""
    fine, coarse = (brightness - _smooth(brightness, scale) for scale in (_FINE, _COARSE))
    roughness = np.sqrt(_smooth(np.mean(fine**2, axis=0), 1.5) + _LEAST_ROUGHNESS**2)
    return np.concatenate([fine, coarse]) / roughness


def _moves(forecast: Floats, seen: Floats) -> list[Floats]:
    """What moving the forecast changes. Each is a mean over all moves, weighted by how well they fit."""

    def moved(field: Floats) -> Floats:
        return sliding_window_view(np.pad(field, _REACH, "edge"), field.shape).reshape(-1, *field.shape)

    steps = np.arange(-_REACH, _REACH + 1, dtype=np.float32)
    squared_lengths = np.add.outer(steps**2, steps**2).reshape(-1, 1, 1)
    pressures, details, changes = moved(forecast), moved(detail(forecast)), []
    for window in _WINDOWS:
        shared, ours, theirs = (
            uniform_filter(f, window, axes=(-2, -1)) for f in (details * seen, details**2, seen**2)
        )
        correlation = shared / np.sqrt(np.maximum(ours * theirs, 1e-16))
        for usual in _USUAL_MOVES:
            merit = window / 2 * correlation - squared_lengths / (2 * usual**2)
            odds = np.exp(merit - merit.max(axis=0))
            changes.append((odds * pressures).sum(axis=0) / odds.sum(axis=0) - forecast)
    return changes


def _filled(field: Floats) -> Floats:
    return fill_gaps(field[None])[0]


def _smooth(field: Any, cells: float) -> Floats:
    return gaussian_filter(field, cells, mode="nearest", axes=(-2, -1))
