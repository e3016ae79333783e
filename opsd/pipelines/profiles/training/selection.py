"""Choosing, on validation days alone, which corrections are applied at each level."""

import numpy as np
from numpy.typing import NDArray

from opsd.learning.scores import block_bootstrap
from opsd.pipelines.profiles.columns import PRESSURE, SHAPE, Floats
from opsd.pipelines.profiles.consistency import reconcile
from opsd.pipelines.profiles.model.refiner import refined_levels
from opsd.pipelines.profiles.training.matchups import Matchups

# Weights of the corrections to temperature, mixing ratio and relative humidity.
_VAPOUR_BLENDS = [(0, 0), (1, 0), (0.75, 0.25), (0.5, 0.5), (0.25, 0.75), (0, 1)]
_CANDIDATES = np.array([(t, *blend) for t in (0, 1) for blend in _VAPOUR_BLENDS][1:], np.float32)
# With fewer validation days than this, hours are resampled instead of days.
_MIN_DAYS = 5


def choose_weights(
    validation: Matchups, corrections: Floats, min_soundings: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """The best admissible weights by variable and level, and where radiosondes had a say.

    Candidates are judged as they would be published. Each variable that a candidate changes must gain against
    ERA5 beyond chance, and must also gain against radiosondes where there are enough of them.
    """
    days = validation.time.astype("datetime64[D]")
    blocks = np.unique(days if np.unique(days).size >= _MIN_DAYS else validation.time, return_inverse=True)[1]
    analysed = np.where(validation.is_sounding, np.nan, validation.reference)
    heard = np.isfinite(validation.sounding + validation.profiles).sum(axis=-1) >= min_soundings
    weights = np.zeros(SHAPE, np.float32)
    for level in range(SHAPE[1]):
        profiles, pressure = validation.profiles[:, level], PRESSURE[level]
        unrefined = reconcile(profiles, pressure=pressure)
        before = _squares(unrefined, analysed[:, level], blocks)
        before_soundings = _squares(unrefined, validation.sounding[:, level], blocks).sum(axis=0)
        best = 0.0
        for candidate in _CANDIDATES:
            refined = reconcile(profiles, corrections[:, level], candidate, pressure)
            gain = before - _squares(refined, analysed[:, level], blocks)
            merit = np.sum(gain.sum(axis=0) / before.sum(axis=0).clip(min=1e-30))
            if merit <= best:
                continue
            after_soundings = _squares(refined, validation.sounding[:, level], blocks).sum(axis=0)
            gains = block_bootstrap(gain, block=1, confidence=0.9).low > 0
            gains &= ~heard[:, level] | (after_soundings < before_soundings)
            if gains[refined_levels(candidate)].all():
                best, weights[:, level] = merit, candidate
    return weights, heard


def published_error(validation: Matchups, corrections: Floats, weights: Floats) -> float:
    """The RMSE as published over the first guess's, as a geometric mean over the variables."""
    analysed = np.where(validation.is_sounding, np.nan, validation.reference)
    after, before = (
        np.nansum((profiles - analysed) ** 2, axis=(1, 2), dtype=np.float64).clip(min=1e-30)
        for profiles in (reconcile(validation.profiles, corrections, weights), reconcile(validation.profiles))
    )
    return float(np.exp(np.log(after / before).mean() / 2))


def _squares(values: Floats, reference: Floats, blocks: NDArray[np.intp]) -> NDArray[np.float64]:
    """Sums of squared errors, by block and variable."""
    return np.column_stack([np.bincount(blocks, row) for row in np.nan_to_num((values - reference) ** 2)])
