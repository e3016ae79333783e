"""Reprocessing, pausing and withdrawing."""

import typer

app = typer.Typer()
