"""Dividing an archive by time, and fitting a bundle's model to it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from opsd.contract.training import Fitted, Sample, Split, TrainingJob
from opsd.errors import OpsdError
from opsd.pipelines.tropopause.model.options import NAMES, Options, read_options
from opsd.pipelines.tropopause.model.samples import load_stack, thinned
from opsd.pipelines.tropopause.model.site_model import SiteModel
from opsd.pipelines.tropopause.settings import FORECAST
from opsd.pipelines.tropopause.training.fitting import Fitter, Trial
from opsd.times import HOUR

__all__ = ["MIN_SAMPLES", "Options", "fit", "load_fitter", "split"]

MIN_SAMPLES = 96
_LONGEST_MARGIN_HOURS = 24
_SHORT_ARCHIVE = 1500
# References come weeks late, so a model must serve the month after its newest.
_REACH_MONTHS = 1


def split(samples: Sequence[Sample]) -> Split:
    """Cut each calendar month's samples, in time order, into two thirds, a sixth and a sixth.

    Six whole winters so divide as in the paper: four, one and one. A single year still validates every
    month. Training samples within a day of a held-out one are dropped, since they show the same weather.
    """
    ordered = sorted(samples, key=lambda sample: sample.slot)
    if 0 < len(ordered) < _SHORT_ARCHIVE and ordered[0].has_forecast:
        # A model of both has few weights, and a small gain that takes many days to prove.
        third, half = len(ordered) // 3, len(ordered) // 2
        return Split(ordered[:third], ordered[third:half], ordered[half:])
    part: dict[datetime, str] = {}
    margin: dict[int, timedelta] = {}
    for month in range(1, 13):
        slots = [sample.slot for sample in ordered if sample.slot.month == month]
        margin[month] = HOUR * min(len(slots) // 30, _LONGEST_MARGIN_HOURS)
        part |= dict.fromkeys(slots, "train")
        if len(slots) >= 3:
            test = min(_cut(slots, 5 / 6), len(slots) - 1)
            part |= dict.fromkeys(slots[min(_cut(slots, 2 / 3), test - 1) : test], "validation")
            part |= dict.fromkeys(slots[test:], "test")
    held_out = sorted(slot for slot, name in part.items() if name != "train")

    def is_apart(slot: datetime) -> bool:
        after = bisect_left(held_out, slot)
        return all(
            abs(other - slot) > margin[slot.month] for other in held_out[max(after - 1, 0) : after + 1]
        )

    return Split(
        [sample for sample in ordered if part[sample.slot] == "train" and is_apart(sample.slot)],
        [sample for sample in ordered if part[sample.slot] == "validation"],
        [sample for sample in ordered if part[sample.slot] == "test"],
    )


def fit(train: Sequence[Sample], validation: Sequence[Sample], out: Path, job: TrainingJob) -> Fitted:
    options = read_options(job.options)
    if train and FORECAST in train[0].scene():
        from opsd.pipelines.tropopause.training.fit_combination import fit_combination

        return fit_combination(train, validation, out, job, _REACH_MONTHS)
    fitter = load_fitter(train, validation, options, job)
    options, trials = fitter.decide(options)
    model, interval_scores = fitter.calibrate(fitter.fit(options, "training"))
    out.mkdir(parents=True, exist_ok=True)
    record = {"trials": [asdict(trial) for trial in trials], "interval_scores": interval_scores}
    description = _describe(model, trials, interval_scores)
    return Fitted(options.model, model.save(out) | record, description, fitter.train.surface, _REACH_MONTHS)


def load_fitter(
    train: Sequence[Sample], validation: Sequence[Sample], options: Options, job: TrainingJob
) -> Fitter:
    first, second = (
        load_stack(thinned(samples, options.max_scenes), partial(job.progress, f"reading {name} scenes"))
        for name, samples in (("training", train), ("validation", validation))
    )
    if first.kind != second.kind:
        raise OpsdError(
            "the training and validation scenes differ in satellite, box or label; "
            "choose a period with one satellite and one reanalysis"
        )
    return Fitter(first, second, job)


def _cut(slots: Sequence[datetime], share: float) -> int:
    """The index at this share of the slots, or at a change of year close to it."""
    aim = share * len(slots)
    changes = (index for index in range(1, len(slots)) if slots[index].year != slots[index - 1].year)
    near = [index for index in changes if abs(index - aim) < len(slots) / 15]
    return min(near, key=lambda index: abs(index - aim), default=round(aim))


def _describe(model: SiteModel, trials: Sequence[Trial], interval_scores: dict[str, float]) -> str:
    options = model.options
    method = f"{options.trees} trees"
    if options.model != "random_forest":
        method = (
            f"width {options.width} and depth {options.depth}, trained for at most {options.epochs} epochs "
            f"in batches of {options.batch_size} on the {options.schedule} schedule, "
            f"{'with' if options.gradient_loss else 'without'} a gradient term in the loss"
        )
    if options.pretrained:
        method += ". It corrects the estimate of the bundled model, whose weights it holds unchanged"
    scored = ", ".join(f"{kind} {score:.1f} hPa" for kind, score in interval_scores.items())
    lines = [
        f"{NAMES[options.model]} (preset `{options.preset}`): {method}. Its label is {model.label}.",
        "",
        f"Inputs: {', '.join(model.features)}. IQR screening is {'on' if options.screening else 'off'}.",
        "",
        f"The uncertainty is {'learned' if model.learned_uncertainty else 'fixed for each cell'}, "
        f"and scaled on the validation period. Interval score there (lower is better): {scored}.",
    ]
    if trials:
        lines += [
            "",
            "Short trial fits chose the additions. Each adds one to the best before it.",
            "",
            "| Addition | Validation MAE (hPa) | Gradient MAE (hPa/km) | Kept |",
            "|---|---|---|---|",
            f"| none | {trials[0].mae:.2f} | {trials[0].gradient_mae:.4f} | |",
            *(
                f"| {t.addition} | {t.mae:.2f} | {t.gradient_mae:.4f} | {'yes' if t.kept else 'no'} |"
                for t in trials[1:]
            ),
        ]
    return "\n".join(lines)
