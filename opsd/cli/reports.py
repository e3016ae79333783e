"""Asking the ledger what happened."""

import typer

app = typer.Typer()
