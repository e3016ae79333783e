"""Simulated input."""

import typer

app = typer.Typer()
