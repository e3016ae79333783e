"""Commands that work on files alone."""

import typer

app = typer.Typer()
