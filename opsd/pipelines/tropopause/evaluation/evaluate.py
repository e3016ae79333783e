"""A model beside its reference, climatology and the paper's four models."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from opsd.contract.training import Comparison, Report, ReportTable, Sample, Split, TrainingJob
from opsd.errors import OpsdError, UsageError
from opsd.learning.scores import scores
from opsd.pipelines.tropopause.evaluation import tables as assessment
from opsd.pipelines.tropopause.evaluation.tables import CLIMATOLOGY, CORRIDOR, OURS, Skills
from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.infer import Loaded, infer
from opsd.pipelines.tropopause.model.interface import Model, predict_all
from opsd.pipelines.tropopause.model.options import NAMES, Options, read_options
from opsd.pipelines.tropopause.model.samples import Stack, load_stack, scored_reference, surface_of, thinned
from opsd.pipelines.tropopause.model.site_model import SiteModel
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training.train import load_fitter
from opsd.registry.bundle import is_same_surface
from opsd.science.grids import Grid
from opsd.times import floor_hour, format_time

BASELINE = "climatology"
# What the rivals take from the model, so that all networks have the same size and see the same data as often.
_BUDGET = {"width", "depth", "epochs", "trees", "max_scenes", "precision", "device"}
_IMPORTANCE_SCENES = 200


def compare(
    sample: Sample, loaded: Loaded, settings: TropopauseSettings, product: xr.Dataset | None = None
) -> dict[str, Comparison]:
    scene, labelled = sample.scene(), sample.reference()
    reference = scored_reference(scene, labelled)
    if np.isnan(reference).all() or not is_same_surface(loaded.manifest.surface, surface_of(labelled)):
        return {}
    predicted = (infer(scene, loaded, settings) if product is None else product)["tropopause_pressure"].values
    baseline = loaded.model.climatology(scene["time"].values.reshape(1), Grid.of(scene))[0]
    known = np.isfinite(reference) & np.isfinite(predicted)
    return {"tropopause_pressure": Comparison(reference[known], predicted[known], baseline[known])}


def evaluate(split: Split, loaded: Loaded, job: TrainingJob) -> Report:
    from opsd.pipelines.tropopause.evaluation import figures

    model, options = loaded.model, read_options(job.options)
    surface = surface_of(split.test[0].reference())
    if not is_same_surface(loaded.manifest.surface, surface):
        raise OpsdError(
            f"the model estimates the surface {loaded.manifest.surface}, but the references hold {surface}; "
            "give it references of its own surface, or choose another with --model"
        )
    chosen = _chosen_sample(split, options)
    products = []

    def publish(scene: xr.Dataset) -> None:
        product = infer(scene, loaded, job.settings)
        products.append([product[f"tropopause_pressure{end}"].values for end in ("", "_uncertainty")])

    test = load_stack(split.test, partial(job.progress, "scoring"), publish)
    ours, uncertainty = np.swapaxes(products, 0, 1)
    rivals, note = _rivals(split, test, model, options, job)
    grid, times = test.imagery.grid, test.imagery.times
    fields = {OURS: ours, CLIMATOLOGY: model.climatology(times, grid), **rivals}
    pressure, gradient = assessment.assess(fields, test.pressure)
    increases = _importance(model, test, job)
    tables = [
        assessment.main_table(pressure, gradient, f"{len(test)} scenes; label: {test.label}. {note}".strip()),
        assessment.margin_table(pressure, gradient),
        assessment.month_table(test, ours, uncertainty, fields[CLIMATOLOGY]),
        *_skill_tables(pressure, "Pressure", "hPa"),
        *_skill_tables(gradient, "Meridional gradient", "hPa/km"),
    ]
    drawn = figures.skill_figures(pressure, grid, "Pressure", "hPa")
    drawn |= figures.skill_figures(gradient, grid, "Meridional gradient", "hPa/km")

    corridor = assessment.corridor_gradient(test.pressure, grid)
    if corridor.size:
        title = f"Meridional gradient along {CORRIDOR}"
        along = {name: assessment.corridor_gradient(field, grid) for name, field in fields.items()}
        scored = {name: scores(field, corridor) for name, field in along.items()}
        tables.append(assessment.skill_table(title, "hPa/km", scored, "All its cells and scenes together."))
        drawn[title] = figures.corridor_scatter(along, corridor)
    tables.append(assessment.importance_table(increases))
    drawn["Importance of the inputs (blue: channels)"] = figures.importance_bars(
        increases, test.imagery.channels
    )

    if chosen:
        scene = chosen.scene()
        pair = (
            infer(scene, loaded, job.settings)["tropopause_pressure"],
            chosen.reference()["tropopause_pressure"],
        )
        time, maps, remark = scene["time"].values, [field.values for field in pair], "the chosen hour"
    else:
        median = np.argsort(pressure[OURS].by_scene.mae)[len(test) // 2]
        time, maps, remark = times[median], [ours[median], test.pressure[median]], "the median error"
    hour = f"{np.datetime_as_string(time, 'm')}Z, {remark}: pressure (contours, hPa) and its gradient"
    drawn[hour] = figures.hour_maps(grid, *maps)
    return Report(tables, drawn)


def _chosen_sample(split: Split, options: Options) -> Sample | None:
    if options.hour is None:
        return None
    for sample in split.test:
        if sample.slot == floor_hour(options.hour):
            return sample
    raise UsageError(
        f"option hour: {format_time(options.hour)} is not among the held-out hours, "
        f"such as {format_time(split.test[0].slot)}; choose one of those"
    )


def _rivals(
    split: Split, test: Stack, model: Model, options: Options, job: TrainingJob
) -> tuple[dict[str, Floats], str]:
    """The fields of the paper's four models, fitted afresh, and a sentence on how."""
    if not options.rivals:
        return {}, ""
    if not (split.train and split.validation):
        return {}, "There were no other scenes to fit the paper's models on."
    budget = model.options.model_dump(include=_BUDGET) if isinstance(model, SiteModel) else {}
    budget = (
        Options().model_dump(include=_BUDGET)
        | budget
        | options.model_dump(include=_BUDGET & set(job.options))
    )
    paper = read_options({"preset": "paper", **budget})
    fitter = load_fitter(split.train, split.validation, paper, job)
    if fitter.train.kind != test.kind:
        raise OpsdError(
            "the held-out scenes differ in kind from the rest; choose a period with one satellite"
        )
    fields = {
        name: predict_all(fitter.fit(paper.model_copy(update={"model": kind}), name), test.imagery)[0]
        for kind, name in NAMES.items()
    }
    return fields, (
        f"The paper's models were fitted as it says on {len(fitter.train)} scenes, with {paper.trees} trees, "
        f"or width {paper.width}, depth {paper.depth} and at most {paper.epochs} epochs."
    )


