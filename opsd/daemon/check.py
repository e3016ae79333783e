"""Trying everything that the daemon needs, without changing anything that it keeps."""

import os
import shutil
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal

from opsd.config.secrets import fill_secrets
from opsd.daemon import delivery
from opsd.daemon.backfill import chooser
from opsd.daemon.polling import Feed, feeds_of
from opsd.daemon.site import Series, Site, name_of
from opsd.errors import OpsdError
from opsd.ledger.lock import daemon_is_running
from opsd.pipelines import Pipeline, steps
from opsd.pipelines.recipes import no_model_advice
from opsd.pipelines.selection import Offer
from opsd.pipelines.spec import HourlySpec
from opsd.registry.bundle import Bundle
from opsd.registry.registry import bundled
from opsd.storage.sources import Entry, Source, local_copy
from opsd.storage.store import open_store
from opsd.times import format_time

LOW_DISK_BYTES = 2e9


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str


def check(site: Site) -> Iterator[Finding]:
    if not site.config.series():
        yield Finding("error", "configuration", "no pipeline is configured; add a table for one")
    for subject, trial in (("state_dir", _state_dir), ("listen", _listen), ("store", _store)):
        yield _tried(subject, partial(trial, site))
    if site.config.webhook:
        yield _tried(
            "webhook", lambda: fill_secrets(site.config.webhook or "") and "is set; it was not called"
        )
    for pipeline in dict.fromkeys(pipeline for pipeline, _ in site.config.series()):
        yield from (
            _tried(f"model {bundle.id}", partial(_load, bundle)) for bundle in _models(site, pipeline)
        )
    for series in site.config.series():
        yield from _series(site, series)


def _tried(subject: str, trial: Callable[[], str]) -> Finding:
    try:
        return Finding("ok", subject, trial())
    except (OpsdError, OSError) as error:
        return Finding("error", subject, str(error))


def _state_dir(site: Site) -> str:
    folder = site.config.state_dir
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise OpsdError(f"{existing} is not a folder that this user can write to")
    free = shutil.disk_usage(existing).free
    if free < LOW_DISK_BYTES:
        raise OpsdError(f"only {free / 1e9:.1f} GB is free; make room")
    return f"{folder} is writable, with {free / 1e9:.0f} GB free"


def _listen(site: Site) -> str:
    if daemon_is_running(site.config.state_dir):
        return "the daemon is running"
    host, _, port = site.config.listen.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with closing(socket.create_server((host.strip("[]"), int(port)), family=family)):
        return f"{site.config.listen} is free"


def _store(site: Site) -> str:
    store, key = open_store(site.config.store_location), f"check-{uuid.uuid4().hex}"
    if delivery.owner_of(store) not in (None, site.ledger.fact("id")):
        raise delivery.ForeignStoreError
    store.put(key, b"opsd", {"probe": "kept"})
    try:
        if store.get(key) != b"opsd" or store.head(key) != {"probe": "kept"}:
            raise OpsdError("an object or its metadata did not come back as written")
        next(store.list("models/"), None)
    finally:
        store.delete(key)
    return f"{site.config.store_location.url} can be written, read and listed"


def _models(site: Site, pipeline: str) -> list[Bundle]:
    """Before the first start, the bundled models are those that will be active."""
    if site.registry.history() or not site.config.bundled_models:
        return site.registry.active(pipeline)
    return [bundle for bundle in bundled() if bundle.manifest.pipeline == pipeline]


def _load(bundle: Bundle) -> str:
    bundle.verify()
    Pipeline(bundle.manifest.pipeline).infer.load_model(bundle)
    return f"loads, and serves {bundle.manifest.validity.describe()}"


def _series(site: Site, series: Series) -> Iterator[Finding]:
    name, settings = name_of(series), site.config.settings(*series)
    found: list[tuple[Feed, datetime, Entry]] = []

    def list_feed(feed: Feed) -> str:
        # Each hour that a web source is asked for costs quota.
        listing = feed.list(site.open_hours()[: 3 if feed.location.is_web else None])
        found.extend((feed, slot.slot, entry) for slot, entry in listing)
        return (
            f"{feed.location.label} offers {len(listing)} files{' for open hours' if feed.is_hourly else ''}"
        )

    def list_references(source: Source) -> str:
        return f"{source.location.label} offers {len(source.entries())} files"

    yield from (_tried(f"{name} source", partial(list_feed, feed)) for feed in feeds_of(site, series))
    for location in settings.references:
        yield _tried(f"{name} references", partial(list_references, Source(location, site.downloads)))
    spec = Pipeline(series[0]).spec
    if not found:
        yield Finding("warning", name, "no source offers a file now, so no input could be tried")
    elif isinstance(spec, HourlySpec):
        yield from _granules(site, spec, settings, found)
    else:
        feed, _, entry = max(found, key=lambda item: item[2].modified)
        yield _station_file(name, settings, feed, entry)


def _granules(
    site: Site, spec: HourlySpec, settings: Any, found: list[tuple[Feed, datetime, Entry]]
) -> Iterator[Finding]:
    """Read the newest file of each kind, and see whether a model would serve them."""
    pipeline, parts = Pipeline(spec.name), {}
    offers = [
        Offer(entry, granule, feed.position)
        for feed, _, entry in found
        if (granule := spec.identify(entry.name, settings))
    ]
    offers.sort(key=lambda offer: (-offer.granule.slot.timestamp(), offer.order))
    for kind in spec.kinds:
        subject, offer = f"{spec.name} {kind}", next((o for o in offers if o.granule.kind == kind), None)
        if offer is None:
            outcome = "nothing can be published" if kind in spec.required else "products will be degraded"
            yield Finding(
                "error" if kind in spec.required else "warning", subject, f"no source offers it; {outcome}"
            )
            continue
        try:
            with local_copy(offer.entry, settings.sources[offer.source]) as path:
                parts[kind] = steps.read_part(pipeline, path, offer, settings, site.config.simulated)
        except (OpsdError, OSError) as error:
            yield Finding("error", subject, f"{offer.entry.url}: {error}")
        else:
            share = parts[kind][0].coverage
            yield Finding(
                "ok", subject, f"the file of {format_time(offer.granule.slot)} covers {share:.0%} of the grid"
            )
    if parts:
        traits = steps.traits_of(steps.make_scene(pipeline, parts, None, offers[0].granule.slot, settings))
        if chooser(_models(site, spec.name))(traits) is None:
            yield Finding("warning", f"{spec.name} model", no_model_advice(spec.name, traits))


def _station_file(name: str, settings: Any, feed: Feed, entry: Entry) -> Finding:
    try:
        with local_copy(entry, feed.location) as path:
            read = Pipeline("stations").station_prepare.ingest(path, entry.url, {}, {}, settings)
    except (OpsdError, OSError) as error:
        return Finding("error", name, f"{entry.url}: {error}")
    newest = format_time(read.newest_observation) if read.newest_observation else "no observation"
    return Finding(
        "warning" if read.notes else "ok",
        name,
        "; ".join([f"{entry.name} reads, up to {newest}", *read.notes]),
    )
