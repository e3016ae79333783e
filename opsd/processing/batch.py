"""From named files to scenes and products, with no daemon and no ledger. A bad file stops the whole batch."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import xarray as xr

from opsd.config import Config
from opsd.contract.intake import Offer
from opsd.contract.spec import HourlySpec
from opsd.errors import BadInputError, NotReadyError, OpsdError
from opsd.pipelines import Pipeline
from opsd.processing import steps
from opsd.processing.fingerprints import no_model_advice
from opsd.registry.bundle import Bundle, Traits, choose_model, open_bundle
from opsd.registry.registry import Registry, select_bundled
from opsd.storage.sources import local_copy, local_entry
from opsd.times import HOUR, format_time, next_month


def prepare_files(
    pipeline: Pipeline, paths: Sequence[Path], settings: Any
) -> Iterator[tuple[datetime, xr.Dataset]]:
    """The scene of each slot that the files feed, oldest first."""
    spec = pipeline.spec
    if isinstance(spec, HourlySpec):
        return _hours(pipeline, spec, paths, settings)
    return _months(pipeline, paths, settings)


def join_months(months: Iterable[tuple[datetime, xr.Dataset]]) -> xr.Dataset:
    """A station's month scenes as one series, without their margins."""
    pieces = [
        scene.sel(time=slice((month + HOUR).replace(tzinfo=None), next_month(month).replace(tzinfo=None)))
        for month, scene in months
    ]
    return xr.concat(pieces, "time", data_vars="minimal", coords="minimal", compat="override", join="outer")


def make_products(
    pipeline: Pipeline, paths: Sequence[Path], settings: Any, site: Config | None, model: Path | None = None
) -> Iterator[tuple[datetime, xr.Dataset]]:
    """Products from the bundle in `model`, else the site's active models, else the shipped ones."""
    registry = Registry(site.state_dir / "models") if site else None
    for slot, scene in prepare_files(pipeline, paths, settings):
        traits = steps.traits_of(scene)
        lacking = [k for k in getattr(pipeline.spec, "required", ()) if k not in steps.inputs_of(scene)]
        if lacking:
            raise OpsdError(f"{format_time(slot)} has no {lacking[0]} file, which a product needs")
        if model:
            bundle: Bundle | None = _valid_bundle(model, pipeline, traits)
        elif site and registry:
            bundle = choose_model(registry.active_once_started(pipeline.name, site.bundled_models), traits)
        else:
            bundle = select_bundled(pipeline.name, traits)
        if bundle is None and pipeline.spec.needs_model:
            raise OpsdError(f"{format_time(slot)}: {no_model_advice(pipeline.name, traits)}")
        overridden = bool(registry and bundle and registry.overridden(bundle.id))
        yield slot, steps.make_product(pipeline, scene, bundle, settings, overridden=overridden)


def _valid_bundle(path: Path, pipeline: Pipeline, traits: Traits) -> Bundle:
    bundle = open_bundle(path)
    if bundle.manifest.pipeline != pipeline.name or not bundle.manifest.validity.covers(traits):
        raise OpsdError(f"{bundle.id} is valid only for {bundle.manifest.validity.describe()}")
    return bundle


def _hours(
    pipeline: Pipeline, spec: HourlySpec, paths: Sequence[Path], settings: Any
) -> Iterator[tuple[datetime, xr.Dataset]]:
    def read(offer: Offer) -> steps.Part:
        with _naming(offer.entry.url), local_copy(offer.entry, None) as path:
            return steps.read_part(pipeline, path, offer, settings)

    offers = defaultdict(list)
    for entry in (local_entry(str(path)) for path in paths):
        if granule := spec.identify(entry.name, settings):
            offers[granule.slot].append(Offer(entry, granule))
    if not offers:
        raise OpsdError(
            f"{paths[0]}: the name is not that of a {pipeline.name} input for a whole hour; "
            "keep the names that the files were delivered with"
        )
    for slot in sorted(offers):
        parts = steps.choose_parts(offers[slot], {}, read)
        yield slot, steps.make_scene(pipeline, parts, None, slot, settings)


def _months(
    pipeline: Pipeline, paths: Sequence[Path], settings: Any
) -> Iterator[tuple[datetime, xr.Dataset]]:
    scenes: dict[str, xr.Dataset] = {}
    months: set[datetime] = set()
    for path in paths:
        with _naming(str(path)), local_copy(local_entry(str(path)), None):
            ingested = pipeline.station_prepare.ingest(path, str(path.absolute()), {}, scenes, settings)
        for note in ingested.notes:
            print(f"{path}: {note}", file=sys.stderr)
        scenes |= ingested.scenes
        months |= ingested.months
    is_empty = True
    for month in sorted(months):
        scene = pipeline.station_prepare.month_scene(month, scenes, settings)
        if scene is not None:
            is_empty = False
            yield month, scene.assign_attrs(pipeline=pipeline.name, slot=format_time(month))
    if is_empty:
        raise OpsdError(f"{', '.join(map(str, paths))}: no hour has an accepted observation")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (BadInputError, NotReadyError) as error:
        raise OpsdError(f"{name}: {error}") from None
