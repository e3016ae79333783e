"""Asking the ledger what happened."""

from collections import Counter
from datetime import timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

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
    runnable,
)
from opsd.errors import UsageError
from opsd.times import HOUR, floor_hour, format_time, parse_time

if TYPE_CHECKING:
    from opsd.monitoring.health import Health, Problem
    from opsd.monitoring.slots import SlotStatus
    from opsd.monitoring.status import PipelineStatus, Status

app = typer.Typer()
_WITHDRAWALS_SHOWN = 3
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
def status(
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if a problem is critical or a warning.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the health of the daemon and of each pipeline."""
    from opsd.daemon.instance import Instance
    from opsd.monitoring.health import assess
    from opsd.monitoring.status import read_status

    with Instance.open(load(config)) as instance:
        found = read_status(instance)
    health = assess(found)
    if as_json:
        print_json(vars(found) | {"health": health})
    else:
        _print_status(found, health)
    if check and not health.ok:
        raise typer.Exit(1)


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
    from opsd.daemon.instance import Instance
    from opsd.monitoring.slots import calendar, default_start
    from opsd.operations.reprocess import MAX_YEARS
    from opsd.pipelines import PIPELINES

    with Instance.open(load(config)) as instance:
        last = parse_time(end) if end else floor_hour(instance.clock.now()) + HOUR
        first = parse_time(start) if start else None
        if first and not timedelta(0) < last - first <= timedelta(days=366 * MAX_YEARS):
            raise UsageError(f"--from must be earlier than --to, by {MAX_YEARS} years at most")
        pipeline = pipeline or (station and "stations")
        chosen = instance.config.series_of(pipeline, station) if pipeline else instance.config.series()
        found = {
            series: list(calendar(instance, series, first or default_start(instance, series, last), last))
            for series in chosen
        }
    if as_json:
        print_json([slot for shown in found.values() for slot in shown])
        return
    for series, shown in found.items():
        _print_calendar(series.name, not PIPELINES[series.pipeline].calendar.is_subdaily, shown)


@app.command()
def explain(
    pipeline: PipelineArgument,
    time: Annotated[str, typer.Argument(metavar="TIME", help="Any time within the slot.")],
    station: StationOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why one slot is as it is, and what to do."""
    from opsd.daemon.instance import Instance
    from opsd.monitoring.slots import explain

    with Instance.open(load(config)) as instance:
        series = instance.config.one_series(pipeline, station)
        slot, why = explain(instance, series, parse_time(time))
    if as_json:
        print_json(vars(slot) | vars(why))
        return
    print(f"{series.name} {format_time(slot.slot)}")
    _line("state", slot.state, slot.reason)
    _line("stale", slot.stale)
    _line("deadline", why.deadline and format_time(why.deadline))
    if slot.key:
        _line(
            "product",
            slot.key,
            f"revision {slot.revision}",
            slot.model,
            _when(slot.published),
            slot.simulated and "SIMULATED",
        )
    _line("to do", why.remedy)
    for rows in filter(None, (list(map(vars, why.inputs)), list(map(vars, why.runs)))):
        print()
        print_table(list(rows[0]), (row.values() for row in rows))


def _print_status(found: "Status", health: "Health") -> None:
    running = "running" if found.daemon.running else "not running"
    _line("daemon", running, f"last poll {_when(found.daemon.last_poll)}")
    _line("store", found.store.url, found.store.unsent and f"{found.store.unsent} objects unsent")
    _line("webhook", found.webhook.unsent and f"{found.webhook.unsent} unsent")
    _print_problems(health.problems_of(None))
    for name, pipeline in found.pipelines.items():
        print(f"\n{name}: {health.pipelines[name].words.lower()}")
        _print_problems(health.problems_of(name))
        _print_pipeline(pipeline)
    for request in found.requests:
        _line(f"request {request.id}", request.pipeline, f"{request.done} of {request.total} slots")


def _print_problems(problems: list["Problem"]) -> None:
    for problem in problems:
        _line(problem.severity.upper(), f"{problem.message} ({problem.alert})")


def _print_pipeline(pipeline: "PipelineStatus") -> None:
    if newest := pipeline.newest:
        _line(
            "newest",
            f"{newest.key}, revision {newest.revision}",
            newest.simulated and "SIMULATED",
            newest.reason,
        )
        _line(
            "unverified",
            newest.unverified and "this site's own scores have yet to bear its model out",
        )
    else:
        _line("newest", "no product yet")
    _line("slots", *(f"{count} {state}" for state, count in pipeline.slots.items() if count))
    _line("backlog", pipeline.backlog and f"{pipeline.backlog} slots")
    for model in pipeline.models:
        _line("model", model.id, f"for {model.valid_for}", model.overridden and "GATE OVERRIDDEN")
    for row in pipeline.learning:
        _line("learning", row.station, row.summary)
    for name, station in pipeline.stations.items():
        _line("station", name, f"last observation {_when(station.last_observation)}")
        for hours in station.withdrawn[-_WITHDRAWALS_SHOWN:]:
            _line("withdrawn", name, f"{_when(hours.start)} to {_when(hours.end)}", hours.reason)
    for slot in pipeline.problems:
        _line(slot.state, slot.station, format_time(slot.slot), slot.reason)
    for file in pipeline.files:
        label = {"new": "not ready", "used": "note"}.get(file.state, file.state)
        _line(label, file.station, f"{file.file}: {file.note}")
    if more := pipeline.file_count - len(pipeline.files):
        refused = f"{pipeline.refused_count} are refused in all"
        _line("files", f"{more} more have a note", f"and {refused}; each slot's `explain` lists its own")


def _print_calendar(name: str, monthly: bool, slots: list["SlotStatus"]) -> None:
    print(f"{name}\n{'':12}{'JFMAMJJASOND' if monthly else '0     6     12    18'}")
    for label, group in groupby(slots, lambda one: one.slot.strftime("%Y" if monthly else "%Y-%m-%d")):
        row = list(group)
        indent = row[0].slot.month - 1 if monthly else row[0].slot.hour
        print(f"{label:12}{' ' * indent}{''.join(_SYMBOLS[one.shade] for one in row)}")
    counts = Counter(one.shade for one in slots)
    print("   ".join(f"{_SYMBOLS[shade]} {count} {shade}" for shade, count in counts.items()), end="\n\n")


def _line(label: str, *facts: Any) -> None:
    if any(facts):
        print(f"  {label:<11} {printable(runnable(', '.join(str(fact) for fact in facts if fact)))}")


def _when(moment: Any) -> str:
    return format_time(moment) if moment else "never"
