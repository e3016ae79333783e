"""`opsd inspect`: what opsd makes of station files."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from opsd.cli.console import (
    ConfigOption,
    JsonOption,
    StationOption,
    load_if_any,
    print_json,
    print_table,
    printable,
)
from opsd.cli.files import Files
from opsd.errors import OpsdError

if TYPE_CHECKING:
    from opsd.pipelines.stations.ingest.fates import Fate
    from opsd.pipelines.stations.inspection import TableReport

app = typer.Typer()
_STAMPS = {"both": "a start and an end", "instant": "the instant of a sample"}


@app.command()
def inspect(
    files: Files, station: StationOption = None, config: ConfigOption = None, json: JsonOption = False
) -> None:
    """Show how station files are read, and the settings that they need."""
    from opsd.pipelines.stations.inspection import inspect_files
    from opsd.pipelines.stations.settings import StationSettings

    site = load_if_any(config) if station or config else None
    tables = site.series().values() if site else ()
    stations = {table.name: table for table in tables if isinstance(table, StationSettings)}
    name = station or (next(iter(stations)) if len(stations) == 1 else "NAME")
    found = inspect_files(files, name, stations.get(name))
    if json:
        print_json(asdict(found))
    else:
        for table in found.tables:
            _print_table(table)
        if found.settings:
            print(*map(printable, ["# Settings to paste", *found.settings.split("\n")]), sep="\n")
    if found.refused:
        raise OpsdError("\n".join(f"{file}: {cause}" for file, cause in found.refused.items()))


def _print_table(table: "TableReport") -> None:
    step = f", every {table.step_seconds / 60:g} min" if table.step_seconds else ""
    stamps = _STAMPS.get(table.stamps, f"the {table.stamps} of a row")
    print(printable(table.file))
    print(f"layout: {table.layout}")
    print(f"rows:   {table.rows}, from {table.first} to {table.last}{step}")
    print(f"clock:  {table.utc_offset or 'not stated'}; stamps mark {stamps}")
    for note in table.notes:
        print(f"note:   {printable(note)}")
    print()
    print_table(("column", "fate", "variable", "unit", "values", "why"), map(_row, table.columns))
    print()


def _row(fate: "Fate") -> tuple[str, ...]:
    from opsd.pipelines.stations.variables import VARIABLES

    unit = VARIABLES[fate.variable].units if fate.fate in ("used", "assumed") else ""
    values = f"{fate.range[0]:.5g} to {fate.range[1]:.5g} {unit}".strip() if fate.range else ""
    return fate.column, fate.fate, fate.variable, fate.unit, values, fate.why
