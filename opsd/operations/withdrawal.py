"""Withdrawing whole slots, or some hours of a station's month."""

from datetime import datetime

from opsd.daemon.instance import Instance
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish.receipts import set_control, take_back
from opsd.errors import OpsdError
from opsd.ledger import requests, scenes, slots
from opsd.ledger.facts import WithdrawnHours
from opsd.ledger.requests import Reprocess
from opsd.ledger.slots import Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing.needs import readers_of
from opsd.series import Series
from opsd.times import floor_hour


def withdraw(
    instance: Instance, all_series: list[Series], start: datetime, end: datetime, reason: str, who: str
) -> str:
    whole: list[Slot] = []
    partly: list[Slot] = []
    for series in all_series:
        for slot in _slots_in(instance, series, start, end):
            (partly if _outlasts(instance, slot, start, end) else whole).append(slot)
    if all(slot == slots.unseen(slot.id) for slot in whole + partly):
        raise OpsdError("nothing in that range is published, held or awaited; `opsd slots` shows what is")

    said = f"withdrawn by {who}: {reason}"
    for slot in whole:
        instance.advance(slot.id, Change(Event.WITHDRAWN, said, request=requests.last_id(instance.ledger)))
    for slot in whole:
        instance.wake_readers(slot.id)
    take_back(instance, whole, reason, who, lasting=True)
    if partly:
        pipeline = partly[0].id.pipeline
        stations = dict.fromkeys(slot.id.station for slot in partly)
        last = min(end, instance.clock.now())
        hours = [
            WithdrawnHours(station=one, start=start, end=last, asked_end=end, by=who, reason=reason)
            for one in stations
        ]
        control = instance.control(pipeline)
        set_control(
            instance, pipeline, control.model_copy(update={"withdrawn": (*control.withdrawn, *hours)})
        )
        for slot in partly:
            instance.advance(slot.id, Change(Event.EMPTY, said))
        take_back(instance, [slot for slot in partly if slot.issued], reason, who, lasting=False)
        for slot in partly:
            _make_again(instance, slot)

    is_paused = instance.is_paused(all_series[0].pipeline)
    remade = (
        "out of the store until the pipeline is resumed, and then made again" if is_paused else "made again"
    )
    published = sum(slot.product is not None for slot in whole)
    replies = {
        f"{published} products are withdrawn to revisions/": published,
        f"{len(whole) - published} slots that had no product are withdrawn": len(whole) - published,
        f"{len(partly)} products are {remade} without those hours": len(partly),
    }
    return "; ".join(
        [*(reply for reply, count in replies.items() if count), "they stay so until reprocessed"]
    )


def restore_hours(instance: Instance, command: Reprocess) -> None:
    """Withdrawn hours come back only for a request that means them: by their range, or with `from_scene`."""
    if command.scenes_only or command.only not in (None, "all"):
        return
    control = instance.control(command.pipeline)
    kept = []
    for hours in control.withdrawn:
        series = Series(command.pipeline, hours.station)
        spans_them = command.start <= hours.start and hours.end <= command.end
        names_them = command.start == hours.start and command.end <= (hours.asked_end or hours.end)
        if command.covers(series) and spans_them and (names_them or command.from_scene):
            for time in PIPELINES[command.pipeline].calendar.overlapping(hours.start, hours.end):
                _make_again(instance, slots.get(instance.ledger, series.at(time)))
        else:
            kept.append(hours)
    if len(kept) < len(control.withdrawn):
        set_control(instance, command.pipeline, control.model_copy(update={"withdrawn": tuple(kept)}))


def _slots_in(instance: Instance, series: Series, start: datetime, end: datetime) -> list[Slot]:
    """All that have had a product, or may come to have one."""
    pipeline = PIPELINES[series.pipeline]
    end = min(end, instance.clock.now() + datetime.resolution)
    known = slots.between(instance.ledger, series, pipeline.calendar.first(start), end)
    if not pipeline.intake.grows:
        # The daemon may have been down since before these opened.
        open_slots = map(series.at, pipeline.calendar.slots(max(start, instance.open_since()), end))
        known = {slot.slot: slots.unseen(slot) for slot in open_slots} | known

    def is_closed_and_empty(slot: Slot) -> bool:
        is_closed = slot.id.slot < instance.open_since() and slot.state is State.MISSING
        return is_closed and not slot.issued and not scenes.get(instance.ledger, slot.id)

    in_season = (slot for slot in known.values() if slot.state is not State.OUT_OF_SEASON)
    return [slot for slot in in_season if not is_closed_and_empty(slot)]


def _outlasts(instance: Instance, slot: Slot, start: datetime, end: datetime) -> bool:
    """Whether a slot has hours outside a range, and can be made of those alone."""
    pipeline = PIPELINES[slot.id.pipeline]
    reached = min(pipeline.calendar.following(slot.id.slot), floor_hour(instance.clock.now()))
    return pipeline.excluding is not None and (slot.id.slot < start or end < reached)


def _make_again(instance: Instance, slot: Slot) -> None:
    """Its neighbours too, whose gaps may have been filled from its hours."""
    readers = readers_of(slot.id, instance.config.series())
    for one in [slot.id, *(reader for reader in readers if slots.get(instance.ledger, reader).product)]:
        instance.advance(one, Change(Event.WOKEN, rerun=True))
