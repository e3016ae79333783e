"""Running the daemon, and making sure that it can."""

from typing import Annotated

import typer

from opsd.cli.console import ConfigOption, load

app = typer.Typer()
OnceOption = Annotated[bool, typer.Option("--once", help="Poll, finish all that is due, and exit.")]


@app.command()
def run(once: OnceOption = False, config: ConfigOption = None) -> None:
    """Run the daemon."""
    from opsd.config.site import find_config
    from opsd.daemon.service import run_once, serve

    settings = load(config)
    if once:
        run_once(settings)
    else:
        serve(find_config(config))
