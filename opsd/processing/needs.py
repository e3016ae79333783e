"""Which scenes a slot reads, and which slots read a scene."""

from collections.abc import Iterator, Mapping

from opsd.ledger import slots
from opsd.ledger.database import Ledger
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import State
from opsd.pipelines import find_pipeline
from opsd.series import Series, SlotId
from opsd.settings.base import PipelineSettings

Configured = Mapping[Series, PipelineSettings]


def needed_by(slot: SlotId, configured: Configured) -> set[SlotId]:
    """Its own among them. They need not exist."""
    pipeline = find_pipeline(slot.pipeline)
    end = pipeline.calendar.following(slot.slot)
    needed = {slot}
    for need in pipeline.needs(slot.series, configured):
        calendar = find_pipeline(need.series.pipeline).calendar
        needed.update(map(need.series.at, calendar.overlapping(slot.slot - need.before, end + need.after)))
    return needed


def readers_of(scene: SlotId, configured: Configured) -> Iterator[SlotId]:
    """The slots that need a scene, apart from its own."""
    end = find_pipeline(scene.pipeline).calendar.following(scene.slot)
    for series in configured:
        pipeline = find_pipeline(series.pipeline)
        for need in pipeline.needs(series, configured):
            if need.series == scene.series:
                times = pipeline.calendar.overlapping(scene.slot - need.after, end + need.before)
                yield from (slot for slot in map(series.at, times) if slot != scene)


def trusted(ledger: Ledger, scenes: Mapping[SlotId, SceneRecord]) -> dict[SlotId, SceneRecord]:
    """Without those of withdrawn slots, whose granules were wrong. Rows stay until they are forgotten."""
    return {
        slot: record
        for slot, record in scenes.items()
        if find_pipeline(slot.pipeline).intake.grows or slots.get(ledger, slot).state is not State.WITHDRAWN
    }
