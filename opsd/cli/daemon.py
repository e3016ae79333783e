"""Running the daemon."""

import typer

app = typer.Typer()
