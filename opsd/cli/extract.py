"""Getting a time series out of a store. It needs no daemon and no ledger."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsd.cli.console import (
    ConfigOption,
    FromOption,
    PipelineArgument,
    StationOption,
    ToOption,
    load,
    progress_bar,
    time_range,
)
from opsd.errors import UsageError

if TYPE_CHECKING:
    from opsd.series import Series
    from opsd.settings.base import Location

app = typer.Typer()
StoreOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A folder or s3:// URL to read, in place of a configuration."),
]
EndpointOption = Annotated[str | None, typer.Option(metavar="URL", help="The S3 server of --store.")]


class Every(StrEnum):
    HOUR = "hour"
    DAY = "day"
    MONTH = "month"


@app.command()
def extract(
    pipeline: PipelineArgument,
    start: FromOption,
    end: ToOption,
    variable: Annotated[list[str], typer.Option(metavar="NAME...", help="The variables to extract.")],
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Ends in .csv or .nc.")],
    more: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    point: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LAT LON", help="The nearest node is taken.")
    ] = None,
    station: StationOption = None,
    level: Annotated[
        list[float] | None, typer.Option(metavar="HPA", help="Only this level. May be repeated.")
    ] = None,
    every: Annotated[
        Every, typer.Option(help="Hourly values, or means over UTC days or months.")
    ] = Every.HOUR,
    min_coverage: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="The share of its hours that a mean needs.")
    ] = 0.8,
    store: StoreOption = None,
    endpoint_url: EndpointOption = None,
    config: ConfigOption = None,
) -> None:
    """Write a time series at a point or station."""
    from opsd.processing import extract as extraction
    from opsd.processing import time_series
    from opsd.storage.atomic import write_atomically
    from opsd.storage.store import open_store

    if out.suffix.lower() not in (".csv", ".nc"):
        raise UsageError("--out must end in .csv or .nc")
    location, series = find_series(pipeline, station, store, endpoint_url, config)
    if series.station and point:
        raise UsageError(f"{pipeline} has no grid; leave out --point")
    if not (series.station or point):
        raise UsageError("give --point LAT LON")
    refuse_inside(location, out)
    # An option takes one value, so the names after the first arrive as arguments.
    names = list(dict.fromkeys([*variable, *(more or ())]))
    query = extraction.Query(series, *time_range(start, end), names, point)
    with progress_bar() as progress:
        found = extraction.extract(open_store(location), query, progress)
    if level:
        found = time_series.at_levels(found, level)
    summary = f"{found.sizes['time']} hours at {found['lat'].values[-1]:g} N {found['lon'].values[-1]:g} E"
    marked = {name: int(found[name].sum()) for name in extraction.MARKS if name in found}
    cautions = [f"{name}: {count} of these hours" for name, count in marked.items()]
    if every is not Every.HOUR:
        found = time_series.means(found, every.value, min_coverage)
        if any((found[f"{name}_coverage"] < 1).any() for name in names):
            cautions.append(f"some UTC {every}s lack hours, or the range cuts them; see the coverage columns")
    is_csv = out.suffix.lower() == ".csv"
    title = f"Time series of {series.name}"
    write_atomically(out, time_series.to_csv(found) if is_csv else time_series.to_netcdf(found, title))
    units = [f"{name} in {found[name].attrs['units']}" for name in names if "units" in found[name].attrs]
    typer.echo("\n".join(["; ".join([summary, *units]), *cautions]), err=True)
    print(out)


def find_series(
    pipeline: str, station: str | None, store: str | None, endpoint_url: str | None, config: Path | None
) -> tuple["Location", "Series"]:
    """Where a series' products are: in the store that is named, or else in the configuration's."""
    from opsd.pipelines import find_pipeline
    from opsd.series import Series
    from opsd.settings.base import Location

    has_stations = find_pipeline(pipeline).has_stations
    if station and not has_stations:
        raise UsageError(f"{pipeline} has no stations; leave out --station")
    if store is None:
        if endpoint_url:
            raise UsageError("--endpoint-url goes with --store")
        site = load(config)
        # The store may hold a series that no longer runs.
        is_named = station or not has_stations
        return site.store_location, Series(pipeline, station or "") if is_named else site.one_series(pipeline)
    if has_stations and not station:
        raise UsageError("give --station NAME")
    if not (store.startswith("s3://") or Path(store).is_dir()):
        raise UsageError(
            "--store must be a folder or an s3:// URL; an S3 server's address goes in --endpoint-url"
        )
    try:
        return Location(url=store, endpoint_url=endpoint_url), Series(pipeline, station or "")
    except ValueError:
        raise UsageError("a URL must not hold credentials; give them through the environment") from None


def refuse_inside(location: "Location", out: Path) -> None:
    if not location.scheme and out.resolve().is_relative_to(Path(location.url).resolve()):
        raise UsageError(f"{out} is inside the store; choose another --out")
