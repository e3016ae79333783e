"""The status page's views: the whole site, the list of stations, one station, and one slot."""

from dataclasses import replace
from datetime import datetime
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from opsd.daemon.instance import Instance
from opsd.errors import UsageError
from opsd.ledger import inputs, requests, slots
from opsd.ledger.slots import State
from opsd.monitoring.health import Health, Problem, assess
from opsd.monitoring.slots import SlotStatus, calendar, explain
from opsd.monitoring.stations import StationStatus, read_station
from opsd.monitoring.status import PipelineStatus, RequestStatus, read_model, read_status
from opsd.pipelines import PIPELINES
from opsd.series import Series
from opsd.settings.base import TableSettings
from opsd.times import HOUR, floor_hour, hours

TEMPLATES = Path(__file__).with_name("templates")
HOURS_SHOWN = 48
MONTHS_SHOWN = 24
ENDED_REQUESTS_SHOWN = 5
# These keep a view's size the same, however many stations there are.
STRIPS_SHOWN = 6
ALIKE_SHOWN = 5
STATIONS_PER_PAGE = 250


def render(instance: Instance, disk_error: str | None = None) -> str:
    status = read_status(instance, disk_error)
    health = assess(status)
    alerts: dict[str, list[Problem]] = {}
    for problem in health.problems:
        alerts.setdefault(problem.alert, []).append(problem)
    strips = {
        name: {
            station: _strip(instance, Series(name, station), pipeline.stations.get(station), status.time)
            for station in list(_worst_first(name, pipeline, health))[:STRIPS_SHOWN] or [""]
        }
        for name, pipeline in status.pipelines.items()
    }
    recent = [RequestStatus.of(one) for one in requests.recent(instance.ledger, ENDED_REQUESTS_SHOWN)]
    return _fill(
        "site.html", instance, status=status, health=health, alerts=alerts, strips=strips, requests=recent
    )


def render_stations(instance: Instance, name: str, number: int) -> str:
    status = read_status(instance)
    pipeline = status.pipelines.get(name)
    if pipeline is None or not 1 <= number <= (pages := ceil(len(pipeline.stations) / STATIONS_PER_PAGE)):
        raise UsageError("there is no such list of stations")
    stations = list(_worst_first(name, pipeline, assess(status)).items())
    shown = stations[(number - 1) * STATIONS_PER_PAGE : number * STATIONS_PER_PAGE]
    return _fill(
        "stations.html", instance, name=name, pipeline=pipeline, shown=shown, number=number, pages=pages
    )


def render_station(instance: Instance, series: Series) -> str:
    status = read_status(instance)
    pipeline = status.pipelines[series.pipeline]
    if series.station not in pipeline.stations:
        raise UsageError(f"{series.pipeline} has no stations")
    station = pipeline.stations[series.station]
    # Of a station whose record has ended, the last months that it has.
    last = station.newest.slot if station.newest else status.time
    start = last - (MONTHS_SHOWN - 1) * PIPELINES[series.pipeline].calendar.length
    noted = inputs.noted(instance.ledger, series.pipeline, instance.open_since())
    return _fill(
        "station.html",
        instance,
        series=series,
        station=station,
        pipeline=pipeline,
        problems=_worst_first(series.pipeline, pipeline, assess(status))[series.station],
        strip=_strip(instance, series, station, status.time),
        months=list(calendar(instance, series, start, last + HOUR)),
        models=[read_model(instance, bundle) for bundle in instance.models(series)],
        files=[item for whose, item in noted if whose == series],
    )


def render_slot(instance: Instance, series: Series, time: datetime) -> str:
    slot, why = explain(instance, series, time)
    times = PIPELINES[series.pipeline].calendar
    settings = instance.config.settings(*series)
    following = times.following(slot.slot)
    now = instance.clock.now()
    hour = None
    withdrawn = []
    if isinstance(settings, TableSettings):
        newest = slots.newest_product(instance.ledger, series, now)
        station = read_station(
            instance, series, newest, settings.silent_hours, instance.control(series.pipeline)
        )
        withdrawn = [one for one in station.withdrawn if one.start < following and slot.slot < one.end]
        if slot.slot < time <= now:
            hour = _strip(instance, series, station, time)[-1]
    return _fill(
        "slot.html",
        instance,
        slot=slot,
        why=why,
        hour=hour,
        withdrawn=withdrawn,
        unit=times.unit,
        earlier=times.floor(slot.slot - HOUR),
        later=following if following <= now else None,
    )


def _worst_first(name: str, pipeline: PipelineStatus, health: Health) -> dict[str, list[Problem]]:
    """Each station with its problems."""
    found: dict[str, list[Problem]] = {}
    for problem in health.problems_of(name):
        if (station := problem.labels.get("station", "")) in pipeline.stations:
            found.setdefault(station, []).append(problem)
    return found | {station: [] for station in sorted(pipeline.stations) if station not in found}


def _strip(
    instance: Instance, series: Series, station: StationStatus | None, last: datetime
) -> list[SlotStatus]:
    """Each hour has the state of the slot that holds it, unless it is a station's and was not measured."""
    end = floor_hour(last) + HOUR
    shown = list(hours(end - HOURS_SHOWN * HOUR, end))
    floor = PIPELINES[series.pipeline].calendar.floor
    found = {slot.slot: slot for slot in calendar(instance, series, shown[0], end)}
    strip = [replace(found[floor(hour)], slot=hour) for hour in shown]
    if station is None:
        return strip
    now = instance.clock.now()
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
            may_come = is_ahead and now - hour <= station.silent_hours * HOUR
            state = State.WAITING if may_come else State.MISSING
            strip[position] = replace(strip[position], state=state, reason="it has no accepted value")
    return strip


def _fill(template: str, instance: Instance, **values: Any) -> str:
    return _environment().get_template(template).render(values, now=instance.clock.now())


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        auto_reload=False,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"when": _when, "label": _label}
    environment.globals |= {"query": _query, "ALIKE_SHOWN": ALIKE_SHOWN}
    return environment


def _query(slot: SlotStatus, time: datetime | None = None) -> str:
    """Links are relative and all views lie in one folder, so that a proxy may put them under any path."""
    named = {"pipeline": slot.pipeline, "station": slot.station, "time": f"{time or slot.slot:%Y-%m-%dT%H}"}
    return urlencode({name: value for name, value in named.items() if value})


def _label(slot: SlotStatus) -> str:
    is_hour = PIPELINES[slot.pipeline].calendar.is_subdaily
    return f"{_when(slot.slot)} UTC" if is_hour else f"{slot.station}, {slot.slot:%Y-%m}"


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "never"
