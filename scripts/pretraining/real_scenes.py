"""How real measurements lie among the computed ones. They are only ever measured, and never learnt from."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from opsd.imagers import agri, ami
from opsd.pipelines.tropopause.fields import MAX_ZENITH, grid_of
from opsd.pipelines.tropopause.model.interface import Imagery, predict_all
from opsd.pipelines.tropopause.prepare import CHANNELS
from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.science.grids import regular_grid
from opsd.science.regridding import plan_grid
from scripts.pretraining.corpus import Belt
from scripts.pretraining.optics import Array
from scripts.pretraining.scenes import Scene

MISCALIBRATION = 10
_INSIDE_QUANTILE = 0.99


def read_real(data: Path) -> list[Imagery]:
    return [_fy4b_box(data), _gk2a_typhoon(data), _fy4a_point(data)]


def inside_shares(imagery: Imagery, belts: Sequence[Belt], held_out_run: str) -> list[float]:
    """The share of cells inside the training data: as measured, then with 10 K added to each channel in turn.

    The channels are whitened. A cell is inside if its nearest training point is no farther than that of 99 %
    of a held-out run's points. None of these has noise or bias.
    """

    def points(scenes: list[Scene]) -> Array:
        return np.concatenate([s.brightness[imagery.satellite][:, s.zenith <= MAX_ZENITH].T for s in scenes])

    learnt = points([scene for belt in belts if belt.run != held_out_run for scene in belt.draws])
    held_out = points([scene for belt in belts if belt.run == held_out_run for scene in belt.scored])
    variances, vectors = np.linalg.eigh(np.cov(learnt.T))
    whitener = vectors / np.sqrt(variances)
    tree = KDTree(learnt @ whitener)
    reach = np.quantile(tree.query(held_out[::4] @ whitener)[0], _INSIDE_QUANTILE)
    shares = []
    for variant in _miscalibrated(imagery):
        cells = np.moveaxis(variant.brightness, 1, -1).reshape(-1, len(whitener))
        shares.append(float(np.isfinite(tree.query(cells @ whitener, distance_upper_bound=reach)[0]).mean()))
    return shares


def flagged_shares(imagery: Imagery, model: PretrainedModel) -> list[float]:
    """The share of cells with the product's `drift` flag, for the same cases as `inside_shares`."""
    return [float(model.drifted(variant).mean()) for variant in _miscalibrated(imagery)]


def bias_shifts(imagery: Imagery, model: PretrainedModel) -> Array:
    """How far a scene's map moves on average, in hPa, under each pattern of channels 1 K up or down."""
    patterns = np.array(list(product([-1, 1], repeat=len(imagery.channels))), np.float32)
    biased = replace(imagery[[0] * len(patterns)], brightness=imagery.brightness + patterns[..., None, None])
    return np.abs(predict_all(model, biased)[0] - model.predict(imagery)[0]).mean(axis=(1, 2))


def _miscalibrated(imagery: Imagery) -> list[Imagery]:
    offsets = MISCALIBRATION * np.eye(len(imagery.channels), dtype=np.float32)[..., None, None]
    return [imagery, *(replace(imagery, brightness=imagery.brightness + offset) for offset in offsets)]


def _fy4b_box(data: Path) -> Imagery:
    grid, channels, longitude = grid_of(TropopauseSettings()), CHANNELS["FY-4B"], 105.0
    with h5py.File(data / "fy4/fy4b_20250226T0700_tbb_tibet.h5") as file:
        images = np.array([file[channel][:] for channel in channels]) * 0.01
        top, left = int(file.attrs["first_line"]), int(file.attrs["first_column"])
    window = slice(top, top + images.shape[1]), slice(left, left + images.shape[2])
    plan = plan_grid(agri.disk_view(longitude).crop(window), grid)
    kelvin = plan.spread(plan.blend(images[:, plan.rows, plan.columns]))
    return Imagery("FY-4B", longitude, grid, channels, np.array(["2025-02-26T07"], "M8[s]"), kelvin[None])


def _gk2a_typhoon(data: Path) -> Imagery:
    grid = grid_of(TropopauseSettings(south=20.5, north=29.5, west=142.5, east=151))
    start, channels = datetime(2023, 8, 9, 0, 34, tzinfo=UTC), CHANNELS["GK2A"]
    paths = [
        data / f"gk2a/original_la/gk2a_ami_le1b_{name}_la020ge_{start:%Y%m%d%H%M}.nc" for name in channels
    ]
    kelvin = np.array(
        [ami.read_channel(path, grid, name, start) for path, name in zip(paths, channels, strict=True)]
    )
    return Imagery(
        "GK2A", ami.LONGITUDE, grid, channels, np.array(["2023-08-09T00:34"], "M8[s]"), kelvin[None]
    )


def _fy4a_point(data: Path) -> Imagery:
    """A year at the place that its view angles give, which is not the one that its source names."""
    rows, channels = pd.read_csv(data / "fy4/fy4a_one_point_2021.csv.gz"), CHANNELS["FY-4A"]
    # Terrain needs a second node each way to have a slope.
    grid = regular_grid(29.4, 29.41, 80.8, 80.81, 0.01, 0.01)
    kelvin = np.tile(rows[list(channels)].to_numpy(np.float32)[..., None, None], grid.shape)
    return Imagery("FY-4A", 104.7, grid, channels, pd.to_datetime(rows["time"]).to_numpy(), kelvin)
