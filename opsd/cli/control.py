"""Reprocessing, pausing and withdrawing."""

from collections import Counter
from enum import StrEnum
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opsd.cli.console import (
    ConfigOption,
    FromOption,
    JsonOption,
    PipelineArgument,
    StationOption,
    ToOption,
    load,
    print_json,
    print_table,
    printable,
    progress_bar,
    runnable,
    time_range,
    to_json,
)
from opsd.errors import OpsdError, UsageError

if TYPE_CHECKING:
    from opsd.config import Config
    from opsd.ledger.requests import Reprocess

app = typer.Typer()
requests_app = typer.Typer()
app.add_typer(requests_app, name="requests")
ReasonOption = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Why; it is recorded with your name.")
]


class Only(StrEnum):
    MISSING = "missing"
    FAILED = "failed"
    STALE = "stale"
    ALL = "all"


@app.command()
def reprocess(
    pipeline: PipelineArgument,
    start: FromOption,
    end: ToOption,
    only: Annotated[
        Only | None, typer.Option(help="Default: missing, failed, stale and withdrawn slots.")
    ] = None,
    station: StationOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="Use this model, not the active one.")
    ] = None,
    from_raw: Annotated[bool, typer.Option("--from-raw", help="Read the raw files again.")] = False,
    from_scene: Annotated[
        bool, typer.Option("--from-scene", help="Make withdrawn hours from their scenes.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and do nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it; with no daemon, do the work.")] = False,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Queue a range of slots to be made again."""
    from opsd.ledger.lock import daemon_is_running
    from opsd.ledger.requests import Reprocess
    from opsd.operations import client

    first, last = time_range(start, end)
    if from_raw and from_scene:
        raise UsageError("give --from-raw or --from-scene, not both")
    site = load(config)
    choice: dict[str, Any] = {
        "only": only and only.value,
        "station": station,
        "model": model,
        "from_raw": from_raw,
        "from_scene": from_scene,
    }
    command = Reprocess(pipeline=pipeline, start=first, end=last, dask=dask, reason=reason, **choice)
    if dry_run:
        _show_plan(site, command, as_json)
        return
    number = int(client.submit(site, command))
    if wait:
        with progress_bar() as progress:
            client.wait_for(site, number, progress)
    elif not as_json:
        starts = (
            ""
            if daemon_is_running(site.state_dir)
            else "; no daemon is running, so it starts with `opsd run`"
        )
        print(runnable(f"request {number} is queued{starts}"))
        return
    _show_request(site, number, as_json)


@requests_app.callback(invoke_without_command=True)
def requests(context: typer.Context, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the progress of reprocessing, or cancel it."""
    from opsd.ledger.database import Ledger
    from opsd.ledger.requests import recent
    from opsd.monitoring.status import RequestStatus

    context.obj = config
    if context.invoked_subcommand:
        return
    with Ledger.for_reading(load(config).state_dir) as ledger:
        views = [to_json(RequestStatus.of(request)) for request in recent(ledger, 20)]
    if as_json:
        print_json(views)
        return
    columns = ("id", "pipeline", "station", "from", "to", "state", "done", "total", "who", "reason", "note")
    print_table(columns, ([view[name] for name in columns] for view in views))


