"""Training and evaluation."""

import typer

app = typer.Typer()
