"""Training: split by day of the month, spool the samples, fit a corrector, and choose where it applies."""

import shutil
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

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
from opsd.pipelines.profiles.training.selection import choose_weights, published_error
from opsd.science.grids import PRESSURE_LEVELS
from opsd.storage.atomic import replacing

__all__ = ["MIN_SAMPLES", "Options", "fit", "split"]

MIN_SAMPLES = 96
LAST_TRAINING_DAY = 20
# The paper's split holds out a third of a month. It is used where it holds out between these shares.
_HELD_OUT_SHARES = (0.2, 0.4)
_GATE_DAYS = 4
# Imported on demand, as each brings a large library.
_FITTERS = {"lightgbm": "fit_trees", "network": "fit_network"}
_METHODS = {
    "lightgbm": "One LightGBM model for each of temperature, mixing ratio and relative humidity at each of "
    "27 levels predicts the reference minus the first guess, from its three values at that level",
    "network": "One network with two hidden layers predicts the reference minus the first guess for a "
    "whole column, from its three profiles",
}


def split(samples: Sequence[Sample]) -> Split:
    """Days 21 onward are held out. Of a month's other days in the archive, the last fifth validate."""
    ordered = sorted(samples, key=lambda sample: sample.slot)
    early = [sample for sample in ordered if sample.slot.day <= LAST_TRAINING_DAY]
    least, most = _HELD_OUT_SHARES
    late = [sample for sample in ordered if sample.slot.day > LAST_TRAINING_DAY]
    has_gate_days = len({sample.slot.date() for sample in late}) >= _GATE_DAYS
    if not (has_gate_days and least <= len(late) / len(ordered) <= most):
        return _split_in_order(ordered)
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
        test=late,
    )


def _split_in_order(ordered: Sequence[Sample]) -> Split:
    """For a short archive: the last quarter is held out, or more to reach the days that the gate needs."""
    last_of_each_day = {sample.slot.date(): index for index, sample in enumerate(ordered)}
    reaching = min(list(last_of_each_day.values())[-_GATE_DAYS:], default=0)
    held_out = len(ordered) * 3 // 4
    if reaching >= (1 - _HELD_OUT_SHARES[1]) * len(ordered):
        held_out = min(held_out, reaching)
    validating = held_out * 6 // 7
    return Split(ordered[:validating], ordered[validating:held_out], ordered[held_out:])


def fit(train: Sequence[Sample], validation: Sequence[Sample], out: Path, job: TrainingJob) -> Fitted:
    options = Options.model_validate(job.options)
    if not (train and validation):
        raise OpsdError("training needs hours to fit on and others to validate on; widen the range")
    # Work left by a run on other hours, or with other options, is never picked up.
    drawn = [s.slot for s in train], [s.slot for s in validation], options.points_per_hour, job.seed
    data = job.work_dir / f"samples-{fingerprint(drawn)}"
    spool = Spool(
        data, train, options.points_per_hour, job.seed, partial(job.progress, "drawing training samples")
    )
    checks = _validation_matchups(validation, data, options, job)
    if not spool.size or checks.is_sounding.all():
        raise OpsdError(
            "the training or validation hours have no column with a profile, all ten channels, a reference "
            "and, for AAP, the cloud mask; add the files that are lacking"
        )

    candidates = [_fit_kind(kind, spool, checks, data, options, job) for kind in options.kinds]
    kind, folder, parameters, weights, heard, _ = min(candidates, key=lambda candidate: candidate.error)
    shutil.copytree(folder, out, dirs_exist_ok=True)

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
    description = _description(kind, details, weights, heard)
    if len(candidates) > 1:
        errors = " and ".join(f"{candidate.error:.3f} for {candidate.kind}" for candidate in candidates)
        description += f"\n\nValidation chose it. The RMSE over the first guess's was {errors}."
    return Fitted(kind, details, description)


class _Candidate(NamedTuple):
    kind: str
    folder: Path
    parameters: dict[str, Any]
    weights: Floats
    heard: NDArray[np.bool_]
    error: float


def _fit_kind(
    kind: str, spool: Spool, checks: Matchups, data: Path, options: Options, job: TrainingJob
) -> _Candidate:
    shaping = options.model_dump(exclude={"model", "threads", "test_columns", "rival"})
    work = data / f"{kind}-{fingerprint(shaping)}"
    folder = work / "fitted"
    folder.mkdir(parents=True, exist_ok=True)
    parameters = import_module(f"{__package__}.{_FITTERS[kind]}").fit(
        spool, checks, work, folder, options, job
    )

    job.progress("choosing levels on validation days", 0, 1)
    corrections = CORRECTORS[kind](folder).corrections(checks, np.ones(SHAPE, bool), options.threads or 1)
    weights, heard = choose_weights(checks, corrections, options.min_soundings)
    job.progress("choosing levels on validation days", 1, 1)
    return _Candidate(kind, folder, parameters, weights, heard, published_error(checks, corrections, weights))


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
        f"{_METHODS[kind]}, ten brightness temperatures, land share and elevation, and for AAP "
        "the cloud mask. It was "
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
