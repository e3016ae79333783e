"""The status page."""

from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from opsd.daemon import pictures, views
from opsd.daemon.metrics import lacks_model
from opsd.daemon.planner import deadline_of
from opsd.daemon.site import Site
from opsd.daemon.views import View
from opsd.ledger.slots import State
from opsd.pipelines import Pipeline
from opsd.times import HOUR, floor_hour, floor_month, hours

HOURS_SHOWN = 48
# The same allowances as in deploy/alerts.yml, so that the page and the pager agree.
PRODUCT_GRACE = timedelta(minutes=15)
STATION_SILENCE = 3 * HOUR


def render(site: Site, disk_error: str | None = None) -> str:
    status, end = views.status(site), floor_hour(site.clock.now()) + HOUR
    start = end - HOURS_SHOWN * HOUR
    for name, view in status["pipelines"].items():
        view["picture"] = pictures.shown(site, name)
        view["strips"] = {
            station: _station_strip(site, station, about["last_observation"], start, end)
            for station, about in view["stations"].items()
        } or {"": list(views.calendar(site, (name, ""), start, end))}
        view["level"], view["verdict"] = _verdict(site, name, view)
    return _template().render(status, disk_error=disk_error, hours=list(hours(start, end)))


def _station_strip(
    site: Site, station: str, observed: datetime | None, start: datetime, end: datetime
) -> list[View]:
    """A station's slots are months. An hour has its month's state, if the observations reach it."""
    months = {view["slot"]: view for view in views.calendar(site, ("stations", station), start, end)}
    strip = []
    for hour in hours(start, end):
        view = months[floor_month(hour)] | {"slot": hour}
        if not observed or observed <= hour:
            state = State.MISSING if site.clock.now() - hour > STATION_SILENCE else State.WAITING
            view |= {"state": state, "reason": "no observation reaches this hour"}
        strip.append(view)
    return strip


def _verdict(site: Site, name: str, view: View) -> tuple[str, str]:
    """How worrying the pipeline is, and a word or two for it."""
    now, newest = site.clock.now(), view["newest"]
    if view["paused"]:
        return "warning", "Paused"
    if view["stations"]:
        observed = [station["last_observation"] for station in view["stations"].values()]
        if silent := sum(not last or now - last > STATION_SILENCE for last in observed):
            return "warning", f"{silent} of {len(observed)} silent"
    elif now.month not in site.config.settings(name).months:
        return "quiet", "Out of season"
    elif lacks_model(view) and Pipeline(name).spec.needs_model:
        return "critical", "No model"
    elif newest and now > deadline_of(newest["slot"] + HOUR, site.config.settings(name)) + PRODUCT_GRACE:
        return "critical", "Late"
    if not newest:
        return "critical", "No product"
    if site.ledger.fact("store_error"):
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
