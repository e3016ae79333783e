"""Trend tests."""

import typer

app = typer.Typer()
