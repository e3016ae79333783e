"""Training: split by day of the month, spool the samples, fit a corrector, and choose where it applies."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsd.contract.training import Fitted, Sample, Split, TrainingJob
from opsd.digests import fingerprint
from opsd.errors import OpsdError
from opsd.pipelines.profiles.columns import FEATURES, SHAPE, VARIABLES, Floats
from opsd.pipelines.profiles.model.refiner import CORRECTORS, Envelope, refined_levels
from opsd.pipelines.profiles.training.chunks import (
    LAT_ROW,
    LON_ROW,
    PROFILE_ROWS,
    SURFACE_ROWS,
    Spool,
)
from opsd.pipelines.profiles.training.matchups import Matchups, gather
from opsd.pipelines.profiles.training.options import Options
from opsd.pipelines.profiles.training.selection import choose_weights
from opsd.science.grids import PRESSURE_LEVELS
from opsd.storage.atomic import replacing

__all__ = ["MIN_SAMPLES", "Options", "fit", "split"]

MIN_SAMPLES = 96
LAST_TRAINING_DAY = 20
# Imported on demand, as each brings a large library.
_FITTERS = {"lightgbm": "fit_trees", "network": "fit_network"}
_METHODS = {
    "lightgbm": "One LightGBM model for each of temperature, mixing ratio and relative humidity at each of "
    "27 levels predicts the reference minus the AAP retrieval, from the three retrieved values at that level",
    "network": "One network with two hidden layers predicts the reference minus the AAP retrieval for a "
    "whole column, from the three retrieved profiles",
}


def split(samples: Sequence[Sample]) -> Split:
    """Days 21 onward are held out. Of a month's other days in the archive, the last fifth validate."""
    ordered = sorted(samples, key=lambda sample: sample.slot)
    early = [sample for sample in ordered if sample.slot.day <= LAST_TRAINING_DAY]
    days = sorted({sample.slot.date() for sample in early})
    checks = set()
    for _, group in groupby(days, lambda day: (day.year, day.month)):
        month = list(group)
        checks.update(month[max(len(month) * 4 // 5, 1) :])
    if not checks:
        checks.update(days[max(len(days) * 4 // 5, 1) :])
    return Split(
        train=[sample for sample in early if sample.slot.date() not in checks],
        validation=[sample for sample in early if sample.slot.date() in checks],
        test=[sample for sample in ordered if sample.slot.day > LAST_TRAINING_DAY],
    )


def fit(train: Sequence[Sample], validation: Sequence[Sample], out: Path, job: TrainingJob) -> Fitted:
    options = Options.model_validate(job.options)
    if not (train and validation):
        raise OpsdError(
            "training needs at least two days among the 1st to the 20th of a month; widen the range"
        )
    # Work left by a run on other hours, or with other options, is never picked up.
    drawn = [s.slot for s in train], [s.slot for s in validation], options.points_per_hour, job.seed
    data = job.work_dir / f"samples-{fingerprint(drawn)}"
    spool = Spool(
        data, train, options.points_per_hour, job.seed, partial(job.progress, "drawing training samples")
    )
    checks = _validation_matchups(validation, data, options, job)
    if not spool.size or checks.is_sounding.all():
        raise OpsdError(
            "the training or validation hours have no column with a profile, all ten channels, the cloud "
            "mask and a reference; add the files that are lacking"
        )

    shaping = options.model_dump(exclude={"threads", "test_columns", "rival"})
    folder = data / f"{options.model}-{fingerprint(shaping)}"
    for place in (folder, out):
        place.mkdir(parents=True, exist_ok=True)
    fitter = import_module(f"{__package__}.{_FITTERS[options.model]}")
    parameters = fitter.fit(spool, checks, folder, out, options, job)

    job.progress("choosing levels on validation days", 0, 1)
    corrections = CORRECTORS[options.model](out).corrections(
        checks, np.ones(SHAPE, bool), options.threads or 1
    )
    weights, heard = choose_weights(checks, corrections, options.min_soundings)
    job.progress("choosing levels on validation days", 1, 1)

    ranges = spool.ranges()
    envelope = Envelope(ranges[PROFILE_ROWS], ranges[SURFACE_ROWS], *_box(ranges, train[0]))
    details = {
        "features": list(FEATURES),
        "levels": PRESSURE_LEVELS.tolist(),
        "weights": weights.tolist(),
        "envelope": envelope.as_json(),
        "parameters": parameters,
        "training_columns": spool.size,
        "validation_soundings": int(checks.is_sounding.sum()),
    }
    return Fitted(options.model, details, _description(options.model, details, weights, heard))


def _validation_matchups(
    samples: Sequence[Sample], folder: Path, options: Options, job: TrainingJob
) -> Matchups:
    path = folder / f"validation-{options.validation_columns}.npz"
    if not path.exists():
        progress = partial(job.progress, "drawing validation samples")
        found = gather(samples, options.validation_columns, options.points_per_hour, job.seed, progress)
        arrays: dict[str, Any] = found.take(found.is_complete).arrays()
        with replacing(path) as unfinished, unfinished.open("wb") as stream:
            np.savez(stream, **arrays)
    with np.load(path) as stored:
        return Matchups(**stored)


def _box(ranges: Floats, sample: Sample) -> list[Floats]:
    """Where the samples lay. Random draws seldom reach the grid's very edge, so a degree short counts."""
    scene = sample.scene()
    edges = [scene[axis].values[[0, -1]].astype(np.float32) for axis in ("lat", "lon")]
    drawn = ranges[[LAT_ROW, LON_ROW]]
    return list(np.where(np.abs(edges - drawn) <= 1, edges, drawn))


def _description(kind: str, details: dict[str, Any], weights: Floats, heard: NDArray[np.bool_]) -> str:
    (south, north), (west, east) = details["envelope"]["lat"], details["envelope"]["lon"]
    parameters = ", ".join(f"{name} {value}" for name, value in details["parameters"].items())
    lines = [
        f"{_METHODS[kind]}, ten brightness temperatures, the cloud mask, land share and elevation. It was "
        f"fitted on {details['training_columns']:,} columns ({parameters}). It refines columns within "
        f"{south:g}-{north:g}N {west:g}-{east:g}E, and only where validation showed a gain in the published "
        f"values. Validation had {details['validation_soundings']:,} radiosonde ascents.",
        "",
        "| Variable | Levels refined | Left unrefined (hPa) | Levels where radiosondes had a say |",
        "|---|--:|---|--:|",
    ]
    for name, refined, sounded in zip(VARIABLES, refined_levels(weights), heard, strict=True):
        left = ", ".join(f"{level:g}" for level in PRESSURE_LEVELS[~refined]) or "none"
        lines.append(f"| {name} | {refined.sum()} | {left} | {sounded.sum()} |")
    return "\n".join(lines)
