"""Writing a first configuration."""

from importlib.resources import files
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from opsd.errors import UsageError

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", file_okay=False, help="Where the site lives.")
    ] = Path(),
    open_data: Annotated[
        bool, typer.Option("--open-data", help="Use GK2A and GFS from NOAA's open buckets.")
    ] = False,
) -> None:
    """Write a commented configuration, opsd.toml. Nothing is downloaded until `opsd run`."""
    path = folder / "opsd.toml"
    if path.exists():
        raise UsageError(f"{path} exists already; edit it, or choose another --dir")
    templates = files("opsd.cli") / "templates"
    tables = "open_data.toml" if open_data else "own_data.toml"
    for name in ["."] if open_data else ["incoming/imagery", "incoming/stations"]:
        (folder / name).mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join((templates / name).read_text() for name in ("site.toml", tables)))

    print(f"Wrote {path}.")
    if open_data:
        print("It downloads about 10 GB a day from NOAA's open buckets, and never more than 15.")
    else:
        print(f"Put FY-4 or GK2A files in {folder / 'incoming/imagery'}, or name your own folders in it.")
    print(f"Try it with `opsd check --config {quote(str(path))}`.")
    print(f"Start it with `opsd run --config {quote(str(path))}`, and look at http://127.0.0.1:9464.")
