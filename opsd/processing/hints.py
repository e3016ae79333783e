"""Commands for messages to name, whole, so that they run as printed."""

from opsd.pipelines import PIPELINES
from opsd.series import Series, SlotId
from opsd.times import format_time


def command_for(action: str, series: Series, *options: str) -> str:
    station = ["--station", series.station] if PIPELINES[series.pipeline].has_stations else []
    return f"`{' '.join(['opsd', action, series.pipeline, *station, *options])}`"


def reprocess_command(slot: SlotId, *options: str) -> str:
    end = PIPELINES[slot.pipeline].calendar.following(slot.slot)
    span = "--from", format_time(slot.slot), "--to", format_time(end)
    return command_for("reprocess", slot.series, *span, *options)
