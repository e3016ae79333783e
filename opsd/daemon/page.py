"""The status page."""

from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from opsd.daemon import views
from opsd.daemon.pictures import picture_path
from opsd.daemon.site import Site
from opsd.times import HOUR, floor_hour, floor_month

HOURS_SHOWN = 48


def render(site: Site) -> str:
    status = views.status(site)
    end = floor_hour(site.clock.now()) + HOUR
    for name, view in status["pipelines"].items():
        view["has_picture"] = picture_path(site.config.state_dir, name).exists()
        view["strip"] = (
            []
            if name == "stations"
            else list(views.calendar(site, (name, ""), end - HOURS_SHOWN * HOUR, end))
        )
        for station, about in view["stations"].items():
            # A station's slots are months, so its strip is the year up to its newest.
            last = about["newest"]["slot"] + HOUR if about["newest"] else end
            first = floor_month(last - 330 * 24 * HOUR)
            about["strip"] = list(views.calendar(site, (name, station), first, last))
    return _template().render(status)


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"when": _when, "shade": views.shade_of}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _when(moment: Any) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if isinstance(moment, datetime) else "never"
