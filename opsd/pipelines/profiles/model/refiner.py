"""A loaded refinement model: either corrector, with what validation allowed it and what it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.profiles.columns import FEATURES, SHAPE, SURFACE_FEATURES, Columns, Floats
from opsd.pipelines.profiles.consistency import reconcile
from opsd.pipelines.profiles.model.network import Network
from opsd.pipelines.profiles.model.trees import Trees
from opsd.science.grids import PRESSURE_LEVELS

# An input has drifted when it lies beyond the training range by this share of that range.
_DRIFT_MARGIN = 0.25
# The least margins, for a training set of dry air or open sea: K, g/kg and %; then K, masks and metres.
_LEAST_PROFILE_MARGIN = np.array([2, 0.05, 10])[:, None]
_LEAST_SURFACE_MARGIN = np.array([2] * (len(SURFACE_FEATURES) - 3) + [0.5, 0.5, 200])


class Corrector(Protocol):
    def corrections(self, columns: Columns, wanted: NDArray[np.bool_], threads: int) -> Floats:
        """Reference minus unrefined, for complete columns, at least where `wanted` (variable, level)."""


CORRECTORS: dict[str, Callable[[Path], Corrector]] = {"lightgbm": Trees, "network": Network}


@dataclass(frozen=True)
class Envelope:
    """The lowest and the highest of each input in training, along the last axis. NaN if never seen."""

    profiles: Floats
    surface: Floats
    lat: Floats
    lon: Floats

    def contains(self, columns: Columns) -> NDArray[np.bool_]:
        (south, north), (west, east) = self.lat, self.lon
        return (south <= columns.lat) & (columns.lat <= north) & (west <= columns.lon) & (columns.lon <= east)

    def drifted(self, columns: Columns) -> NDArray[np.bool_]:
        aloft = np.any(_far_outside(columns.profiles, self.profiles, _LEAST_PROFILE_MARGIN), axis=(0, 1))
        return aloft | np.any(_far_outside(columns.surface, self.surface, _LEAST_SURFACE_MARGIN), axis=0)

    def as_json(self) -> dict[str, Any]:
        return {
            name: np.ma.masked_invalid(a.astype(float).round(5)).tolist() for name, a in vars(self).items()
        }


@dataclass(frozen=True)
class Model:
    kind: str
    path: Path
    corrector: Corrector
    # The share of each correction that is applied, by variable and level.
    weights: Floats
    envelope: Envelope

    @classmethod
    def load(cls, path: Path, kind: str, details: dict[str, Any]) -> "Model":
        if details["features"] != list(FEATURES) or details["levels"] != PRESSURE_LEVELS.tolist():
            raise ValueError("its features or levels are not those of this release")
        weights = np.array(details["weights"], np.float32).reshape(SHAPE)
        if not ((weights >= 0) & (weights <= 1)).all():
            raise ValueError("its weights do not lie between 0 and 1")
        shapes = {"profiles": SHAPE, "surface": (len(SURFACE_FEATURES),), "lat": (), "lon": ()}
        ranges = {n: np.array(details["envelope"][n], np.float32).reshape(*s, 2) for n, s in shapes.items()}
        return cls(kind, path, CORRECTORS[kind](path), weights, Envelope(**ranges))

    def serves(self, columns: Columns) -> NDArray[np.bool_]:
        return columns.is_complete & self.envelope.contains(columns)

    def refine(self, columns: Columns, threads: int = 1) -> Floats:
        """The profiles as published. Columns that the model does not serve stay unrefined."""
        served = self.serves(columns)
        corrections = np.zeros_like(columns.profiles)
        corrections[..., served] = self.corrector.corrections(columns.take(served), self.weights > 0, threads)
        profiles = reconcile(columns.profiles, corrections, self.weights)
        profiles[..., ~served] = reconcile(columns.profiles[..., ~served])
        return profiles


def refined_levels(weights: Floats) -> NDArray[np.bool_]:
    """Which variables and levels the weights change. Relative humidity moves with either of the others."""
    temperature, vapour = weights[0] > 0, weights[1] + weights[2] > 0
    return np.stack([temperature, vapour, temperature | vapour])


def _far_outside(values: Floats, ranges: Floats, least_margin: NDArray[Any]) -> NDArray[np.bool_]:
    low, high = ranges[..., 0], ranges[..., 1]
    margin = np.maximum(_DRIFT_MARGIN * (high - low), least_margin).astype(np.float32)
    return (values < (low - margin)[..., None]) | (values > (high + margin)[..., None])
