"""Commands that work on files alone, with no daemon and no ledger."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsd.cli.console import ConfigOption, PipelineArgument, StationOption, load_if_any
from opsd.cli.extract import EndpointOption, StoreOption, find_series, refuse_inside
from opsd.errors import OpsdError, UsageError
from opsd.times import format_time, parse_time

if TYPE_CHECKING:
    from opsd.config import Config
    from opsd.settings.base import PipelineSettings

app = typer.Typer()
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, dir_okay=False)]


@app.command()
def prepare(
    pipeline: PipelineArgument,
    files: Files,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False)],
    station: StationOption = None,
    config: ConfigOption = None,
) -> None:
    """Turn raw files into one scene."""
    from opsd.formats.netcdf import to_bytes
    from opsd.pipelines import find_pipeline
    from opsd.processing.batch import prepare_files

    chosen = find_pipeline(pipeline)
    settings = _settings(load_if_any(config), pipeline, station)
    scenes = prepare_files(chosen, files, settings)
    if pipeline == "stations":
        from opsd.pipelines.stations.join import join_months

        scene = join_months(scenes)
    else:
        slot, scene = next(scenes)
        if later := next(scenes, None):
            hours = f"{format_time(slot)} and {format_time(later[0])}"
            raise UsageError(f"the files are of several hours, {hours} among them; a scene is one hour")
    _write(out, to_bytes(scene), files)


@app.command()
def process(
    pipeline: PipelineArgument,
    files: Files,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False)],
    station: StationOption = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A bundle, in place of the active one.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Turn raw files into products."""
    from opsd.pipelines import find_pipeline
    from opsd.processing.batch import make_products
    from opsd.processing.keys import output_key, product_key
    from opsd.processing.product_files import netcdf_of, output_of, wanted_outputs
    from opsd.settings.base import Publisher

    chosen, site = find_pipeline(pipeline), load_if_any(config)
    settings = _settings(site, pipeline, station)
    publisher = site.publisher if site else Publisher()
    for slot, product in make_products(chosen, files, settings, site, model):
        name = Path(product_key(*chosen.series(settings), slot)).name
        _write(out / name, netcdf_of(product, settings, publisher), files)
        for output in wanted_outputs(product, settings):
            _write(out / output_key(name, output), output_of(product, output, publisher), files)


@app.command()
def plot(
    subject: Annotated[str, typer.Argument(metavar="FILE|PIPELINE")],
    time: Annotated[
        str | None, typer.Argument(metavar="[TIME]", help="With a pipeline: a time in the product's slot.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the product's name, as .png, here.")
    ] = None,
    point: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LAT LON", help="Where to draw a sounding.")
    ] = None,
    station: StationOption = None,
    store: StoreOption = None,
    endpoint_url: EndpointOption = None,
    config: ConfigOption = None,
) -> None:
    """Draw a product or a scene, from a file or from the store."""
    from opsd.errors import BadInputError
    from opsd.formats.netcdf import from_bytes
    from opsd.pipelines import find_pipeline
    from opsd.processing.keys import product_key
    from opsd.processing.make import draw
    from opsd.storage.store import open_store

    if out and out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("--out must end in .png, .svg or .pdf")
    if time is None and not Path(subject).is_file():
        raise UsageError(f"{subject} is no file; after a pipeline's name, give a time")
    if time is None:
        data, inputs = Path(subject).read_bytes(), [Path(subject)]
    else:
        location, series = find_series(subject, station, store, endpoint_url, config)
        subject = product_key(*series, find_pipeline(subject).calendar.floor(parse_time(time)))
        data, inputs = open_store(location).get(subject) or b"", []
        if not data:
            raise OpsdError(f"the store has no {subject}")
        refuse_inside(location, out or Path())
    out = out or Path(f"{Path(subject).stem}.png")
    try:
        _write(out, draw(from_bytes(data), point, out.suffix[1:].lower()), inputs)
    except BadInputError as error:
        raise OpsdError(f"{subject}: {error}") from None


def _settings(site: "Config | None", name: str, station: str | None) -> "PipelineSettings":
    """A satellite pipeline works with its defaults, but a station has none."""
    from opsd.pipelines import find_pipeline

    pipeline = find_pipeline(name)
    if site and pipeline in site.pipelines():
        return site.settings(*site.one_series(name, station))
    if pipeline.has_stations:
        raise UsageError("choose with --station; the configuration has no station")
    return pipeline.settings()


def _write(path: Path, data: bytes, inputs: list[Path]) -> None:
    from opsd.storage.atomic import write_atomically

    if path.exists() and any(path.samefile(file) for file in inputs):
        raise UsageError(f"{path} is one of the inputs; choose another --out")
    write_atomically(path, data)
    print(path)
