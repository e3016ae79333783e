"""Trying everything that the daemon needs, without changing anything that it keeps."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from opsd.config.secrets import fill_secrets
from opsd.daemon import delivery
from opsd.daemon.http import bind
from opsd.daemon.polling import Feed, feeds_of
from opsd.daemon.site import Series, Site, name_of
from opsd.errors import BadInputError, OpsdError
from opsd.ledger.lock import daemon_is_running
from opsd.lifecycle.candidates import check_options
from opsd.pipelines import Pipeline, load_verified, steps
from opsd.pipelines.recipes import no_model_advice
from opsd.pipelines.selection import Offer
from opsd.pipelines.spec import HourlySpec
from opsd.registry.bundle import Bundle, choose_model
from opsd.storage.sources import Entry, Source, local_copy
from opsd.storage.store import open_store
from opsd.times import HOUR, floor_month, format_time

LOW_DISK_BYTES = 2e9
# The newest file of a kind may still be arriving.
FILES_TRIED = 3
PARTIAL_COVERAGE = 0.9
Found = list[tuple[Feed, Entry]]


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
        yield _tried("webhook", partial(_webhook, site.config.webhook))
    for pipeline, options in site.config.training.options.items():
        yield _tried(f"training.options.{pipeline}", partial(_training_options, pipeline, options))
    for pipeline in dict.fromkeys(pipeline for pipeline, _ in site.config.series()):
        yield from (
            _tried(f"model {bundle.id}", partial(_load, bundle)) for bundle in _models(site, pipeline)
        )
    for series in site.config.series():
        yield from _series(site, series)


class _DoubtError(OpsdError):
    """The daemon would run, but not as well as its operator may expect."""


def _tried(subject: str, trial: Callable[[], str]) -> Finding:
    """Whatever goes wrong is a finding, and the other trials go on."""
    try:
        return Finding("ok", subject, trial())
    except _DoubtError as doubt:
        return Finding("warning", subject, str(doubt))
    except Exception as error:
        return Finding("error", subject, _cause(error))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, OpsdError | OSError) else f"{type(error).__name__}: {error}"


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
    with bind(site.config.listen):
        return f"{site.config.listen} is free"


def _webhook(url: str) -> str:
    fill_secrets(url)
    return "is set; it was not called"


def _training_options(pipeline: str, options: dict[str, Any]) -> str:
    check_options(Pipeline(pipeline), options)
    return "are valid"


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
    return site.registry.active_once_started(pipeline, site.config.bundled_models)


def _load(bundle: Bundle) -> str:
    load_verified(bundle)
    return f"loads, and serves {bundle.manifest.validity.describe()}"


def _series(site: Site, series: Series) -> Iterator[Finding]:
    name, settings = name_of(series), site.config.settings(*series)
    found: Found = []

    def list_feed(feed: Feed) -> str:
        # Each hour that a web source is asked for costs quota.
        listing = feed.list(site.open_hours()[: 3 if feed.location.is_web else None])
        found.extend((feed, entry) for _, entry in listing)
        return (
            f"{feed.location.label} offers {len(listing)} files{' for open hours' if feed.is_hourly else ''}"
        )

    def list_references(source: Source) -> str:
        return f"{source.location.label} offers {len(source.entries())} files"

    yield from (_tried(f"{name} source", partial(list_feed, feed)) for feed in feeds_of(site, series))
    for location in settings.references:
        yield _tried(f"{name} references", partial(list_references, Source(location, site.downloads)))
    spec = Pipeline(series[0]).spec
    if not settings.sources:
        yield Finding("error", name, "it has no sources; add `sources = [...]` to its table")
    elif isinstance(spec, HourlySpec):
        yield from _granules(site, spec, settings, found)
    else:
        yield _tried(name, partial(_station_file, settings, found))


def _granules(site: Site, spec: HourlySpec, settings: Any, found: Found) -> Iterator[Finding]:
    """Read a recent file of each kind, and see whether a model would serve them."""
    pipeline, parts = Pipeline(spec.name), dict[str, steps.Part]()
    offers = [
        Offer(entry, granule, feed.position)
        for feed, entry in found
        if (granule := spec.identify(entry.name, settings))
    ]
    offers.sort(key=lambda offer: (-offer.granule.slot.timestamp(), offer.order))
    if not offers:
        lack = f"no source offers {', '.join(spec.kinds)} for the last {site.config.catch_up_hours} hours"
        yield Finding("warning", spec.name, f"{lack}, so no input could be tried")
        return

    def read(kind: str) -> str:
        refusals = []
        for offer in [offer for offer in offers if offer.granule.kind == kind][:FILES_TRIED]:
            try:
                with local_copy(offer.entry, settings.sources[offer.source]) as path:
                    parts[kind] = steps.read_part(pipeline, path, offer, settings, site.config.simulated)
            except Exception as error:
                refusals.append(f"{offer.entry.url}: {_cause(error)}")
                continue
            share = parts[kind][0].coverage
            cover = f"the file of {format_time(offer.granule.slot)} covers {share:.0%} of the grid"
            if refusals or share < PARTIAL_COVERAGE:
                raise _DoubtError("; but ".join([cover, *refusals[:1]]))
            return cover
        if refusals:
            raise OpsdError(refusals[0])
        if kind in spec.required:
            raise OpsdError("no source offers it; nothing can be published")
        raise _DoubtError("no source offers it; products will be degraded")

    def find_model() -> str:
        traits = steps.traits_of(steps.make_scene(pipeline, parts, None, offers[0].granule.slot, settings))
        if bundle := choose_model(_models(site, spec.name), traits):
            return f"{bundle.id} would serve this input"
        raise _DoubtError(no_model_advice(spec.name, traits))

    yield from (_tried(f"{spec.name} {kind}", partial(read, kind)) for kind in spec.kinds)
    if parts:
        yield _tried(f"{spec.name} model", find_model)


def _station_file(settings: Any, found: Found) -> str:
    """Read the newest file as far as hourly values, which is where a wrong column or unit shows."""
    if not found:
        raise _DoubtError("no source offers a file now, so no input could be tried")
    feed, entry = max(found, key=lambda item: item[1].modified)
    prepare = Pipeline("stations").station_prepare
    try:
        with local_copy(entry, feed.location) as path:
            read = prepare.ingest(path, entry.url, {}, {}, settings)
        if not read.newest_observation:
            raise _DoubtError("; ".join([f"{entry.name} holds no observation", *read.notes]))
        prepare.month_scene(floor_month(read.newest_observation - HOUR), read.scenes, settings)
    except BadInputError as error:
        raise OpsdError(f"{entry.url}: {error}") from None
    message = f"{entry.name} reads, up to {format_time(read.newest_observation)}"
    if read.notes:
        raise _DoubtError("; ".join([message, *read.notes]))
    return message