def _importance(model: Model, test: Stack, job: TrainingJob) -> dict[str, float]:
    """The increase in MAE when each channel or terrain field is replaced by its mean."""
    few = test[thinned(range(len(test)), _IMPORTANCE_SCENES)]
    imagery, means = few.imagery, few.imagery.brightness.mean(axis=(0, 2, 3), keepdims=True)
    whole = scores(predict_all(model, imagery)[0], few.pressure).mae
    names, increases = (*imagery.channels, *model.terrain_inputs), {}
    for done, name in enumerate(names, 1):
        is_masked = np.equal(imagery.channels, name)[:, None, None]
        masked = replace(imagery, brightness=np.where(is_masked, means, imagery.brightness))
        predicted, _ = predict_all(model, masked, name if name in model.terrain_inputs else None)
        increases[name] = scores(predicted, few.pressure).mae - whole
        job.progress("masking inputs", done, len(names))
    return increases


def _skill_tables(skills: Skills, title: str, unit: str) -> list[ReportTable]:
    by_scene = {name: skill.by_scene for name, skill in skills.items()}
    by_cell = {name: skill.by_cell for name, skill in skills.items()}
    return [
        assessment.skill_table(f"{title}, by scene", unit, by_scene, "R is across each scene's cells."),
        assessment.skill_table(f"{title}, by grid point", unit, by_cell, "R is through time at each cell."),
    ]
