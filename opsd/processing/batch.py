"""From named files to scenes and products, with no daemon and no ledger. A bad file stops the whole batch."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xarray as xr

from opsd.config import Config
from opsd.contract.intake import Least
from opsd.contract.pipeline import Pipeline
from opsd.contract.scenes import Scenes
from opsd.errors import OpsdError
from opsd.ledger.inputs import Input, InputState
from opsd.processing.files import FileReader
from opsd.processing.fingerprints import no_model_advice
from opsd.processing.ingest import ingest
from opsd.processing.make import compose, make_product, traits_of
from opsd.processing.needs import needed_by
from opsd.providers.forecasts import extract_files, is_grib
from opsd.registry.bundle import Bundle, choose_model, open_bundle
from opsd.registry.registry import Registry, bundled
from opsd.series import SlotId
from opsd.settings.base import Location, PipelineSettings, SatelliteSettings
from opsd.storage.sources import local_entry
from opsd.times import format_time


def prepare_files(
    pipeline: Pipeline[Any], paths: Sequence[Path], settings: PipelineSettings, least: Least = Least.ANY
) -> Iterator[tuple[datetime, xr.Dataset]]:
    """The scene of each slot that the files feed, oldest first. GRIB files among them are forecasts."""
    gribs = [path for path in paths if pipeline.grib_fields and is_grib(path)]
    if not (gribs and isinstance(settings, SatelliteSettings)):
        yield from _scenes(pipeline, paths, settings, least)
        return
    settings = settings.model_copy(update={"forecasts": [Location(url=str(path)) for path in gribs]})
    others = [path for path in paths if path not in gribs]
    with TemporaryDirectory() as folder:
        hours = _by_slot(pipeline, others, settings) if others else ()
        forecasts = extract_files(gribs, pipeline.grib_fields, hours, settings, Path(folder))
        try:
            yield from _scenes(pipeline, [*others, *forecasts], settings, least)
        except OpsdError as error:
            # The user knows only the files that the forecast was taken from.
            url, _, cause = str(error).partition(": ")
            if Path(url) in forecasts:
                raise OpsdError(f"{', '.join(map(str, gribs))}: {cause}") from None
            raise


def _scenes(
    pipeline: Pipeline[Any], paths: Sequence[Path], settings: PipelineSettings, least: Least
) -> Iterator[tuple[datetime, xr.Dataset]]:
    series = pipeline.series(settings)
    scenes: dict[SlotId, xr.Dataset] = {}
    is_empty = True
    for time, items in sorted(_by_slot(pipeline, paths, settings).items()):
        needed = needed_by(series.at(time), {series: settings})
        scenes = {slot: scene for slot, scene in scenes.items() if slot in needed}
        reader = FileReader(settings)
        changes = ingest(reader, series.at(time), items, Scenes({}), least=least)
        _report(reader)
        if changes.lacking:
            raise OpsdError(f"{format_time(time)} has no {changes.lacking[0]} file, which a product needs")
        scenes |= changes.scenes
        for slot in sorted(changes.slots):
            scene = compose(series.at(slot), Scenes({}).updated(scenes), settings)
            if scene is not None:
                is_empty = False
                yield slot, scene
    if is_empty:
        raise OpsdError(f"{', '.join(map(str, paths))}: no hour has an accepted observation")


def make_products(
    pipeline: Pipeline[Any],
    paths: Sequence[Path],
    settings: PipelineSettings,
    config: Config | None,
    model: Path | None = None,
) -> Iterator[tuple[datetime, xr.Dataset]]:
    """Products from the bundle in `model`, else the site's active models, else the shipped ones."""
    registry = Registry(config.state_dir / "models") if config else None
    offered: list[Bundle]
    if model:
        offered = [open_bundle(model)]
    elif config and registry:
        offered = list(
            map(registry.scored, registry.active_once_started(pipeline.name, config.bundled_models))
        )
    else:
        offered = bundled()
    for slot, scene in prepare_files(pipeline, paths, settings, Least.REQUIRED):
        traits = traits_of(scene)
        usable = pipeline.usable(offered, settings)
        bundle = choose_model(usable, traits)
        if bundle is None and model:
            raise OpsdError(f"{offered[0].id} is valid only for {offered[0].manifest.validity.describe()}")
        if bundle is None and pipeline.needs_model:
            raise OpsdError(f"{format_time(slot)}: {no_model_advice(pipeline.name, traits, usable)}")
        overridden = bool(registry and bundle and registry.overridden(bundle.id))
        yield slot, make_product(pipeline, scene, bundle, settings, overridden=overridden)


def _by_slot(
    pipeline: Pipeline[Any], paths: Sequence[Path], settings: PipelineSettings
) -> dict[datetime, list[Input]]:
    items = defaultdict(list)
    for entry in (local_entry(str(path.absolute())) for path in paths):
        if slot := pipeline.intake.slot_of(entry.name, settings):
            items[slot].append(Input(entry, 0, slot))
    if not items:
        raise OpsdError(
            f"{paths[0]}: the name is not that of a {pipeline.name} input for a whole hour; "
            "keep the names that the files were delivered with"
        )
    return items


def _report(reader: FileReader) -> None:
    for url, result in reader.results.items():
        if not result.is_sound:
            raise OpsdError(f"{url}: {result.note}")
        if result.state is InputState.USED and result.note:
            print(f"{url}: {result.note}", file=sys.stderr)
