"""Many draws of every belt, and the patches that training cuts from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.tropopause.model.interface import YEAR_DAYS, turns
from opsd.pipelines.tropopause.pretrained.inputs import Patch
from scripts.pretraining.optics import Array
from scripts.pretraining.scenes import Imagers, Scene
from scripts.pretraining.states import STEP, belt, hemispheres, read_states

# Standard deviations in K: of a pixel's noise, and of each channel's calibration in a scene.
NOISE, BIAS = 0.3, 1.0
_SCORED_DRAWS = 8


@dataclass(frozen=True)
class Belt:
    """One hemisphere of one state."""

    run: str
    is_northern: bool
    # With plateaus, and to learn from; with the real ground, and to score on.
    draws: list[Scene]
    scored: list[Scene]


def compute_corpus(data: Path, tables: Path, draws: int) -> list[Belt]:
    imagers, corpus = Imagers(data, tables), []
    for state in read_states(data):
        for half in hemispheres(state):
            random = np.random.default_rng(len(corpus))
            scored = [imagers.observe(belt(half, random), random) for _ in range(_SCORED_DRAWS)]
            learnt = [imagers.observe(belt(half, random), random, plateaus=True) for _ in range(draws)]
            corpus.append(Belt(state.attrs["run"], half.attrs["hemisphere"] == "north", learnt, scored))
    return corpus


def measured(
    scene: Scene,
    satellite: str,
    rows: NDArray[np.intp],
    columns: NDArray[np.intp],
    random: np.random.Generator,
) -> tuple[Patch, Array]:
    """Some cells with an instrument's noise and bias, and their tropopause. They count as `STEP` apart."""
    cells = np.ix_(rows, columns % scene.zenith.shape[1])
    kelvin = scene.brightness[satellite][:, *cells]
    errors = NOISE * random.standard_normal(kelvin.shape, np.float32)
    errors += BIAS * random.standard_normal((len(kelvin), 1, 1), np.float32)
    lat = scene.lat[rows].mean() + STEP * (np.arange(rows.size) - (rows.size - 1) / 2)
    season = float(turns(np.asarray(scene.time), YEAR_DAYS))
    patch = Patch(satellite, kelvin + errors, scene.zenith[cells], scene.elevation[cells], lat, season)
    return patch, scene.tropopause[cells]


def whole(scene: Scene) -> list[NDArray[np.intp]]:
    """All its rows and columns."""
    return [np.arange(size) for size in scene.zenith.shape]
