"""Fitting the model of both, and asking validation whether the imagery adds anything."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsd.contract.training import Fitted, Sample, TrainingJob
from opsd.errors import OpsdError
from opsd.learning.scores import Z90, block_bootstrap
from opsd.pipelines.tropopause.fields import Floats, Mask
from opsd.pipelines.tropopause.model import combination
from opsd.pipelines.tropopause.model.combination import Combination, Correction
from opsd.pipelines.tropopause.model.interface import Imagery
from opsd.pipelines.tropopause.model.samples import scored_reference, surface_of, thinned
from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from opsd.pipelines.tropopause.settings import FORECAST, TWO_PVU
from opsd.registry.bundle import BUNDLED, open_bundle

# Some thirty weights need no more.
_MOST_SCENES = 400
# Ridge penalties, as a share of each term's own mean square.
_DETAIL_PENALTY = 1e-4
_PENALTIES = (0.01, 0.1, 1, 100)
# Validation also chooses the penalty, which flatters any gain a little.
_LEAST_GAIN = 0.02


class _Hour(NamedTuple):
    forecast: Floats
    brightness: Floats
    imager: Floats
    reference: Floats
    # The cells that have imagery, a forecast and a reference.
    known: Mask


def fit_combination(
    train: Sequence[Sample], validation: Sequence[Sample], out: Path, job: TrainingJob, reach_months: int
) -> Fitted:
    bundle = open_bundle(BUNDLED / "tropopause")
    bundle.verify()
    imager = PretrainedModel.load(bundle.path, bundle.manifest.details)
    hours, checks = _read(train, imager, job, "training"), _read(validation, imager, job, "validation")

    details = [combination.imagery_detail(hour.brightness) for hour in hours]
    targets = [combination.detail(hour.reference) for hour in hours]
    (detail_weights,) = _ridge(hours, details, targets, [_DETAIL_PENALTY])
    both = [*hours, *checks]
    without, blind = _correction(hours, checks, [combination.forecast_terms(hour.forecast) for hour in both])
    terms = [combination.all_terms(h.forecast, h.brightness, h.imager, h.known, detail_weights) for h in both]
    with_imagery, sighted = _correction(hours, checks, terms)
    gain = block_bootstrap((1 - _LEAST_GAIN) * blind - sighted, confidence=0.8)
    model = Combination(detail_weights, without, with_imagery if gain.low > 0 else None)

    out.mkdir(parents=True, exist_ok=True)
    label = train[0].reference().attrs["label"]
    bare = np.mean([np.mean((hour.forecast - hour.reference)[hour.known] ** 2) for hour in checks])
    description = (
        f"{model.method}, by ridge regression on {len(hours)} scenes. Its label is {label}. "
        "It holds the bundled model's weights unchanged, for the imager's estimate.\n\n"
        f"Validation RMSE: {bare**0.5:.1f} hPa for the forecast, {blind.mean() ** 0.5:.1f} corrected "
        f"without the imagery, and {sighted.mean() ** 0.5:.1f} with it."
    )
    record = {"combination": asdict(model), "pretrained": imager.save(out), "label": label}
    return Fitted("combination", record, description, TWO_PVU, reach_months)


def _read(samples: Sequence[Sample], imager: PretrainedModel, job: TrainingJob, part: str) -> list[_Hour]:
    samples, hours = thinned(samples, _MOST_SCENES), []
    for done, sample in enumerate(samples, 1):
        scene, labelled = sample.scene(), sample.reference()
        if surface_of(labelled) != TWO_PVU or FORECAST not in scene:
            raise OpsdError("a model of both needs a forecast in every scene, and references of 2 PVU")
        forecast, reference = scene[FORECAST].values, scored_reference(scene, labelled)
        if (known := np.isfinite(forecast + reference)).any():
            imagery = Imagery.of(scene)
            hours.append(
                _Hour(forecast, imagery.brightness[0], imager.predict(imagery)[0, 0], reference, known)
            )
        job.progress(f"reading {part} scenes", done, len(samples))
    if not hours:
        raise OpsdError("no scene has a cell with imagery, a forecast and a reference; check the boxes")
    return hours


def _correction(
    hours: Sequence[_Hour], checks: Sequence[_Hour], terms: Sequence[Floats]
) -> tuple[Correction, NDArray[Any]]:
    """The one that does best on the `checks`, and its mean squared error in each. Their `terms` come last."""

    def errors_of(weights: list[float]) -> list[Floats]:
        pairs = zip(checks, terms[len(hours) :], strict=True)
        return [(h.forecast + np.tensordot(weights, its, 1) - h.reference)[h.known] for h, its in pairs]

    residuals = [hour.reference - hour.forecast for hour in hours]
    candidates = _ridge(hours, terms[: len(hours)], residuals, _PENALTIES)
    weights = min(candidates, key=lambda one: np.mean(np.concatenate(errors_of(one)) ** 2))
    errors = errors_of(weights)
    stated = np.concatenate([combination.forecast_uncertainty(hour.forecast)[hour.known] for hour in checks])
    spread = float(np.quantile(np.abs(np.concatenate(errors)) / stated, 0.9)) / Z90
    return Correction(weights, spread), np.array([np.mean(error**2) for error in errors])


def _ridge(
    hours: Sequence[_Hour], terms: Sequence[Floats], targets: Sequence[Floats], penalties: Sequence[float]
) -> list[list[float]]:
    """The weights of the terms, for each penalty."""
    gram, moment = np.zeros((len(terms[0]),) * 2), np.zeros(len(terms[0]))
    for hour, its_terms, target in zip(hours, terms, targets, strict=True):
        rows = its_terms[:, hour.known].astype(float)
        gram += rows @ rows.T
        moment += rows @ target[hour.known]
    sizes = np.diag(np.maximum(gram.diagonal(), 1e-9))
    return [np.linalg.solve(gram + penalty * sizes, moment).tolist() for penalty in penalties]
