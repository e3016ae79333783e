"""Turning a reprocessing request into slots to run, a stretch at a time. A dry run uses the same plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from opsd.daemon.instance import Instance, Series
from opsd.daemon.loop.planner import Action, plan
from opsd.daemon.loop.polling import Feed, feeds_of
from opsd.errors import OpsdError, UsageError
from opsd.ledger import slots
from opsd.ledger.requests import Reprocess
from opsd.ledger.slots import SlotId
from opsd.pipelines import Pipeline
from opsd.registry.bundle import Bundle, choose_model
from opsd.storage.sources import Entry
from opsd.times import HOUR, ceil_hour, floor_month, hours, months, next_month

MAX_YEARS = 50
_STRETCH = timedelta(days=4)
Listings = dict[Feed, list[tuple[SlotId, Entry]]]


@dataclass(frozen=True)
class Step:
    slot: SlotId
    action: Action
    reason: str
    # What a skipped slot is counted as.
    result: str = "skipped"


def series_of(instance: Instance, pipeline: str, station: str | None) -> list[Series]:
    Pipeline(pipeline)
    if station and pipeline != "stations":
        raise UsageError("--station is for the stations pipeline only")
    chosen = [
        series
        for series in instance.config.series()
        if series[0] == pipeline and station in (None, series[1])
    ]
    if not chosen:
        instance.config.settings(pipeline, station or "")
    return chosen


def checked(instance: Instance, command: Reprocess) -> tuple[Reprocess, int]:
    """The command cut off at the present, with its model's full id, and its number of slots."""
    stations = len(series_of(instance, command.pipeline, command.station))
    end = min(command.end, instance.clock.now())
    if command.start >= end:
        raise UsageError("the range lies in the future; there is nothing to reprocess yet")
    if end - command.start > timedelta(days=366 * MAX_YEARS):
        raise UsageError(f"a request may span {MAX_YEARS} years at most; check --from")
    model = None
    if command.model:
        bundle = instance.registry.get(command.model)
        model = bundle.id
        if bundle.manifest.pipeline != command.pipeline:
            raise UsageError(f"{model} is not a model of {command.pipeline}")
        verdict = instance.registry.verdict(model)
        has_served = any(event.model == model for event in instance.registry.history())
        if not has_served and (verdict is None or verdict.objections):
            raise OpsdError(f"{model} has not passed the gate; see `opsd models show {model}`")
    count = -((ceil_hour(command.start) - end) // HOUR)
    if command.pipeline == "stations":
        count = stations * len(list(months(command.start, end)))
    return command.model_copy(update={"end": end, "model": model}), max(count, 0)


def models_of(instance: Instance, command: Reprocess) -> list[Bundle]:
    return (
        [instance.registry.get(command.model)]
        if command.model
        else instance.registry.active(command.pipeline)
    )


def plan_stretch(instance: Instance, command: Reprocess, start: datetime) -> tuple[list[Step], datetime]:
    """The steps of the stretch that begins at `start`, as far as the ledger can tell, and its end."""
    spec, now = Pipeline(command.pipeline).spec, instance.clock.now()
    choose = partial(choose_model, models_of(instance, command))
    monthly = command.pipeline == "stations"
    end = min(next_month(start) if monthly else start + _STRETCH, command.end)
    times = [floor_month(start)] if monthly else list(hours(start, end))
    steps = []
    for series in series_of(instance, command.pipeline, command.station):
        settings = instance.config.settings(*series)
        for slot in (SlotId(*series, time) for time in times):
            known = slots.get(instance.ledger, slot)
            if monthly and not known.issued and not _has_rows_near(instance, slot):
                steps.append(Step(slot, Action.SKIP, "no observations"))
                continue
            scene = None if monthly else slots.scene(instance.ledger, slot)
            steps.append(Step(slot, *plan(command, spec, settings, known, scene, choose, now)))
    return steps, end


def list_raw(feeds: Sequence[Feed], steps: Sequence[Step]) -> tuple[Listings, str | None]:
    """The raw files that the steps need, and the error of a source that failed. Touches no ledger."""
    wanted = [step.slot.slot for step in steps if step.action is Action.FROM_RAW]
    listings, failure = {}, None
    for feed in feeds if wanted else ():
        try:
            listings[feed] = feed.list(wanted)
        except OpsdError as error:
            failure = str(error)
    return listings, failure


def with_raw(
    instance: Instance,
    steps: Sequence[Step],
    listings: Mapping[Feed, list[tuple[SlotId, Entry]]],
    failure: str | None,
) -> Iterator[Step]:
    """The same steps, with those skipped whose raw files are not to be had."""
    offered = {slot for listing in listings.values() for slot, _ in listing}
    for step in steps:
        if step.action is not Action.FROM_RAW or (step.slot in offered and not failure):
            yield step
        elif failure:
            yield replace(step, action=Action.SKIP, reason=failure, result="failed")
        elif slots.scene(instance.ledger, step.slot):
            yield replace(step, action=Action.SKIP, reason="its raw files are gone", result="raw_gone")
        else:
            yield replace(step, action=Action.SKIP, reason="no source has files for it", result="no_input")


def dry_run(instance: Instance, command: Reprocess) -> Iterator[Step]:
    command, _ = checked(instance, command)
    feeds = [] if command.pipeline == "stations" else feeds_of(instance, (command.pipeline, ""))
    start = command.start
    while start < command.end:
        steps, start = plan_stretch(instance, command, start)
        yield from with_raw(instance, steps, *list_raw(feeds, steps))


def _has_rows_near(instance: Instance, slot: SlotId) -> bool:
    # Scenes are cut by the logger's clock, so a month's first or last hours may lie in a neighbour.
    start, end = floor_month(slot.slot - HOUR), next_month(slot.slot) + HOUR
    return bool(slots.scenes(instance.ledger, slot.series, start, end))
