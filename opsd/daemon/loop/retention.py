"""Keeping the state folder bounded. Scenes and products are deleted only if the configuration says so."""

import shutil
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from opsd.daemon.instance import Instance
from opsd.daemon.loop.outcomes import REQUESTED
from opsd.daemon.loop.transitions import Change, Event
from opsd.ledger import history, inputs, outbox, requests, scenes, slots
from opsd.ledger.outbox import Kind, Lane, OutboxEntry
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.needs import needed_by
from opsd.series import Series
from opsd.storage.atomic import remove_abandoned

EXPIRIES_PER_SWEEP = 200


def sweep(instance: Instance) -> None:
    sweep_blobs(instance)
    _sweep_downloads(instance)
    _sweep_leftovers(instance)
    with instance.ledger.transaction():
        _trim_history(instance)
        for series in instance.config.series():
            _expire(instance, series)


def sweep_blobs(instance: Instance) -> None:
    """Keep what the store still lacks, and the scenes that live work will read."""
    since = instance.clock.now() - timedelta(days=instance.config.retention.cache_days)
    owed = outbox.entries(instance.ledger, Lane.STORE)
    keep = {entry.payload.get("sha256") for entry in owed}
    for entry in (entry for entry in owed if entry.kind is Kind.PRODUCT):
        keep.update(slots.outputs_in(entry.payload).values())
    keep |= inputs.unmerged(instance.ledger)
    configured = instance.config.series()
    for series in configured:
        oldest = series.at(PIPELINES[series.pipeline].calendar.floor(since))
        start = min(slot.slot for slot in needed_by(oldest, configured) if slot.series == series)
        keep |= {scene.sha256 for scene in scenes.between(instance.ledger, series, start).values()}
    for blob in instance.blobs.glob("*"):
        if blob.name not in keep:
            blob.unlink()


def _sweep_downloads(instance: Instance) -> None:
    retention = instance.config.retention
    files = []
    for path in instance.downloads.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                files.append((path.stat().st_mtime, path.stat().st_size, path))
    # A download that went while its hour was open would be fetched again after a restart.
    oldest = time.time() - max(retention.cache_days * 24, instance.config.catch_up_hours + 1) * 3600
    room = retention.download_gigabytes * 1e9
    for modified, size, path in sorted(files, reverse=True):
        room -= size
        if modified < oldest or room < 0:
            path.unlink(missing_ok=True)


def _sweep_leftovers(instance: Instance) -> None:
    """What killed processes left behind."""
    config = instance.config
    remove_abandoned(config.state_dir / "spool")
    remove_abandoned(Path(config.store_location.url, ".opsd", "staging"))
    oldest = time.time() - max(3600, 2 * config.run_timeout_seconds)
    for leftover in config.state_dir.glob("scratch/*"):
        with suppress(FileNotFoundError):
            if leftover.stat().st_mtime < oldest:
                shutil.rmtree(leftover, ignore_errors=True)


def _trim_history(instance: Instance) -> None:
    cutoff = instance.clock.now() - timedelta(days=instance.config.retention.run_history_days)
    history.trim(instance.ledger, cutoff)
    # Inputs of open hours, and those that a request has just listed, are still needed.
    if not requests.running(instance.ledger):
        for series in instance.config.series():
            inputs.trim(instance.ledger, series, min(cutoff, instance.open_since()))


def _expire(instance: Instance, series: Series) -> None:
    ledger = instance.ledger
    retention = instance.config.retention
    newest = slots.newest_product(ledger, series)
    # The scenes of tables are the only copy of their observations, and their products are small.
    if newest is None or PIPELINES[series.pipeline].intake.grows:
        return
    # Counting from the newest product, a clock that jumps ahead deletes nothing.
    anchor = min(instance.clock.now(), newest.id.slot)
    if retention.scene_days:
        cutoff = min(anchor - timedelta(days=retention.scene_days), instance.open_since())
        for scene in scenes.between(ledger, series, end=cutoff, count=EXPIRIES_PER_SWEEP):
            scenes.save(ledger, scene, None)
            outbox.add(ledger, OutboxEntry(Kind.EXPIRY, scene, keys.scene_key(*scene), {}, REQUESTED))
    if retention.product_days:
        cutoff = min(anchor - timedelta(days=retention.product_days), instance.open_since())
        for slot in slots.stored_before(ledger, series, cutoff, EXPIRIES_PER_SWEEP):
            reason = f"deleted after {retention.product_days:g} days"
            instance.advance(slot.id, Change(Event.EXPIRED, reason))
            note = {"revision": slot.issued, "reason": reason}
            outbox.add(ledger, OutboxEntry(Kind.EXPIRY, slot.id, keys.product_key(*slot.id), note, REQUESTED))
