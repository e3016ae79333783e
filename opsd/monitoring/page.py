"""The status page."""

from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from opsd.daemon.instance import Instance
from opsd.ledger import slots
from opsd.ledger.slots import State
from opsd.monitoring import pictures
from opsd.monitoring.health import assess
from opsd.monitoring.slots import SlotStatus, calendar
from opsd.monitoring.status import Status, read_status
from opsd.pipelines import PIPELINES
from opsd.series import Series
from opsd.times import HOUR, floor_hour, hours

HOURS_SHOWN = 48


def render(instance: Instance, disk_error: str | None = None) -> str:
    status = read_status(instance, disk_error)
    end = floor_hour(status.time) + HOUR
    shown = list(hours(end - HOURS_SHOWN * HOUR, end))
    strips: dict[str, dict[str, list[SlotStatus]]] = {name: {} for name in status.pipelines}
    for series in instance.config.series():
        strips[series.pipeline][series.station] = _strip(instance, series, status, shown)
    return _template().render(
        vars(status),
        health=assess(status),
        hours=shown,
        strips=strips,
        pictures={name: pictures.shown(instance, name) for name in status.pipelines},
    )


def _strip(instance: Instance, series: Series, status: Status, shown: list[datetime]) -> list[SlotStatus]:
    """Each hour has the state of the slot that holds it, unless it is a station's and was not measured."""
    floor = PIPELINES[series.pipeline].calendar.floor
    found = {slot.slot: slot for slot in calendar(instance, series, shown[0], shown[-1] + HOUR)}
    strip = [replace(found[floor(hour)], slot=hour) for hour in shown]
    station = status.pipelines[series.pipeline].stations.get(series.station)
    if station is None:
        return strip
    months = {month: slots.get(instance.ledger, series.at(month)) for month in found}
    measured = {month: slot.product and slot.product.measured_hours for month, slot in months.items()}
    for position, hour in enumerate(shown):
        month = floor(hour)
        index = (hour - month) // HOUR
        is_ahead = (station.last_observation or hour) <= hour
        is_empty = (marks := measured[month]) and marks[index : index + 1] != "1"
        if withdrawal := next((one for one in station.withdrawn if one.start <= hour < one.end), None):
            strip[position] = replace(strip[position], state=State.WITHDRAWN, reason=withdrawal.reason)
        elif is_ahead or (is_empty and months[month].state is State.PUBLISHED):
            may_come = is_ahead and status.time - hour <= station.silent_hours * HOUR
            state = State.WAITING if may_come else State.MISSING
            strip[position] = replace(strip[position], state=state, reason="it has no accepted value")
    return strip


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"when": _when}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "never"
