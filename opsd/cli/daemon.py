"""Running the daemon, and making sure that it can."""

from pathlib import Path
from typing import Annotated

import typer

from opsd.cli.console import ConfigOption, JsonOption, load, print_json, print_table, progress_bar
from opsd.errors import OpsdError, UsageError

app = typer.Typer()
ledger_app = typer.Typer(help="Back the ledger up, or rebuild it.", no_args_is_help=True)
app.add_typer(ledger_app, name="ledger")
OnceOption = Annotated[bool, typer.Option("--once", help="Poll, finish all that is due, and exit.")]


@app.command()
def run(once: OnceOption = False, config: ConfigOption = None) -> None:
    """Run the daemon."""
    from opsd.config import find_config
    from opsd.daemon.service import run_once, serve

    settings = load(config)
    if once:
        run_once(settings)
    else:
        serve(find_config(config))


@app.command()
def demo(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", file_okay=False)] = Path("demo"),
    once: OnceOption = False,
    config: ConfigOption = None,
) -> None:
    """Make inputs and a configuration in DIR, and run the daemon on them."""
    from opsd.cli.demo import run_demo

    run_demo(folder.absolute(), once)


@app.command()
def check(
    deep: Annotated[bool, typer.Option("--deep", help="Also read every object in the store.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Try the configuration, sources, store and models, and say what to mend."""
    from opsd.daemon.instance import Instance
    from opsd.operations.check import check, check_deeply

    with Instance.open(load(config)) as site:
        findings = list(map(vars, check(site)))
        if deep:
            with progress_bar() as progress:
                findings += map(vars, check_deeply(site, progress))
    if as_json:
        print_json(findings)
    else:
        print_table(("result", "what", "found"), (finding.values() for finding in findings))
    if any(finding["level"] == "error" for finding in findings):
        raise typer.Exit(1)


@ledger_app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False)], config: ConfigOption = None
) -> None:
    """Copy the ledger to FILE, also while the daemon runs."""
    from opsd.ledger.database import FILE_NAME, Ledger

    source = load(config).state_dir / FILE_NAME
    if not source.exists():
        raise OpsdError(f"there is no ledger at {source} yet")
    if file.exists() and file.samefile(source):
        raise UsageError("that is the ledger itself; name another file")
    with Ledger.for_reading(source.parent) as ledger:
        ledger.back_up(file)
    print(file)


@ledger_app.command()
def rebuild(
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Confirm that the old ledger is gone.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Make a new ledger and registry from the store. A daemon with the old ledger then stops."""
    from opsd.operations.rebuild import rebuild

    if not take_over:
        raise UsageError("this takes the store from the ledger that owns it; confirm with --take-over")
    with progress_bar() as progress:
        counts = rebuild(load(config), progress)
    print("rebuilt:", ", ".join(f"{count} {state}" for state, count in counts.items()) or "no slots")
