"""Asking the ledger what happened."""

from collections import Counter
from datetime import timedelta
from itertools import groupby
from typing import Annotated, Any

import typer

from opsd.cli.console import (
    ConfigOption,
    JsonOption,
    PipelineArgument,
    StationOption,
    load,
    print_json,
    print_table,
    printable,
)
from opsd.errors import UsageError
from opsd.times import HOUR, floor_hour, format_time, parse_time

app = typer.Typer()
_SYMBOLS = {
    "published": "#",
    "degraded": "d",
    "stale": "s",
    "missing": ".",
    "waiting": "w",
    "publishing": "p",
    "no_model": "n",
    "failed": "F",
    "held": "h",
    "withdrawn": "x",
    "out_of_season": "-",
    "expired": "e",
}


@app.command()
def status(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the health of the daemon and of each pipeline."""
    from opsd.daemon.instance import Instance
    from opsd.monitoring import status as views

    with Instance.open(load(config)) as site:
        view = views.status(site)
    if as_json:
        print_json(view)
        return
    daemon, store = view["daemon"], view["store"]
    _line(
        "daemon", "running" if daemon["running"] else "not running", f"last poll {_when(daemon['last_poll'])}"
    )
    _line("store", store["url"], store["unsent"] and f"{store['unsent']} objects unsent", store["error"])
    _line(
        "webhook",
        view["webhook"]["unsent"] and f"{view['webhook']['unsent']} unsent",
        view["webhook"]["error"],
    )
    _line("reload refused", daemon["reload_error"])
    for name, pipeline in view["pipelines"].items():
        print(f"\n{name}")
        _print_pipeline(pipeline)
    for request in view["requests"]:
        _line(
            f"request {request['id']}", request["pipeline"], f"{request['done']} of {request['total']} slots"
        )


@app.command()
def slots(
    pipeline: Annotated[str | None, typer.Argument(metavar="[PIPELINE]", help="Default: all.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Default: two days ago.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Exclusive. Default: now.")] = None,
    station: StationOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show a calendar of slots and gaps."""
    from opsd.daemon.instance import Instance, name_of
    from opsd.monitoring import status as views
    from opsd.operations import reprocess

    with Instance.open(load(config)) as site:
        last = parse_time(end) if end else floor_hour(site.clock.now()) + HOUR
        first = parse_time(start) if start else None
        if first and not timedelta(0) < last - first <= timedelta(days=366 * reprocess.MAX_YEARS):
            raise UsageError(f"--from must be earlier than --to, by {reprocess.MAX_YEARS} years at most")
        pipeline = pipeline or (station and "stations")
        chosen = reprocess.series_of(site, pipeline, station) if pipeline else site.config.series()
        calendars = {
            series: list(views.calendar(site, series, first or views.default_start(site, series, last), last))
            for series in chosen
        }
    if as_json:
        print_json([view for calendar in calendars.values() for view in calendar])
        return
    for series, calendar in calendars.items():
        _print_calendar(name_of(series), bool(series[1]), calendar)


@app.command()
def explain(
    pipeline: PipelineArgument,
    time: Annotated[str, typer.Argument(metavar="TIME", help="Any time within the slot.")],
    station: StationOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why one slot is as it is, and what to do."""
    from opsd.daemon.instance import Instance, name_of
    from opsd.monitoring import status as views
    from opsd.operations import reprocess

    with Instance.open(load(config)) as site:
        series, *others = reprocess.series_of(site, pipeline, station)
        if others:
            raise UsageError("several stations are configured; choose one with --station")
        view = views.explain(site, series, parse_time(time))
    if as_json:
        print_json(view)
        return
    print(f"{name_of(series)} {format_time(view['slot'])}")
    _line("state", view["state"], view["reason"])
    _line("stale", view["stale"])
    _line("deadline", view["deadline"] and format_time(view["deadline"]))
    if view["key"]:
        _line("product", view["key"], f"revision {view['revision']}", view["model"], _when(view["published"]))
    _line("to do", view["remedy"])
    for rows in filter(None, (view["inputs"], view["runs"])):
        print()
        print_table(list(rows[0]), (row.values() for row in rows))


def _print_pipeline(view: dict[str, Any]) -> None:
    if paused := view["paused"]:
        _line("PAUSED", f"by {paused['by']} since {paused['since']}", paused["reason"])
    newest = view["newest"]
    _line(
        "newest",
        f"{newest['key']}, revision {newest['revision']}" if newest else "no product yet",
        newest and newest["reason"],
    )
    _line("slots", *(f"{count} {state}" for state, count in view["slots"].items() if count))
    _line("backlog", view["backlog"] and f"{view['backlog']} slots")
    for model in view["models"]:
        _line("model", model["id"], f"for {model['valid_for']}", model["overridden"] and "GATE OVERRIDDEN")
    for row in view["learning"]:
        _line("learning", row["station"], row["summary"])
    for name, station in view["stations"].items():
        _line("station", name, f"last observation {_when(station['last_observation'])}")
    for source in view["sources"]:
        _line("SOURCE", source["error"] and f"{source['url']}: {source['error']}")
    for slot in view["problems"]:
        _line(slot["state"], slot["station"], format_time(slot["slot"]), slot["reason"])
    for file in view["files"]:
        _line(
            {"new": "not ready", "used": "note"}.get(file["state"], file["state"]),
            f"{file['file']}: {file['note']}",
        )


def _print_calendar(name: str, monthly: bool, calendar: list[dict[str, Any]]) -> None:
    from opsd.monitoring.status import shade_of

    print(f"{name}\n{'':12}{'JFMAMJJASOND' if monthly else '0     6     12    18'}")
    for label, group in groupby(calendar, lambda view: f"{view['slot']:{'%Y' if monthly else '%Y-%m-%d'}}"):
        row = list(group)
        indent = row[0]["slot"].month - 1 if monthly else row[0]["slot"].hour
        print(f"{label:12}{' ' * indent}{''.join(_SYMBOLS[shade_of(view)] for view in row)}")
    counts = Counter(map(shade_of, calendar))
    print("   ".join(f"{_SYMBOLS[shade]} {count} {shade}" for shade, count in counts.items()), end="\n\n")


def _line(label: str, *facts: Any) -> None:
    if any(facts):
        print(f"  {label:<11} {printable(', '.join(str(fact) for fact in facts if fact))}")


def _when(moment: Any) -> str:
    return format_time(moment) if moment else "never"
