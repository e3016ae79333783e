"""Trying everything that the daemon needs, without changing anything that it keeps."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from opsd.contract.intake import Granules
from opsd.contract.scenes import Scenes
from opsd.daemon.instance import Instance
from opsd.daemon.loop.polling import Feed, feeds_of
from opsd.daemon.publish.contents import Progress
from opsd.daemon.publish.deadlines import StoreWithDeadlines
from opsd.daemon.publish.owner import check_owner
from opsd.errors import OpsdError, StoreError, describe
from opsd.ledger import facts
from opsd.ledger.inputs import Input
from opsd.ledger.lock import daemon_is_running
from opsd.ledger.outbox import Kind
from opsd.monitoring.http import bind
from opsd.operations.damage import Damage, expected_objects, find_damage, still_holds
from opsd.pipelines import PIPELINES, find_pipeline, load_verified
from opsd.processing import granules
from opsd.processing.files import FileReader
from opsd.processing.fingerprints import no_model_advice
from opsd.processing.hints import reprocess_command
from opsd.processing.ingest import ingest
from opsd.processing.make import compose, traits_of
from opsd.providers.references import check_access
from opsd.providers.site import Providers
from opsd.registry.bundle import Bundle, choose_model
from opsd.series import UNDATED, Series
from opsd.settings.base import Location
from opsd.settings.secrets import fill_secrets
from opsd.storage.sources import Source
from opsd.storage.store import open_store
from opsd.times import EARLIEST, HOUR, LATEST, format_time
from opsd.training.workflow import check_options

LOW_DISK_BYTES = 2e9
# The newest file of a kind may still be arriving.
FILES_TRIED = 3
PARTIAL_COVERAGE = 0.9
# Each hour that a web source is asked for costs quota.
WEB_HOURS_TRIED = 3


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
    for declared in instance.config.pipelines():
        for bundle in _models(instance, declared.name):
            yield _tried(f"model {bundle.id}", partial(_load, instance, bundle))
    providers = Providers(instance.config, instance.clock.now)
    if providers.input_bytes() + providers.reference_bytes():
        yield _tried("downloads", partial(_downloads, providers))
    for series in instance.config.series():
        yield from _series(instance, series)


def check_deeply(instance: Instance, progress: Progress) -> Iterator[Finding]:
    """Read every scene and product that the ledger knows of, and say what mends those that differ."""
    store = StoreWithDeadlines(open_store(instance.config.store_location))
    for series in instance.config.series():
        subject = f"{series.name} objects"
        expected = list(expected_objects(instance, series, EARLIEST, LATEST))
        try:
            found = [one for one in find_damage(store, expected, progress) if still_holds(instance, one)]
        except StoreError as error:
            yield Finding("error", subject, str(error))
            continue
        yield from (Finding("error", subject, f"{damage}; {_remedy(damage)}") for damage in found)
        if not found:
            yield Finding("ok", subject, f"all {len(expected)} are in the store, and whole")


def _remedy(damage: Damage) -> str:
    slot = damage.expected.slot
    if damage.expected.kind is Kind.CONTROL:
        return f"any reprocessing of {slot.pipeline} with --only missing writes it again"
    options = ["--from-raw"] if damage.expected.kind is Kind.SCENE else []
    return f"{reprocess_command(slot, '--only missing', *options)} mends it"


class _CheckWarning(OpsdError):
    """The daemon would run, but not as well as its operator may expect."""


def _tried(subject: str, trial: Callable[[], str]) -> Finding:
    """Whatever goes wrong is a finding, and the other trials go on."""
    try:
        return Finding("ok", subject, trial())
    except _CheckWarning as warning:
        return Finding("warning", subject, str(warning))
    except Exception as error:
        return Finding("error", subject, describe(error))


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
    check_options(find_pipeline(pipeline), options)
    return "are valid"


def _store(instance: Instance) -> str:
    store = StoreWithDeadlines(open_store(instance.config.store_location))
    sequence = facts.SEQUENCE.get(instance.ledger)
    owner = check_owner(store, facts.ID.get(instance.ledger) or "", has_written=sequence is not None)
    # Read again, since a running daemon raises the ledger's number first.
    if owner and owner.sequence > (facts.SEQUENCE.get(instance.ledger) or 0):
        raise _CheckWarning("the ledger is behind the store; `opsd run` catches up before it writes")
    key = f"check-{uuid.uuid4().hex}.json"
    store.put(key, b"opsd", {"probe": "kept"})
    try:
        if store.get(key) != b"opsd" or store.head(key) != {"probe": "kept"}:
            raise OpsdError("an object or its metadata did not come back as written")
        next(store.list("models/"), None)
    finally:
        store.delete(key)
    return f"{instance.config.store_location.url} can be written, read and listed"


def _downloads(providers: Providers) -> str:
    inputs, references = 24 * providers.input_bytes() / 1e9, 24 * providers.reference_bytes() / 1e9
    budget = providers.budget.daily_bytes / 1e9
    day = f"a day downloads about {inputs + references:.2f} GB, {references:.2f} of it references"
    if inputs + references > budget:
        raise _CheckWarning(f"{day}, but the budget is {budget:g}; raise `daily_download_gigabytes`")
    return f"{day}; the budget is {budget:g}, of which {providers.budget.spent() / 1e9:.2f} is spent today"


def _models(instance: Instance, pipeline: str) -> list[Bundle]:
    return instance.registry.active_once_started(pipeline, instance.config.bundled_models)


def _load(instance: Instance, bundle: Bundle) -> str:
    load_verified(bundle)
    manifest = bundle.manifest
    if manifest.stand_in and instance.registry.changes_surface(bundle):
        return "loads, and stands by, since the site's own models are of another surface"
    box = f", on the grid {manifest.validity.grid} only" if manifest.validity.grid else ""
    return f"loads, and serves {manifest.validity.describe()}{box}"


def _series(instance: Instance, series: Series) -> Iterator[Finding]:
    settings = instance.config.settings(*series)
    found: list[Input] = []

    def list_feed(feed: Feed) -> str:
        hours = instance.open_hours()[: WEB_HOURS_TRIED if feed.location.is_web or feed.downloads else None]
        # One hour from a provider is enough, and may be hundreds of megabytes.
        tries = ([hour] for hour in hours) if feed.downloads else [hours]
        listing = next(filter(None, map(feed.list, tries)), [])
        found.extend(Input(entry, feed.position, instance.clock.now()) for _, entry in listing)
        if feed.downloads and feed.downloads.stopped_by:
            raise OpsdError(feed.downloads.stopped_by)
        offer = f"{feed.location.label} offers {len(listing)} files{'' if feed.grows else ' for open hours'}"
        if feed.problem:
            raise _CheckWarning(f"{offer}; {feed.problem}")
        return offer

    def list_references(location: Location) -> str:
        if location.provider:
            check_access(location)
            return f"{location.label} is set up; it is asked once there are scenes"
        return f"{location.label} offers {len(Source(location, instance.downloads).entries())} files"

    for feed in feeds_of(instance, series):
        yield _tried(f"{series.name} source", partial(list_feed, feed))
    for location in settings.references:
        yield _tried(f"{series.name} references", partial(list_references, location))
    intake = PIPELINES[series.pipeline].intake
    reader = FileReader(settings, instance.config.simulated, instance.clock.now())
    if not settings.feeds:
        yield Finding("error", series.name, "it has no sources; add `sources = [...]` to its table")
    elif isinstance(intake, Granules):
        yield from _granules(instance, series, intake, reader, found)
    else:
        yield _tried(series.name, partial(_table, series, reader, found))


def _granules(
    instance: Instance, series: Series, intake: Granules[Any], reader: FileReader, found: list[Input]
) -> Iterator[Finding]:
    """Read a recent file of each kind, and see whether a model would serve them."""
    settings = reader.settings
    named = [(granule, item) for item in found if (granule := intake.identify(item.entry.name, settings))]
    named.sort(key=lambda pair: (-pair[0].slot.timestamp(), pair[0].rank, pair[1].source))
    offered = {granule.kind for granule, _ in named}
    chosen = intake.choose(offered, settings)
    if not named:
        lack = (
            f"no source offers {', '.join(chosen.kinds)} for the last {instance.config.catch_up_hours} hours"
        )
        yield Finding("warning", series.name, f"{lack}, so no input could be tried")
        return
    parts: dict[str, granules.Part] = {}

    def read(kind: str) -> str:
        refusals = []
        for granule, item in [pair for pair in named if pair[0].kind == kind][:FILES_TRIED]:
            parts.update(granules.read_parts(intake, reader, [item], {}))
            if kind not in parts:
                refusals.append(f"{item.entry.url}: {reader.results[item.entry.url].note}")
                continue
            share = parts[kind].used.coverage
            cover = f"the file of {format_time(granule.slot)} covers {share:.0%} of the grid"
            if refusals or share < PARTIAL_COVERAGE:
                raise _CheckWarning("; but ".join([cover, *refusals[:1]]))
            return cover
        if refusals:
            raise OpsdError(refusals[0])
        if kind in chosen.lacking(offered, needs_all=False):
            raise OpsdError("no source offers it; nothing can be published")
        raise _CheckWarning("no source offers it; products will be degraded")

    def find_model() -> str:
        traits = traits_of(granules.make_scene(intake, parts, None, series.at(named[0][0].slot), settings))
        usable = PIPELINES[series.pipeline].usable(_models(instance, series.pipeline), settings)
        if bundle := choose_model(usable, traits):
            return f"{bundle.id} would serve this input"
        raise _CheckWarning(no_model_advice(series.pipeline, traits, usable))

    for kind in (kind for kind in chosen.kinds if kind in offered or kind not in chosen.spare):
        yield _tried(f"{series.name} {kind}", partial(read, kind))
    if parts:
        yield _tried(f"{series.name} model", find_model)


def _table(series: Series, reader: FileReader, found: list[Input]) -> str:
    """Take the newest file as far as a model's input, which is where a wrong column or unit shows."""
    if not found:
        raise _CheckWarning("no source offers a file now, so no input could be tried")
    item = max(found, key=lambda item: item.entry.modified)
    changes = ingest(reader, series.at(UNDATED), [item], Scenes({}))
    result = reader.results[item.entry.url]
    if not result.is_sound:
        raise OpsdError(f"{item.entry.url}: {result.note}")
    if changes.newest_observation is None:
        raise _CheckWarning(f"{item.entry.name} holds no observation; {result.note}".removesuffix("; "))
    slot = PIPELINES[series.pipeline].calendar.floor(changes.newest_observation - HOUR)
    compose(series.at(slot), Scenes({}).updated(changes.scenes), reader.settings)
    message = f"{item.entry.name} reads, up to {format_time(changes.newest_observation)}"
    if result.note:
        raise _CheckWarning(f"{message}; {result.note}")
    return message
