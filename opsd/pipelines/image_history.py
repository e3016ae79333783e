"""The `needs` and `compose` of both satellite pipelines: an hour's imagery is judged by the hours before."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from opsd.contract.pipeline import Need
from opsd.contract.scenes import SUSPECT, Scenes
from opsd.errors import LostObjectError
from opsd.series import Series, SlotId
from opsd.settings.base import PipelineSettings
from opsd.times import HOUR

if TYPE_CHECKING:
    from xarray import Dataset

HISTORY = 12 * HOUR


def needs(series: Series, configured: Mapping[Series, PipelineSettings]) -> list[Need]:
    return [Need(series, before=HISTORY)]


def compose(slot: SlotId, scenes: Scenes, settings: PipelineSettings) -> "Dataset":
    """The slot's own scene, which says so if it is suspect."""
    from opsd.pipelines.continuity import glimpse, suspicion

    scene, earlier = scenes[slot], []
    for other in scenes:
        if other.series == slot.series and slot.slot - HISTORY <= other.slot < slot.slot:
            # A scene that the store has lost must not cost the hours after it.
            with suppress(LostObjectError):
                earlier.append(scenes.summary(other, glimpse))
    cause = suspicion(scenes.summary(slot, glimpse), earlier) if earlier else ""
    return scene.assign({SUSPECT: cause}) if cause else scene
