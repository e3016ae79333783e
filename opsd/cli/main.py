"""The `opsd` command."""

import os
import sys
from typing import Annotated

import typer

from opsd import __version__
from opsd.cli import (
    control,
    daemon,
    extract,
    files,
    init,
    inspect,
    models,
    reports,
    simulate,
    training,
    trends,
)
from opsd.cli.caches import writable_caches
from opsd.cli.console import printable, runnable
from opsd.cli.help import PlainHelpGroup
from opsd.errors import OpsdError, UsageError

app = typer.Typer(
    cls=PlainHelpGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (init, daemon, reports, control, files, extract, inspect, training, models, trends, simulate):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opsd {__version__}")
        raise typer.Exit


@app.callback()
def opsd(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hourly tropopause, profile and station products from FY-4, GK2A and logger files."""


def main() -> None:
    try:
        with writable_caches():
            app(prog_name="opsd")
    except OpsdError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        subject = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{subject}{error.strerror or error}", 1)


def _fail(message: str, status: int) -> None:
    print("opsd:", "\n".join(map(printable, runnable(message).splitlines())), file=sys.stderr)
    sys.exit(status)
