"""Simulated input."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opsd.cli import console
from opsd.cli.console import ConfigOption, FromOption, JsonOption, ToOption
from opsd.errors import UsageError
from opsd.series import Series

app = typer.Typer()


@app.command()
def simulate(
    pipeline: Annotated[str, typer.Argument(metavar="PIPELINE", help="tropopause or profiles.")],
    start: FromOption,
    end: ToOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the folders granules and references.")],
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The same seed gives the same weather.")] = 0,
    granules: Annotated[bool, typer.Option(help="Write the satellite's files.")] = True,
    references: Annotated[bool, typer.Option(help="Write MERRA-2, ERA5 and IGRA files.")] = True,
    full_disk: Annotated[bool, typer.Option("--full-disk", help="Files of the real size; slow.")] = False,
    satellite: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For the tropopause: FY-4A (the default), FY-4B or GK2A."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write simulated granules and references in the real formats."""
    first, last = console.time_range(start, end)
    if not (granules or references):
        raise UsageError("--no-granules and --no-references leave nothing to write; drop one")
    site = console.load_if_any(config)
    settings: Any = site.series().get(Series(pipeline)) if site else None
    from opsd.simulate import files

    with console.progress_bar() as progress:
        written = files.simulate(
            pipeline,
            first,
            last,
            out,
            seed,
            settings,
            granules=granules,
            references=references,
            full_disk=full_disk,
            satellite=satellite,
            progress=progress,
        )
    if as_json:
        console.print_json({"files": written})
        return
    for folder in sorted({path.parent for path in written}):
        count = sum(path.parent == folder for path in written)
        print(f"{console.printable(str(folder))}: {count} simulated file{'s' * (count != 1)}")
