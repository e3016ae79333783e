"""Turning a reprocessing request into slots to run, a stretch at a time. A dry run uses the same plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from opsd.daemon.instance import Instance
from opsd.daemon.loop.planner import NO_VALID_MODEL, Action, plan
from opsd.daemon.loop.polling import Feed, Listing, feeds_of
from opsd.errors import OpsdError, UsageError
from opsd.ledger import scenes, slots
from opsd.ledger.requests import Reprocess
from opsd.ledger.slots import State
from opsd.pipelines import PIPELINES
from opsd.series import SlotId

MAX_YEARS = 50
_STRETCH = timedelta(days=4)


@dataclass(frozen=True)
class Step:
    slot: SlotId
    action: Action
    reason: str
    # What a skipped slot is counted as.
    result: str = "skipped"


@dataclass
class RawFiles:
    listings: dict[Feed, Listing] = field(default_factory=dict)
    # The error of a source that could not be listed.
    failure: str | None = None
    # Why a provider was not asked for an hour.
    unfetched: dict[datetime, str] = field(default_factory=dict)


def checked(instance: Instance, command: Reprocess) -> tuple[Reprocess, int]:
    """The command cut off at the present, with its model's full id, and its number of slots."""
    all_series = instance.config.series_of(command.pipeline, command.station)
    end = min(command.end, instance.clock.now())
    if command.start >= end:
        raise UsageError("the range lies in the future; there is nothing to reprocess yet")
    if end - command.start > timedelta(days=366 * MAX_YEARS):
        raise UsageError(f"a request may span {MAX_YEARS} years at most; check --from")
    model = command.model and _checked_model(instance, command.pipeline, command.model)
    count = sum(1 for _ in PIPELINES[command.pipeline].calendar.slots(command.start, end))
    return command.model_copy(update={"end": end, "model": model}), count * len(all_series)


def _checked_model(instance: Instance, pipeline: str, name: str) -> str:
    bundle = instance.registry.get(name)
    if bundle.manifest.pipeline != pipeline:
        raise UsageError(f"{bundle.id} is not a model of {pipeline}")
    verdict = instance.registry.verdict(bundle.id)
    has_served = any(event.model == bundle.id for event in instance.registry.history())
    if not has_served and (verdict is None or verdict.objections):
        raise OpsdError(f"{bundle.id} has not passed the gate; see `opsd models show {bundle.id}`")
    return bundle.id


def feeds_for(instance: Instance, command: Reprocess) -> list[Feed]:
    all_series = instance.config.series_of(command.pipeline, command.station)
    return [feed for series in all_series for feed in feeds_of(instance, series)]


def plan_stretch(instance: Instance, command: Reprocess, start: datetime) -> tuple[list[Step], datetime]:
    """The steps of the stretch that begins at `start`, as far as the ledger can tell, and its end."""
    pipeline = PIPELINES[command.pipeline]
    now = instance.clock.now()
    end = min(pipeline.calendar.following(start + _STRETCH), command.end)
    steps = []
    for series in instance.config.series_of(command.pipeline, command.station):
        settings = instance.config.settings(*series)
        models = instance.models(series, command.model)
        for slot_id in map(series.at, pipeline.calendar.slots(start, end)):
            slot = slots.get(instance.ledger, slot_id)
            if pipeline.intake.grows and not slot.issued and not instance.scenes_for(slot_id):
                steps.append(Step(slot_id, Action.SKIP, "no observations"))
                continue
            scene = None if pipeline.intake.grows else scenes.get(instance.ledger, slot_id)
            action, why = plan(command, settings, slot, scene, models, now)
            steps.append(Step(slot_id, action, why, "no_model" if why == NO_VALID_MODEL else "skipped"))
    return steps, end


def list_raw(feeds: Sequence[Feed], steps: Sequence[Step]) -> RawFiles:
    """The raw files that the steps need. Touches no ledger."""
    wanted = [step.slot.slot for step in steps if step.action is Action.FROM_RAW]
    raw = RawFiles()
    for feed in feeds if wanted else ():
        try:
            raw.listings[feed] = feed.list(wanted)
        except OpsdError as error:
            raw.failure = str(error)
        if feed.downloads and feed.downloads.stopped_by:
            listed = {slot.slot for slot, _ in raw.listings.get(feed, ())}
            raw.unfetched |= dict.fromkeys(set(wanted) - listed, feed.downloads.stopped_by)
    return raw


def with_raw(instance: Instance, steps: Sequence[Step], raw: RawFiles) -> Iterator[Step]:
    """The same steps, with those skipped whose raw files are not to be had."""
    offered = {slot for listing in raw.listings.values() for slot, _ in listing}
    for step in steps:
        failure = raw.failure or raw.unfetched.get(step.slot.slot)
        if step.action is not Action.FROM_RAW or (step.slot in offered and not failure):
            yield step
        elif failure:
            yield replace(step, action=Action.SKIP, reason=failure, result="failed")
        elif scenes.get(instance.ledger, step.slot) or slots.get(instance.ledger, step.slot).product:
            is_withdrawn = step.reason == State.WITHDRAWN
            advice = "; if its scene is sound, `--from-scene` uses that" if is_withdrawn else ""
            yield replace(
                step, action=Action.SKIP, reason=f"its raw files are gone{advice}", result="raw_gone"
            )
        else:
            yield replace(step, action=Action.SKIP, reason="no source has files for it", result="no_input")


def dry_run(instance: Instance, command: Reprocess) -> Iterator[Step]:
    command, _ = checked(instance, command)
    feeds = feeds_for(instance, command)
    start = command.start
    while start < command.end:
        steps, start = plan_stretch(instance, command, start)
        # A provider's listing is its download, so it is taken to have every hour.
        has_provider = any(feed.location.provider for feed in feeds)
        yield from steps if has_provider else with_raw(instance, steps, list_raw(feeds, steps))
