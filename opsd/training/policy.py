"""Whether the daemon should train now: a pure function of what it holds and what it has tried."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from opsd.contract.pipeline import Pipeline
from opsd.contract.training import Sample
from opsd.registry.bundle import Bundle, Traits
from opsd.settings.training import TrainingSettings
from opsd.training.build import samples_needed, shortfall, validity_of
from opsd.training.samples import digest_of, kind_of
from opsd.training.status import Attempt, State

# After an attempt, the same goal is tried again only with this many times the samples.
GROWTH = 1.25
# A failure may have been the machine's and not the data's.
RETRY_FAILURE_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Decision:
    state: State
    summary: str
    found: int
    needed: int
    # What to train on, if anything.
    samples: Sequence[Sample] = ()
    attempt: Attempt | None = None


def decide(
    pipeline: Pipeline[Any],
    traits: Mapping[datetime, Traits],
    samples: Sequence[Sample],
    select: Callable[[Traits], Bundle | None],
    last: Attempt | None,
    settings: TrainingSettings,
    now: datetime,
) -> Decision:
    """Only scenes like the newest count: those of a retired satellite earn nothing."""
    needed = pipeline.training().MIN_SAMPLES
    if not traits:
        return Decision("collecting", "no scenes yet", 0, needed)
    kind = kind_of(traits[max(traits)])
    models = {one: select(one) for one in set(traits.values()) if kind_of(one) == kind}
    samples = [sample for sample in samples if traits[sample.slot] in models]
    # A stand-in, or a model that only reaches the month, is no model of its own.
    own = {one: model for one, model in models.items() if model and model.manifest.was_trained_for(one)}
    lacking = {one.month for one in models if one not in own}
    recipe = digest_of(kind, sorted(settings.options.get(pipeline.name, {}).items()))
    last = last if last and last.recipe == recipe else None

    def stay(state: State, summary: str, least: int = needed) -> Decision:
        return Decision(state, summary, len(samples), least)

    if last and last.outcome is None and settings.automatic:
        resumed = [sample for sample in samples if last.first <= sample.slot <= last.last]
        if not shortfall(pipeline, resumed):
            return Decision("training", "resuming", len(samples), needed, resumed, last)
    is_due = _is_retraining_due(list(own.values()), samples, last, settings, now)
    if not (lacking or is_due):
        return stay("serving", "every scene has a model")
    if lack := shortfall(pipeline, samples):
        enough = samples_needed(pipeline, samples)
        return stay("collecting", f"{len(samples)} of about {enough} samples: {lack}", enough)
    earned = set(validity_of(pipeline, [traits[sample.slot] for sample in samples]).months)
    # A model that only fills a gap takes no month from the site's other models.
    months = tuple(sorted(earned if is_due else earned & lacking))
    if not months:
        return stay("collecting", f"month {min(lacking)} has no model, and too few references to earn one")
    if last and last.outcome and not is_due and _is_too_soon(last, months, len(samples), now):
        least = round(GROWTH * last.samples)
        if last.outcome == "passed":
            return stay(
                "collecting", f"{last.model} was set aside; the next try is at {least} samples", least
            )
        return stay(last.outcome, f"{last.reason}; the next try is at {least} samples", least)
    if not settings.automatic:
        return stay("ready", f"there is enough data for `opsd train {pipeline.name}`")
    attempt = Attempt(
        started=now,
        first=samples[0].slot,
        last=samples[-1].slot,
        samples=len(samples),
        months=months,
        recipe=recipe,
    )
    return Decision("training", "starting", len(samples), needed, samples, attempt)


def _is_too_soon(last: Attempt, months: tuple[int, ...], samples: int, now: datetime) -> bool:
    if last.outcome == "failed" and now - last.started > RETRY_FAILURE_AFTER:
        return False
    return set(months) <= set(last.months) and samples < round(GROWTH * last.samples)


def _is_retraining_due(
    serving: Sequence[Bundle],
    samples: Sequence[Sample],
    last: Attempt | None,
    settings: TrainingSettings,
    now: datetime,
) -> bool:
    """A period after the last try, given newer samples; at first, a period past the models' own data."""
    if not (settings.retrain_days and serving and samples):
        return False
    period = timedelta(days=settings.retrain_days)
    if last:
        return now - last.started >= period and samples[-1].slot > last.last
    ends = [end for model in serving if (end := model.manifest.trained_to)]
    return not ends or samples[-1].slot - max(ends) >= period
