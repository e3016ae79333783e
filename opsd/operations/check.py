"""Trying everything that the daemon needs, without changing anything that it keeps."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from opsd.contract.intake import Offer
from opsd.contract.spec import HourlySpec
from opsd.daemon.instance import Instance, Series, name_of
from opsd.daemon.loop.polling import Feed, feeds_of
from opsd.daemon.publish import objects
from opsd.errors import BadInputError, OpsdError
from opsd.ledger.lock import daemon_is_running
from opsd.monitoring.http import bind
from opsd.pipelines import Pipeline, load_verified
from opsd.processing import steps
from opsd.processing.fingerprints import no_model_advice
from opsd.registry.bundle import Bundle, choose_model
from opsd.settings.secrets import fill_secrets
from opsd.storage.sources import Entry, Source, local_copy
from opsd.storage.store import open_store
from opsd.times import HOUR, floor_month, format_time
from opsd.training.workflow import check_options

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


def check(instance: Instance) -> Iterator[Finding]:
    if not instance.config.series():
        yield Finding("error", "configuration", "no pipeline is configured; add a table for one")
    for subject, trial in (("state_dir", _state_dir), ("listen", _listen), ("store", _store)):
        yield _tried(subject, partial(trial, instance))
    if instance.config.webhook:
        yield _tried("webhook", partial(_webhook, instance.config.webhook))
    for pipeline, options in instance.config.training.options.items():
        yield _tried(f"training.options.{pipeline}", partial(_training_options, pipeline, options))
    for pipeline in dict.fromkeys(pipeline for pipeline, _ in instance.config.series()):
        yield from (
            _tried(f"model {bundle.id}", partial(_load, bundle)) for bundle in _models(instance, pipeline)
        )
    for series in instance.config.series():
        yield from _series(instance, series)


class _CheckWarning(OpsdError):
    """The daemon would run, but not as well as its operator may expect."""


def _tried(subject: str, trial: Callable[[], str]) -> Finding:
    """Whatever goes wrong is a finding, and the other trials go on."""
    try:
        return Finding("ok", subject, trial())
    except _CheckWarning as doubt:
        return Finding("warning", subject, str(doubt))
    except Exception as error:
        return Finding("error", subject, _cause(error))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, OpsdError | OSError) else f"{type(error).__name__}: {error}"


def _state_dir(instance: Instance) -> str:
    folder = instance.config.state_dir
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise OpsdError(f"{existing} is not a folder that this user can write to")
    free = shutil.disk_usage(existing).free
    if free < LOW_DISK_BYTES:
        raise OpsdError(f"only {free / 1e9:.1f} GB is free; make room")
    return f"{folder} is writable, with {free / 1e9:.0f} GB free"


def _listen(instance: Instance) -> str:
    if daemon_is_running(instance.config.state_dir):
        return "the daemon is running"
    with bind(instance.config.listen):
        return f"{instance.config.listen} is free"


def _webhook(url: str) -> str:
    fill_secrets(url)
    return "is set; it was not called"


def _training_options(pipeline: str, options: dict[str, Any]) -> str:
    check_options(Pipeline(pipeline), options)
    return "are valid"


def _store(instance: Instance) -> str:
    store, key = open_store(instance.config.store_location), f"check-{uuid.uuid4().hex}"
    if objects.owner_of(store) not in (None, instance.ledger.fact("id")):
        raise objects.ForeignStoreError
    store.put(key, b"opsd", {"probe": "kept"})
    try:
        if store.get(key) != b"opsd" or store.head(key) != {"probe": "kept"}:
            raise OpsdError("an object or its metadata did not come back as written")
        next(store.list("models/"), None)
    finally:
        store.delete(key)
    return f"{instance.config.store_location.url} can be written, read and listed"


def _models(instance: Instance, pipeline: str) -> list[Bundle]:
    return instance.registry.active_once_started(pipeline, instance.config.bundled_models)


def _load(bundle: Bundle) -> str:
    load_verified(bundle)
    return f"loads, and serves {bundle.manifest.validity.describe()}"


def _series(instance: Instance, series: Series) -> Iterator[Finding]:
    name, settings = name_of(series), instance.config.settings(*series)
    found: Found = []

    def list_feed(feed: Feed) -> str:
        # Each hour that a web source is asked for costs quota.
        listing = feed.list(instance.open_hours()[: 3 if feed.location.is_web else None])
        found.extend((feed, entry) for _, entry in listing)
        return (
            f"{feed.location.label} offers {len(listing)} files{' for open hours' if feed.is_hourly else ''}"
        )

    def list_references(source: Source) -> str:
        return f"{source.location.label} offers {len(source.entries())} files"

    yield from (_tried(f"{name} source", partial(list_feed, feed)) for feed in feeds_of(instance, series))
    for location in settings.references:
        yield _tried(f"{name} references", partial(list_references, Source(location, instance.downloads)))
    spec = Pipeline(series[0]).spec
    if not settings.sources:
        yield Finding("error", name, "it has no sources; add `sources = [...]` to its table")
    elif isinstance(spec, HourlySpec):
        yield from _granules(instance, spec, settings, found)
    else:
        yield _tried(name, partial(_station_file, settings, found))


def _granules(instance: Instance, spec: HourlySpec, settings: Any, found: Found) -> Iterator[Finding]:
    """Read a recent file of each kind, and see whether a model would serve them."""
    pipeline, parts = Pipeline(spec.name), dict[str, steps.Part]()
    offers = [
        Offer(entry, granule, feed.position)
        for feed, entry in found
        if (granule := spec.identify(entry.name, settings))
    ]
    offers.sort(key=lambda offer: (-offer.granule.slot.timestamp(), offer.order))
    if not offers:
        lack = f"no source offers {', '.join(spec.kinds)} for the last {instance.config.catch_up_hours} hours"
        yield Finding("warning", spec.name, f"{lack}, so no input could be tried")
        return

    def read(kind: str) -> str:
        refusals = []
        for offer in [offer for offer in offers if offer.granule.kind == kind][:FILES_TRIED]:
            try:
                with local_copy(offer.entry, settings.sources[offer.source]) as path:
                    parts[kind] = steps.read_part(pipeline, path, offer, settings, instance.config.simulated)
            except Exception as error:
                refusals.append(f"{offer.entry.url}: {_cause(error)}")
                continue
            share = parts[kind][0].coverage
            cover = f"the file of {format_time(offer.granule.slot)} covers {share:.0%} of the grid"
            if refusals or share < PARTIAL_COVERAGE:
                raise _CheckWarning("; but ".join([cover, *refusals[:1]]))
            return cover
        if refusals:
            raise OpsdError(refusals[0])
        if kind in spec.required:
            raise OpsdError("no source offers it; nothing can be published")
        raise _CheckWarning("no source offers it; products will be degraded")

    def find_model() -> str:
        traits = steps.traits_of(steps.make_scene(pipeline, parts, None, offers[0].granule.slot, settings))
        if bundle := choose_model(_models(instance, spec.name), traits):
            return f"{bundle.id} would serve this input"
        raise _CheckWarning(no_model_advice(spec.name, traits))

    yield from (_tried(f"{spec.name} {kind}", partial(read, kind)) for kind in spec.kinds)
    if parts:
        yield _tried(f"{spec.name} model", find_model)


def _station_file(settings: Any, found: Found) -> str:
    """Read the newest file as far as hourly values, which is where a wrong column or unit shows."""
    if not found:
        raise _CheckWarning("no source offers a file now, so no input could be tried")
    feed, entry = max(found, key=lambda item: item[1].modified)
    prepare = Pipeline("stations").station_prepare
    try:
        with local_copy(entry, feed.location) as path:
            read = prepare.ingest(path, entry.url, {}, {}, settings)
        if not read.newest_observation:
            raise _CheckWarning("; ".join([f"{entry.name} holds no observation", *read.notes]))
        prepare.month_scene(floor_month(read.newest_observation - HOUR), read.scenes, settings)
    except BadInputError as error:
        raise OpsdError(f"{entry.url}: {error}") from None
    message = f"{entry.name} reads, up to {format_time(read.newest_observation)}"
    if read.notes:
        raise _CheckWarning("; ".join([message, *read.notes]))
    return message
