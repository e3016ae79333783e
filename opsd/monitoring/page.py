"""The status page."""

from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from opsd.daemon.instance import Instance
from opsd.daemon.loop.planner import deadline_of
from opsd.ledger.slots import State
from opsd.monitoring import pictures
from opsd.monitoring import status as views
from opsd.monitoring.metrics import lacks_model
from opsd.monitoring.status import View
from opsd.pipelines import Pipeline
from opsd.times import HOUR, floor_hour, floor_month, hours

HOURS_SHOWN = 48
# The same allowances as in deploy/alerts.yml, so that the page and the pager agree.
PRODUCT_GRACE = timedelta(minutes=15)
STATION_SILENCE = 3 * HOUR


def render(instance: Instance, disk_error: str | None = None) -> str:
    status, end = views.status(instance), floor_hour(instance.clock.now()) + HOUR
    start = end - HOURS_SHOWN * HOUR
    for name, view in status["pipelines"].items():
        view["picture"] = pictures.shown(instance, name)
        view["strips"] = {
            station: _station_strip(instance, station, about["last_observation"], start, end)
            for station, about in view["stations"].items()
        } or {"": list(views.calendar(instance, (name, ""), start, end))}
        view["level"], view["verdict"] = _verdict(instance, name, view)
    return _template().render(status, disk_error=disk_error, hours=list(hours(start, end)))


def _station_strip(
    instance: Instance, station: str, observed: datetime | None, start: datetime, end: datetime
) -> list[View]:
    """A station's slots are months. An hour has its month's state, if the observations reach it."""
    months = {view["slot"]: view for view in views.calendar(instance, ("stations", station), start, end)}
    strip = []
    for hour in hours(start, end):
        view = months[floor_month(hour)] | {"slot": hour}
        if not observed or observed <= hour:
            state = State.MISSING if instance.clock.now() - hour > STATION_SILENCE else State.WAITING
            view |= {"state": state, "reason": "no observation reaches this hour"}
        strip.append(view)
    return strip


def _verdict(instance: Instance, name: str, view: View) -> tuple[str, str]:
    """How worrying the pipeline is, and a word or two for it."""
    now, newest = instance.clock.now(), view["newest"]
    if view["paused"]:
        return "warning", "Paused"
    if view["stations"]:
        observed = [station["last_observation"] for station in view["stations"].values()]
        if silent := sum(not last or now - last > STATION_SILENCE for last in observed):
            return "warning", f"{silent} of {len(observed)} silent"
    elif now.month not in instance.config.settings(name).months:
        return "quiet", "Out of season"
    elif lacks_model(view) and Pipeline(name).spec.needs_model:
        return "critical", "No model"
    elif newest and now > deadline_of(newest["slot"] + HOUR, instance.config.settings(name)) + PRODUCT_GRACE:
        return "critical", "Late"
    if not newest:
        return "critical", "No product"
    if instance.ledger.fact("store_error"):
        return "critical", "Cannot publish"
    return ("warning", "Degraded") if newest["degraded"] else ("good", "On time")


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"when": _when, "shade": views.shade_of}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "never"
