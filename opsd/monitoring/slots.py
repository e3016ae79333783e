"""What `slots`, `explain` and the status page say about single slots. It only reads."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from opsd.daemon.instance import Instance
from opsd.daemon.loop.planner import staleness
from opsd.daemon.loop.polling import feeds_of
from opsd.errors import StoreError
from opsd.ledger import history, inputs, scenes, slots
from opsd.ledger.slots import WITHOUT_MODEL, Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing.hints import command_for, reprocess_command
from opsd.processing.keys import product_key
from opsd.series import UNDATED, Series, SlotId
from opsd.times import HOUR, floor_hour

_FILES_SHOWN = 50
_RUNS_SHOWN = 20
_REMEDIES = {
    "waiting": "Nothing yet: it runs when its files come, or at its deadline.",
    "publishing": "It is made, and waits for the store. If this lasts, see `opsd status`.",
    "published": "Nothing.",
    "stale": "To make it with today's model and settings: {reprocess}.",
    "no_model": "{train}; the slot is then filled from its scene.",
    "missing": "Have sound files in a source. After `catch_up_hours`, also run {reprocess}.",
    "failed": "Mend the cause above, then {reprocess}.",
    "held": "`opsd resume {pipeline}`.",
    "withdrawn": "Mend the cause, then {reprocess}.",
    "out_of_season": "Nothing, unless the month belongs in `months`.",
    "expired": "Retention deleted it; {reprocess_all} makes it again.",
}


@dataclass(frozen=True)
class SlotStatus:
    pipeline: str
    station: str
    slot: datetime
    state: str
    reason: str
    stale: str | None
    # Of the product in the store, if there is one.
    key: str | None = None
    published: datetime | None = None
    revision: int | None = None
    model: str | None = None
    degraded: str | None = None
    suspect: bool | None = None
    unverified: bool | None = None
    coverage: float | None = None
    filled: float | None = None
    drift: float | None = None
    simulated: bool | None = None

    @classmethod
    def of(cls, slot: Slot, stale: str | None = None) -> Self:
        if slot.product is None:
            return cls(*slot.id, slot.state, slot.reason, stale)
        shown = slot.product.model_dump(include=set(cls.__annotations__))
        traits = json.loads(slot.product.traits)
        shown["simulated"] = traits and traits["simulated"]
        return cls(*slot.id, slot.state, slot.reason, stale, product_key(*slot.id), slot.published, **shown)

    @property
    def lacks_input(self) -> bool:
        return bool(self.degraded) and self.degraded != WITHOUT_MODEL

    @property
    def shade(self) -> str:
        """The state in a calendar, which tells the kinds of published slot apart."""
        if self.state != State.PUBLISHED:
            return self.state
        return "degraded" if self.degraded else "stale" if self.stale else "published"


@dataclass(frozen=True)
class SlotFile:
    file: str
    seen: datetime
    state: str
    note: str


@dataclass(frozen=True)
class Explanation:
    deadline: datetime | None
    has_scene: bool
    inputs: list[SlotFile]
    runs: list[history.Run]
    remedy: str


def calendar(instance: Instance, series: Series, start: datetime, end: datetime) -> Iterator[SlotStatus]:
    """Every slot of a range up to the present, whether or not the ledger has seen it."""
    settings = instance.config.settings(*series)
    models = instance.models(series)
    times = PIPELINES[series.pipeline].calendar
    end = min(end, floor_hour(instance.clock.now()) + HOUR)
    known = slots.between(instance.ledger, series, times.first(start), end)
    for slot_id in map(series.at, times.slots(start, end)):
        unseen = (
            slots.unseen(slot_id) if settings.in_season(slot_id.slot) else Slot(slot_id, State.OUT_OF_SEASON)
        )
        slot = known.get(slot_id.slot, unseen)
        yield SlotStatus.of(slot, staleness(settings, slot, None, models))


def default_start(instance: Instance, series: Series, end: datetime) -> datetime:
    """Two days back for short slots; for long ones, the first of all."""
    first = slots.between(instance.ledger, series, count=1)
    return min(first) if first and not PIPELINES[series.pipeline].calendar.is_subdaily else end - 48 * HOUR


def explain(instance: Instance, series: Series, time: datetime) -> tuple[SlotStatus, Explanation]:
    pipeline = PIPELINES[series.pipeline]
    slot = series.at(pipeline.calendar.floor(time))
    end = pipeline.calendar.following(slot.slot)
    future = SlotStatus.of(Slot(slot, State.WAITING, "it lies in the future"))
    status = next(calendar(instance, series, slot.slot, end), future)
    files = inputs.of_slot(instance.ledger, series.at(UNDATED) if pipeline.intake.grows else slot)
    shown = [SlotFile(item.entry.url, item.seen, item.state, item.note) for item in files[-_FILES_SHOWN:]]
    if not files and status.state == State.MISSING and (shown := _unread_files(instance, slot)):
        status = replace(status, reason="its files lie in a source, but the hour is closed")
    remedy = _REMEDIES["stale" if status.stale and status.state == State.PUBLISHED else status.state]
    return status, Explanation(
        deadline=instance.config.settings(*series).deadline(slot.slot),
        has_scene=scenes.get(instance.ledger, slot) is not None,
        inputs=shown,
        runs=history.runs_of(instance.ledger, slot, _RUNS_SHOWN),
        remedy=remedy.format(
            pipeline=pipeline.name,
            reprocess=reprocess_command(slot),
            reprocess_all=reprocess_command(slot, "--only all"),
            train=command_for("train", series, "--activate"),
        ),
    )


def _unread_files(instance: Instance, slot: SlotId) -> list[SlotFile]:
    """Those that the folders hold for an hour that polls no longer ask for."""
    if PIPELINES[slot.pipeline].intake.grows or slot.slot >= instance.open_since():
        return []
    entries = []
    for feed in feeds_of(instance, slot.series):
        # `status` reports a source that cannot be listed.
        with suppress(StoreError):
            if not (feed.downloads or feed.location.scheme):
                entries += [entry for _, entry in feed.list([slot.slot])]
    return [
        SlotFile(entry.url, datetime.fromtimestamp(entry.modified, UTC), "unread", f"{entry.size} bytes")
        for entry in entries[:_FILES_SHOWN]
    ]
