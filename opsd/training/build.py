"""From samples to a sealed bundle."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from opsd.contract.pipeline import Pipeline
from opsd.contract.training import Sample, Split, TrainingJob
from opsd.errors import OpsdError
from opsd.pipelines import find_pipeline
from opsd.registry.bundle import Bundle, Manifest, Runs, Traits, Validity, seal_bundle
from opsd.times import HOUR
from opsd.training.card import CARD, model_card
from opsd.training.error_sums import ErrorSums, pooled, tally_model

# A few hours at the edge of a range do not earn a model the whole of that month.
MIN_HOURS_OF_A_MONTH = 48
# With fewer, only a freak could pass the gate, so the training would be wasted.
MIN_HELD_OUT_DAYS = 4


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    split: Split
    # The model's errors on `split.test`, in its order.
    tallies: list[ErrorSums]


def train_bundle(
    pipeline: str,
    samples: Sequence[Sample],
    out: Path,
    job: TrainingJob,
    *,
    traits: Sequence[Traits] | None = None,
    months: Collection[int] = (),
    data: str = "",
    rebuild: str = "",
    credit: str = "",
) -> Trained:
    """Split, fit, score on the held-out part, and seal a bundle in `out`, replacing the files there.

    Giving each sample's `traits` saves loading every scene to learn them. `months` narrows the validity.
    `data`, `rebuild` and `credit` go into the model card. Nothing in it depends on when or where it was made.
    """
    modules = find_pipeline(pipeline)
    if lack := shortfall(modules, samples, days=1):
        raise OpsdError(f"{lack}; widen the range or add what is lacking")
    if traits is None:
        from opsd.processing.make import traits_of

        traits = [traits_of(sample.scene()) for sample in samples]
    validity = validity_of(modules, traits)
    if unearned := set(months) - set(validity.months):
        raise OpsdError(f"there are too few samples of month {min(unearned)} for a model to serve it")
    validity = validity.model_copy(update={"months": tuple(sorted(set(months))) or validity.months})
    split = modules.training().split(samples)

    _clear(out)
    job.work_dir.mkdir(parents=True, exist_ok=True)
    fitted = modules.training().fit(split.train, split.validation, out, job)
    seen = [*split.train, *split.validation]
    manifest = Manifest(
        pipeline=pipeline,
        kind=fitted.kind,
        validity=validity,
        seed=job.seed,
        trained_from=min(sample.slot for sample in seen),
        trained_to=max(sample.slot for sample in seen),
        # Samples left out as a buffer count as seen: they share their weather with the training data.
        seen=_runs(samples, traits, split.test, inside=False),
        validated=_runs(samples, traits, split.validation, inside=True),
        data=data,
        details=fitted.details,
        surface=fitted.surface,
        reach_months=fitted.reach_months,
    )
    # Scored through the loader that the daemon uses, so these are the numbers that would be published.
    model = modules.serving().load_model(seal_bundle(out, manifest))
    tallies = tally_model(modules, model, split.test, job, "scoring held-out samples")
    manifest = manifest.model_copy(update={"scores": pooled(tallies)})
    card = model_card(manifest, split, fitted.description, modules.evaluation().BASELINE, rebuild, credit)
    (out / CARD).write_text(card, encoding="utf-8")
    return Trained(seal_bundle(out, manifest), split, tallies)


def shortfall(
    pipeline: Pipeline[Any], samples: Sequence[Sample], days: int = MIN_HELD_OUT_DAYS
) -> str | None:
    """Why the samples are too few to train on and judge."""
    is_hourly, needed = pipeline.calendar.is_subdaily, pipeline.training().MIN_SAMPLES
    if len(samples) < needed:
        unit = "hours with both a scene and a reference" if is_hourly else "months"
        spread = f", with held-out hours on {days} days" if is_hourly and days > 1 else ""
        return f"training needs at least {needed} {unit}{spread}, and there are {len(samples)}"
    split = pipeline.training().split(samples)
    if not (split.train and split.validation and split.test):
        return (
            f"the {len(samples)} samples span too few days: they divide into {len(split.train)} "
            f"for training, {len(split.validation)} for validation and {len(split.test)} held out"
        )
    held = len({sample.slot.date() for sample in split.test})
    if is_hourly and held < days:
        return f"the gate needs held-out hours on {days} days, and the {len(samples)} samples give it {held}"
    return None


def samples_needed(pipeline: Pipeline[Any], samples: Sequence[Sample]) -> int:
    """How many samples there will be when there are enough, if one comes for every hour from now on."""
    if not (samples and pipeline.calendar.is_subdaily and shortfall(pipeline, samples)):
        return pipeline.training().MIN_SAMPLES
    last = samples[-1]
    future = [*samples, *(replace(last, slot=last.slot + HOUR * hour) for hour in range(1, 24 * 62))]
    # References come a day at a time.
    sizes = range(len(samples) + 24, len(future), 24)
    return next((size for size in sizes if not shortfall(pipeline, future[:size])), len(future))


def validity_of(pipeline: Pipeline[Any], traits: Sequence[Traits]) -> Validity:
    """What all the samples share. Only stations may be pooled, which gives a model for any station."""
    kinds = {name: {getattr(one, name) for one in traits} for name in Traits.model_fields if name != "month"}
    if len(kinds["simulated"]) > 1:
        raise OpsdError("simulated and real samples never mix; train on a range that holds one kind")
    for name in ("satellite", "longitude", "grid"):
        if len(kinds[name]) > 1:
            found = " and ".join(sorted(map(str, kinds[name])))
            raise OpsdError(f"one model serves one {name}, but the samples have {found}; narrow the range")
    if len(kinds["forecast"]) > 1:
        raise OpsdError("some samples have a forecast and some have none; narrow the range")
    counts = Counter(one.month for one in traits)
    least = min(MIN_HOURS_OF_A_MONTH, max(counts.values())) if pipeline.calendar.is_subdaily else 1
    months = tuple(sorted(month for month, count in counts.items() if count >= least))
    shared = {name: values.pop() for name, values in kinds.items() if len(values) == 1}
    return Validity(months=months, **shared | {"forecast": shared["forecast"] or None})


def _runs(samples: Sequence[Sample], traits: Sequence[Traits], part: Sequence[Sample], inside: bool) -> Runs:
    members = set(map(id, part))
    marked = sorted((t.station or "", s.slot, id(s) in members) for s, t in zip(samples, traits, strict=True))
    runs: Runs = {}
    for (station, is_member), group in groupby(marked, lambda mark: (mark[0], mark[2])):
        slots = [slot for _, slot, _ in group]
        if is_member == inside:
            runs[station] = (*runs.get(station, ()), (slots[0], slots[-1]))
    return runs


def _clear(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for file in out.iterdir():
        file.unlink()
