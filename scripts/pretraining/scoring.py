"""Scores on a run that the model has not seen. Its radiances are computed, and have noise and bias."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from opsd.learning.scores import Z90
from opsd.pipelines.tropopause.estimates import DRIFT_WIDENING
from opsd.pipelines.tropopause.fields import MAX_ZENITH
from opsd.pipelines.tropopause.prepare import CHANNELS
from opsd.pipelines.tropopause.pretrained.inputs import Patch
from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from opsd.science.grids import Grid
from scripts.pretraining.corpus import Belt, measured
from scripts.pretraining.optics import Array
from scripts.pretraining.real_scenes import MISCALIBRATION
from scripts.pretraining.scenes import Scene
from scripts.pretraining.states import LATITUDES, LONGITUDES, STEP

WIDE, SMALL, TIBET, MISCALIBRATED = "wide", "small", "tibet", "miscalibrated"
# The boxes that the model is shown, as south, north, west and width in degrees.
_BOXES = {
    WIDE: [(15, 60, west, 90) for west in range(0, 360, 90)],
    SMALL: [(south, south + 12.5, west, 35) for south in (20, 37.5) for west in range(0, 350, 35)],
    TIBET: [(27.5, 40, 70, 35)],
    MISCALIBRATED: [(15, 60, west, 90) for west in range(0, 360, 90)],
}
_SCORED_LATITUDES = 20, 50
_KM_PER_STEP = 111.2 * STEP


def errors(model: PretrainedModel, belts: Sequence[Belt]) -> pd.DataFrame:
    """A row for each scored cell of each case and satellite."""
    random, parts = np.random.default_rng(0), []
    for belt in belts:
        for case in _BOXES:
            if case == TIBET and not belt.is_northern:
                continue
            for satellite in CHANNELS:
                cells = pd.concat(_cells(model, scene, case, satellite, random) for scene in belt.scored)
                parts.append(cells.assign(run=belt.run, case=case, satellite=satellite))
    return pd.concat(parts, ignore_index=True)


def spread_factor(cells: pd.DataFrame) -> float:
    """What the network's own spread must be multiplied by for its intervals to hold nine labels in ten."""
    sound = cells[cells["case"].isin([WIDE, SMALL])]
    return float((sound["error"] / sound["spread"]).quantile(0.9)) / Z90


def summary(cells: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Mean absolute errors. `cells` has a column `factor` for each row's spread."""
    widening = np.where(cells["drifted"], DRIFT_WIDENING, 1)
    covered = cells["error"] <= Z90 * cells["factor"] * cells["spread"] * widening
    columns = [
        "error",
        "climatology_error",
        "gradient_error",
        "climatology_gradient_error",
        "covered",
        "drifted",
    ]
    # The two states of one run count as one.
    by_run = (
        cells.assign(covered=covered).groupby(list(dict.fromkeys([*by, "run"])), sort=False)[columns].mean()
    )
    means = by_run.groupby(by, sort=False).mean()
    return means.assign(gain=1 - means["error"] / means["climatology_error"])


def _cells(
    model: PretrainedModel, scene: Scene, case: str, satellite: str, random: np.random.Generator
) -> pd.DataFrame:
    boxes = [_box(scene, satellite, *box, random) for box in _BOXES[case]]
    patches, truth = [patch for patch, _ in boxes], np.array([tropopause for _, tropopause in boxes])
    if case == MISCALIBRATED:
        patches = [_miscalibrated(patch, random) for patch in patches]
    features = np.array([model.features(patch) for patch in patches])
    pressure, spread = model.estimate(model.network.estimate(features))
    grids = [Grid("", patch.lat, LONGITUDES[: truth.shape[-1]]) for patch in patches]
    usual = np.concatenate([model.climatology(np.array([scene.time]), grid) for grid in grids])
    imager = model.imagers[satellite]
    fields = {
        "error": np.abs(pressure - truth),
        "climatology_error": np.abs(usual - truth),
        "gradient_error": np.abs(np.gradient(pressure - truth, _KM_PER_STEP, axis=1)),
        "climatology_gradient_error": np.abs(np.gradient(usual - truth, _KM_PER_STEP, axis=1)),
        "spread": spread,
        "drifted": np.array([imager.log_density(patch.points()) for patch in patches]) < imager.least_density,
    }
    south, north = _SCORED_LATITUDES
    scored = [
        (p.zenith <= MAX_ZENITH) & ((p.lat > south - 1) & (p.lat < north + 2))[:, None] for p in patches
    ]
    return pd.DataFrame({name: field[np.array(scored)] for name, field in fields.items()})


def _box(
    scene: Scene,
    satellite: str,
    south: float,
    north: float,
    west: float,
    width: float,
    random: np.random.Generator,
) -> tuple[Patch, Array]:
    rows = np.flatnonzero((south <= LATITUDES) & (north >= LATITUDES))
    columns = round(west / STEP) + np.arange(round(width / STEP))
    return measured(scene, satellite, rows, columns, random)


def _miscalibrated(patch: Patch, random: np.random.Generator) -> Patch:
    kelvin = patch.kelvin.copy()
    kelvin[random.integers(len(kelvin))] += random.choice([-MISCALIBRATION, MISCALIBRATION])
    return replace(patch, kelvin=kelvin)
