"""The status page."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from opsd.daemon.instance import Instance
from opsd.ledger.slots import State
from opsd.monitoring import pictures
from opsd.monitoring.slots import SlotStatus, calendar
from opsd.monitoring.status import PipelineStatus, Status, read_status
from opsd.pipelines import PIPELINES
from opsd.series import Series
from opsd.times import HOUR, floor_hour, hours

HOURS_SHOWN = 48
# The same allowances as in deploy/alerts.yml, so that the page and the pager agree.
PRODUCT_GRACE = timedelta(minutes=15)
STATION_SILENCE = 3 * HOUR


def render(instance: Instance, disk_error: str | None = None) -> str:
    status = read_status(instance)
    end = floor_hour(status.time) + HOUR
    shown = list(hours(end - HOURS_SHOWN * HOUR, end))
    strips: dict[str, dict[str, list[SlotStatus]]] = {name: {} for name in status.pipelines}
    for series in instance.config.series():
        strips[series.pipeline][series.station] = _strip(instance, series, status, shown)
    return _template().render(
        vars(status),
        disk_error=disk_error,
        hours=shown,
        strips=strips,
        pictures={name: pictures.shown(instance, name) for name in status.pipelines},
        verdicts={name: _verdict(instance, status, name, one) for name, one in status.pipelines.items()},
    )


def _strip(instance: Instance, series: Series, status: Status, shown: list[datetime]) -> list[SlotStatus]:
    """Each hour has the state of the slot that holds it, as far as a station's observations reach."""
    floor = PIPELINES[series.pipeline].calendar.floor
    found = {slot.slot: slot for slot in calendar(instance, series, shown[0], shown[-1] + HOUR)}
    observations = status.pipelines[series.pipeline].stations.get(series.station)
    strip = []
    for hour in shown:
        slot = replace(found[floor(hour)], slot=hour)
        if observations and (observations.last_observation or hour) <= hour:
            state = State.MISSING if status.time - hour > STATION_SILENCE else State.WAITING
            slot = replace(slot, state=state, reason="no observation reaches this hour")
        strip.append(slot)
    return strip


def _verdict(instance: Instance, status: Status, name: str, pipeline: PipelineStatus) -> tuple[str, str]:
    """How worrying the pipeline is, and a word or two for it."""
    settings = instance.config.settings(*instance.config.series_of(name)[0])
    observed = [station.last_observation for station in pipeline.stations.values()]
    if pipeline.paused:
        return "warning", "Paused"
    if silent := sum(not last or status.time - last > STATION_SILENCE for last in observed):
        return "warning", f"{silent} of {len(observed)} silent"
    if not settings.in_season(status.time):
        return "quiet", "Out of season"
    if pipeline.lacks_model and PIPELINES[name].needs_model:
        return "critical", "No model"
    if not pipeline.newest:
        return "critical", "No product"
    next_due = settings.deadline(pipeline.newest.slot + HOUR)
    if next_due and status.time > next_due + PRODUCT_GRACE:
        return "critical", "Late"
    if status.store.error:
        return "critical", "Cannot publish"
    return ("warning", "Degraded") if pipeline.newest.degraded else ("good", "On time")


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"when": _when}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "never"