@requests_app.command()
def show(
    context: typer.Context,
    number: Annotated[int, typer.Argument(metavar="ID", min=0, max=2**62)],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show one request's results, and the slots that it could not make."""
    _show_request(load(config or context.obj), number, as_json)


@requests_app.command()
def cancel(
    context: typer.Context,
    number: Annotated[int, typer.Argument(metavar="ID", min=0, max=2**62)],
    config: ConfigOption = None,
) -> None:
    """Stop a request's queued work."""
    from opsd.operations import client, commands

    print(client.submit(load(config or context.obj), commands.Cancel(request=number)))


@app.command()
def pause(pipeline: PipelineArgument, reason: ReasonOption = "", config: ConfigOption = None) -> None:
    """Hold a pipeline's publishing. Its scenes are still archived."""
    from opsd.operations import client, commands

    print(client.submit(load(config), commands.Pause(pipeline=pipeline, reason=reason)))


@app.command()
def resume(pipeline: PipelineArgument, config: ConfigOption = None) -> None:
    """Publish again, the held slots too."""
    from opsd.operations import client, commands

    print(client.submit(load(config), commands.Resume(pipeline=pipeline)))


@app.command()
def withdraw(
    pipeline: PipelineArgument,
    start: FromOption,
    end: ToOption,
    reason: ReasonOption,
    station: StationOption = None,
    config: ConfigOption = None,
) -> None:
    """Take back a range that was wrong, and tell consumers."""
    from opsd.operations import client, commands

    first, last = time_range(start, end)
    if not reason.strip():
        raise UsageError("--reason must say why; consumers are told")
    command = commands.Withdraw(pipeline=pipeline, station=station, start=first, end=last, reason=reason)
    print(client.submit(load(config), command))


@app.command()
def forget(
    station: Annotated[str, typer.Argument(metavar="STATION")],
    file: Annotated[str, typer.Option(metavar="NAME", help="The file's name, or its whole path.")],
    undo: Annotated[bool, typer.Option("--undo", help="Let its rows count again.")] = False,
    config: ConfigOption = None,
) -> None:
    """Take a file's rows out of a station's record. They stay stored, so this can be undone."""
    from opsd.operations import client, commands

    command = commands.Forget(pipeline="stations", station=station, file=file, undo=undo)
    print(printable(client.forget(load(config), command)))


@app.command()
def notices(
    resend: Annotated[bool, typer.Option("--resend", help="Send them again.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the notices that the webhook has refused."""
    from opsd.ledger import outbox
    from opsd.ledger.database import Ledger
    from opsd.operations import client, commands

    if resend:
        print(client.submit(load(config), commands.Resend()))
        return
    with Ledger.for_reading(load(config).state_dir) as ledger:
        refused = [
            entry.payload | {"error": entry.error} for entry in outbox.entries(ledger, outbox.Lane.ASIDE)
        ]
    if as_json:
        print_json(refused)
    else:
        columns = ("event", "key", "revision", "error")
        print_table(columns, ([notice.get(name) for name in columns] for notice in refused))


def _show_plan(config: "Config", command: "Reprocess", as_json: bool) -> None:
    from opsd.daemon.instance import Instance
    from opsd.operations.reprocess import dry_run

    with Instance.open(config) as site:
        steps = sorted(dry_run(site, command), key=lambda step: step.slot)
    if as_json:
        print_json([{**step.slot._asdict(), "action": step.action, "reason": step.reason} for step in steps])
        return
    runs = (
        list(run) for _, run in groupby(steps, lambda step: (step.slot.station, step.action, step.reason))
    )
    rows = (
        [r[0].slot.station, r[0].slot.slot, r[-1].slot.slot, len(r), r[0].action, r[0].reason] for r in runs
    )
    print_table(("station", "first", "last", "slots", "action", "why"), rows)
    print(", ".join(f"{count} {action}" for action, count in Counter(step.action for step in steps).items()))


def _show_request(config: "Config", number: int, as_json: bool) -> None:
    from opsd.ledger import requests
    from opsd.ledger.database import Ledger
    from opsd.monitoring.status import RequestStatus

    with Ledger.for_reading(config.state_dir) as ledger:
        request, problems = requests.get(ledger, number), requests.problems(ledger, number)
    if request is None:
        raise OpsdError(f"there is no request {number}; `opsd requests` lists them")
    if as_json:
        print_json(to_json(RequestStatus.of(request)) | {"problems": problems})
    else:
        results = ", ".join(f"{count} {result}" for result, count in request.results.items())
        print(
            printable(f"request {number} {request.state}: {results or 'no slots'}. {request.note}").rstrip()
        )
        if problems:
            print_table(
                ("station", "slot", "result", "why"), (vars(problem).values() for problem in problems)
            )
    if problems or request.state in ("failed", "cancelled"):
        raise typer.Exit(1)
