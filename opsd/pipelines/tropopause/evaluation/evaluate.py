"""A model beside its reference, climatology and the paper's four models."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from opsd.contract.training import Comparison, Report, ReportTable, Sample, Split, TrainingJob
from opsd.errors import OpsdError, UsageError
from opsd.learning.scores import scores
from opsd.pipelines.tropopause import settings as names
from opsd.pipelines.tropopause.estimates import Loaded, estimate
from opsd.pipelines.tropopause.evaluation import tables as assessment
from opsd.pipelines.tropopause.evaluation.tables import CLIMATOLOGY, CORRIDOR, OURS, Skills
from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.infer import FIELDS, PRESSURE_RANGE, infer
from opsd.pipelines.tropopause.model.interface import Model, predict_all
from opsd.pipelines.tropopause.model.options import NAMES, Options, read_options
from opsd.pipelines.tropopause.model.samples import Stack, load_stack, scored_reference, surface_of, thinned
from opsd.pipelines.tropopause.model.site_model import SiteModel
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training.train import load_fitter
from opsd.registry.bundle import is_same_surface
from opsd.times import floor_hour, format_time

BASELINE = "the forecast, or else climatology"
LABELS = {"tropopause_pressure": "tropopause pressure (hPa)"}
_AS_PUBLISHED = FIELDS["tropopause_pressure"]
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
    fields = estimate(scene, loaded).fields
    usual = fields[names.CLIMATOLOGY][0]
    rival = fields[names.FORECAST][0] if names.FORECAST in fields else usual

    def beside(predicted: Floats, baseline: Floats, *uncertainty: Floats) -> Comparison:
        known = np.isfinite(reference + predicted + baseline)
        return Comparison(*(values[known] for values in (reference, predicted, baseline, *uncertainty)))

    if product is None:
        own = fields.get(names.COMBINED, fields[names.IMAGER])[0]
        return {
            "tropopause_pressure": beside(_AS_PUBLISHED.array("", own.clip(*PRESSURE_RANGE)).values, rival)
        }
    # Whichever was published, each estimate is scored, so that one that has lost its place can win it back.
    return {"tropopause_pressure": beside(product["tropopause_pressure"].values, rival)} | {
        name: beside(pressure, rival if name == names.COMBINED else usual, uncertainty)
        for name, (pressure, uncertainty) in fields.items()
    }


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

    blinded, others = loaded.without_imagery(), defaultdict(list)

    def own_product(scene: xr.Dataset, serving: Loaded = loaded) -> xr.Dataset:
        """With the model's own estimate as the main variable, where a bare forecast would come first."""
        return infer(
            scene if blinded else scene.drop_vars(names.FORECAST, errors="ignore"), serving, job.settings
        )

    def publish(scene: xr.Dataset) -> None:
        product = own_product(scene)
        products.append([product[f"tropopause_pressure{end}"].values for end in ("", "_uncertainty")])
        if names.FORECAST in scene:
            others["Forecast"].append(scene[names.FORECAST].values)
        if blinded:
            others["Without the imagery"].append(own_product(scene, blinded)["tropopause_pressure"].values)
            others["Imager alone"].append(product[names.IMAGER].values)

    test = load_stack(split.test, partial(job.progress, "scoring"), publish)
    ours, uncertainty = np.swapaxes(products, 0, 1)
    rivals, note = _rivals(split, test, model, options, job)
    grid, times = test.imagery.grid, test.imagery.times
    fields = {OURS: ours, CLIMATOLOGY: model.climatology(times, grid), **rivals}
    fields |= {name: np.array(maps) for name, maps in others.items() if len(maps) == len(test)}
    pressure, gradient = assessment.assess(fields, test.pressure)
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
    if not blinded:
        increases = _importance(model, test, job)
        tables.append(assessment.importance_table(increases))
        drawn["Importance of the inputs (blue: channels)"] = figures.importance_bars(
            increases, test.imagery.channels
        )

    if chosen:
        scene = chosen.scene()
        pair = (
            own_product(scene)["tropopause_pressure"],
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
