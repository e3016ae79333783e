"""Fitting the pretrained model to some of the belts.

Six runs are little weather, and a network soon knows them by heart. So each patch is moved, stretched,
mirrored and holed at random.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torch.nn import functional

from opsd.learning.torch_loop import Loop, Plan
from opsd.pipelines.tropopause.fields import MAX_ZENITH
from opsd.pipelines.tropopause.model.interface import YEAR_DAYS
from opsd.pipelines.tropopause.prepare import CHANNELS
from opsd.pipelines.tropopause.pretrained.inputs import Patch
from opsd.pipelines.tropopause.pretrained.model import ImagerStatistics, PretrainedModel, annual_harmonics
from opsd.pipelines.tropopause.pretrained.network import LEVELS, OddsNetwork
from scripts.pretraining.corpus import Belt, measured, whole
from scripts.pretraining.optics import Array
from scripts.pretraining.states import LATITUDES

Batch = tuple[Tensor, Tensor, Tensor]

# In cells: the paper's box twice, a small one, and up to nearly the largest that a site can ask for.
_SHAPES = (6, 14), (6, 14), (4, 5), (10, 20), (16, 28), (22, 32)
_CELLS_PER_BATCH = 3200
# Standard deviations: of the logarithm of a patch's width, and of its latitude and date.
_STRETCH, _SHIFT_DEGREES, _SHIFT_DAYS = 0.2, 2.5, 20
# In K, beyond the bias that is expected. It makes the network lean on patterns, which no calibration moves.
_MORE_BIAS = 2.0
_MIRRORED_SHARE, _MOST_HOLES = 0.4, 0.25
# Combinations of channels that vary less than this, in K2, are drowned by calibration.
_BIAS_VARIANCE = 1.0
_MIXTURE_PARTS, _MIXTURE_POINTS, _OUTSIDE_SHARE = 40, 60_000, 0.002
_LOG_LEVELS = torch.from_numpy(np.log(LEVELS))[:, None, None]
# Errors are scored in hPa, of which the lower levels hold more.
_LEVEL_WEIGHTS = (_LOG_LEVELS / 2).exp() / (_LOG_LEVELS / 2).exp().mean()


def fit(belts: Sequence[Belt], steps: int) -> PretrainedModel:
    """A model whose uncertainty is not yet scaled."""
    torch.manual_seed(0)
    imagers = {satellite: _imager_statistics(belts, satellite) for satellite in CHANNELS}
    model = PretrainedModel(OddsNetwork(), imagers, _seasons(belts), spread_factor=1)
    _train(model, belts, steps)
    return model


def _train(model: PretrainedModel, belts: Sequence[Belt], steps: int) -> None:
    network = model.network
    # Each run counts once, however many of its states there are.
    belts_of = Counter(belt.run for belt in belts)
    weights = np.array([1 / belts_of[belt.run] for belt in belts]) / len(belts_of)

    def batches(random: np.random.Generator) -> Iterator[Batch]:
        for step in range(steps):
            shape = _SHAPES[step % len(_SHAPES)]
            chosen = random.choice(len(belts), min(_CELLS_PER_BATCH // np.prod(shape), 32), p=weights)
            patches, labels = zip(*(_varied(belts[at], shape, random) for at in chosen), strict=True)
            features = [model.features(patch) for patch in patches]
            scored = [patch.zenith <= MAX_ZENITH for patch in patches]
            yield _tensor(features), _tensor(labels), _tensor(scored)

    def loss(batch: Batch) -> Tensor:
        features, pressure, scored = batch
        # A label a hair from a level is on both sides of it.
        is_above = torch.sigmoid((_LOG_LEVELS - pressure.log()[:, None]) / 0.03)
        entropy = functional.binary_cross_entropy_with_logits(network(features), is_above, reduction="none")
        return ((entropy * _LEVEL_WEIGHTS).mean(dim=1) * scored).sum() / scored.sum()

    plan = Plan(epochs=1, batches_per_epoch=steps, rate=4e-3, weight_decay=0.3, bfloat16=True)
    # No run is held back to stop on: the last weights are the ones.
    Loop(network, plan).run(batches, loss, validate=lambda _: 0)


def _tensor(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.array(arrays, np.float32))


def _varied(belt: Belt, shape: tuple[int, int], random: np.random.Generator) -> tuple[Patch, Array]:
    scene = belt.draws[random.integers(len(belt.draws))]
    (height, width), (all_rows, all_columns) = shape, scene.zenith.shape
    # The southern edge is drawn more often, since most boxes lie there.
    rows = max(random.integers(-2, all_rows - height + 1), 0) + np.arange(height)
    is_mirrored = random.random() < _MIRRORED_SHARE
    step = random.lognormal(0, _STRETCH) * (-1 if is_mirrored else 1)
    columns = np.floor(random.uniform(0, all_columns) + step * np.arange(width)).astype(int)
    satellite = list(CHANNELS)[random.integers(len(CHANNELS))]
    patch, tropopause = measured(scene, satellite, rows, columns, random)
    patch.kelvin[:, random.random(shape) < random.uniform(0, _MOST_HOLES)] = np.nan
    patch.kelvin[:] += random.normal(0, _MORE_BIAS, (len(patch.kelvin), 1, 1))
    lat = patch.lat + random.normal(0, _SHIFT_DEGREES)
    season = patch.season + random.normal(0, _SHIFT_DAYS / YEAR_DAYS)
    return replace(patch, lat=lat, season=season, is_mirrored=is_mirrored), tropopause


def _imager_statistics(belts: Sequence[Belt], satellite: str) -> ImagerStatistics:
    random = np.random.default_rng(0)
    scenes = [scene for belt in belts for scene in belt.draws]
    patches = (measured(scene, satellite, *whole(scene), random)[0] for scene in scenes)
    points = np.concatenate([patch.points()[patch.zenith <= MAX_ZENITH][::7] for patch in patches])
    fitted, held_out = np.array_split(random.permutation(points)[: 2 * _MIXTURE_POINTS].astype(float), 2)

    kelvin = fitted[:, : len(CHANNELS[satellite])]
    variances, vectors = np.linalg.eigh(np.cov(kelvin.T))
    whitener = vectors / np.sqrt(variances + _BIAS_VARIANCE) @ vectors.T
    # The floor keeps a part that lies wholly at sea level from being infinitely thin.
    mixture = GaussianMixture(_MIXTURE_PARTS, reg_covar=0.01, tol=0.01, random_state=0).fit(fitted)
    precisions = mixture.precisions_cholesky_
    log_peaks = np.log(mixture.weights_) + np.log(np.diagonal(precisions, axis1=1, axis2=2)).sum(axis=1)
    arrays = kelvin.mean(axis=0), whitener, mixture.means_, precisions, log_peaks, [-np.inf]
    statistics = ImagerStatistics(*(np.array(array, np.float32) for array in arrays))
    least = np.quantile(statistics.log_density(held_out), [_OUTSIDE_SHARE])
    return replace(statistics, least_density=least.astype(np.float32))


def _seasons(belts: Sequence[Belt]) -> Array:
    """The climatology: at each latitude, a mean and one annual harmonic."""
    scenes = [belt.scored[0] for belt in belts]
    terms = annual_harmonics(np.array([scene.time for scene in scenes]))
    zonal_means = [np.interp(LATITUDES, scene.lat, scene.tropopause.mean(axis=1)) for scene in scenes]
    return np.vstack([LATITUDES, np.linalg.lstsq(terms, zonal_means)[0]], dtype=np.float32)
