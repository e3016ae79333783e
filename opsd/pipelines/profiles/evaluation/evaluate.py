"""Evaluation of the profiles as they are published, against ERA5 and radiosondes."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from opsd.contract.training import Comparison, Report, Sample, Split, TrainingJob
from opsd.errors import OpsdError
from opsd.pipelines.profiles.columns import VARIABLES, Floats, at_nodes
from opsd.pipelines.profiles.consistency import reconcile
from opsd.pipelines.profiles.model.refiner import CORRECTORS, Model
from opsd.pipelines.profiles.product import diagnostics
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training.matchups import gather, match
from opsd.pipelines.profiles.training.options import Options

BASELINE = "unrefined profiles"
LABELS = {
    "air_temperature": "temperature, T (K)",
    "mixing_ratio": "mixing ratio, Q (g/kg)",
    "relative_humidity": "relative humidity, RH (%)",
    "tpw": "precipitable water, TPW (mm)",
    "cape": "CAPE (J/kg)",
}
_COMPARED_COLUMNS = 2000
# An hour with fewer has no say on CAPE, or a few stray columns would decide the gate in winter.
_LEAST_UNSTABLE_COLUMNS = 50
_LABELS = {"lightgbm": "LightGBM", "network": "network"}


def compare(
    sample: Sample, model: Model | None, settings: ProfileSettings, product: xr.Dataset | None = None
) -> dict[str, Comparison]:
    """The three profiles, TPW and CAPE, so that the gate refuses a model that spoils any of them.

    Columns are refined independently, so those drawn here get exactly the values of the full product.
    """
    found = match(sample, _COMPARED_COLUMNS)

    def with_diagnostics(profiles: Floats) -> dict[str, Floats]:
        return dict(zip(VARIABLES, profiles, strict=True)) | diagnostics(profiles, found.surface_pressure)

    reference = dict(zip(VARIABLES, found.reference, strict=True)) | found.reference_diagnostics()
    if np.isfinite(reference["cape"]).sum() < _LEAST_UNSTABLE_COLUMNS:
        reference["cape"][:] = np.nan
    predicted = baseline = with_diagnostics(reconcile(found.profiles))
    if product is not None:
        predicted = {name: at_nodes(product[name], found.node) for name in reference}
    elif model is not None:
        predicted = with_diagnostics(model.refine(found, settings.threads))
    comparisons = {}
    for name in reference:
        values = np.stack([reference[name], predicted[name], baseline[name]])
        comparisons[name] = Comparison(*values[:, np.isfinite(values).all(axis=0)])
    return comparisons


def evaluate(split: Split, model: Model, job: TrainingJob) -> Report:
    """With the option `rival`, the other model type is fitted and scored too."""
    from opsd.pipelines.profiles.evaluation import figures, tables
    from opsd.pipelines.profiles.evaluation.held_out import Trial
    from opsd.pipelines.profiles.evaluation.importance import shap_by_level

    options = Options.model_validate(job.options)
    progress = partial(job.progress, "drawing held-out samples")
    found = gather(split.test, options.test_columns, options.points_per_hour, job.seed, progress)
    if found.is_sounding.all():
        raise OpsdError(
            "no held-out column has both a profile and a reference; check that their boxes overlap"
        )
    models = [model]
    if options.rival and split.train and split.validation:
        models += [_fit_rival(kind, split, job) for kind in CORRECTORS if kind != model.kind]

    published = {"unrefined": reconcile(found.profiles)}
    published |= {_LABELS[one.kind]: one.refine(found, job.settings.threads) for one in models}
    analysis, soundings = Trial.both(found, published)
    trees = [one for one in models if one.kind == "lightgbm"]
    shap = shap_by_level(trees[0].path, analysis.matchups, job) if trees else None
    return Report(
        list(tables.tables(analysis, soundings, shap)), dict(figures.figures(analysis, soundings, shap))
    )


def _fit_rival(kind: str, split: Split, job: TrainingJob) -> Model:
    from opsd.pipelines.profiles.training.train import fit

    folder = job.work_dir / f"rival-{kind}"
    fitted = fit(split.train, split.validation, folder, replace(job, options={**job.options, "model": kind}))
    return Model.load(folder, kind, fitted.details)
