"""Carrying out an entry of the outbox. Each step may be done twice, after a crash, with the same effect."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import structlog

from opsd.errors import DamagedMetadataError, OpsdError
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.ledger.slots import outputs_in
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.archive import read_blob
from opsd.settings.base import OUTPUTS
from opsd.storage.store import Store

log = structlog.get_logger()


class LostBlobError(OpsdError):
    """A staged file was deleted or damaged before it reached the store."""


def deliver(store: Store, blobs: Path, entry: OutboxEntry) -> None:
    match entry.kind:
        case Kind.SCENE:
            if not (entry.attempts and _is_stored(metadata_of(store, entry.key), entry)):
                store.put(entry.key, _staged(blobs, entry), entry.payload)
        case Kind.PRODUCT:
            _publish(store, blobs, entry)
        case Kind.WITHDRAWAL:
            _withdraw(store, entry)
        case Kind.EXPIRY:
            if entry.payload:
                _put_document(store, keys.note_key(entry.key, entry.payload["revision"], keys.EXPIRED), entry)
                _delete_outputs(store, entry.key)
            store.delete(entry.key)
        case Kind.CONTROL | Kind.LATEST if entry.payload:
            _put_document(store, entry.key, entry)
        case Kind.LATEST:
            store.delete(entry.key)


def metadata_of(store: Store, key: str) -> dict[str, str] | None:
    """Damaged metadata counts as lost, so that the object can still be replaced or withdrawn."""
    try:
        return store.head(key)
    except DamagedMetadataError:
        return {}


def _publish(store: Store, blobs: Path, entry: OutboxEntry) -> None:
    """The old outputs go before the product changes and the new come after, so none is ever of another."""
    stored = metadata_of(store, entry.key)
    outputs = outputs_in(entry.payload)
    staged = {name: _staged(blobs, entry, sha256) for name, sha256 in outputs.items()}
    if not _is_stored(stored, entry):
        data = _staged(blobs, entry)
        if stored is not None:
            _supersede(store, entry, stored)
        store.put(entry.key, data, entry.payload)
    for name, sha256 in outputs.items():
        metadata = {"sha256": sha256, "revision": entry.payload["revision"]}
        store.put(keys.output_key(entry.key, name), staged[name], metadata)


def _supersede(store: Store, entry: OutboxEntry, stored: dict[str, str]) -> None:
    if PIPELINES[entry.slot.pipeline].keeps_revisions:
        _keep(store, entry.key, stored)
    elif lost := _measured(stored) & ~_measured(entry.payload):
        # If its scene has been lost, this product is the last copy of those hours.
        _keep(store, entry.key, stored)
        log.warning("measured_hours_lost", key=entry.key, hours=lost.bit_count(), kept_in=keys.REVISIONS)
    _delete_outputs(store, entry.key, outputs_in(stored) if stored else OUTPUTS)


def _delete_outputs(store: Store, key: str, outputs: Iterable[str] = OUTPUTS) -> None:
    for output in outputs:
        store.delete(keys.output_key(key, output))


def _measured(metadata: Mapping[str, str]) -> int:
    return int(metadata.get("measured") or "0", 16)


def _withdraw(store: Store, entry: OutboxEntry) -> None:
    """The note comes first, and also for a slot without a product: a new ledger learns from it."""
    stored = metadata_of(store, entry.key)
    revision = int((stored or {}).get("revision", entry.payload.get("revision", 0)))
    _put_document(store, keys.note_key(entry.key, revision, keys.WITHDRAWN), entry)
    _delete_outputs(store, entry.key)
    if stored is not None:
        _keep(store, entry.key, stored)
        store.delete(entry.key)


def _keep(store: Store, key: str, metadata: dict[str, str]) -> None:
    """Copy a product to `revisions/`. Nothing there is ever overwritten."""
    data = store.get(key)
    if data is None:
        return
    sha256 = hashlib.sha256(data).hexdigest()
    kept = keys.revision_key(key, int(metadata.get("revision", 0)))
    # Bytes that are damaged, or that a crash parted from their metadata, must not pass for that revision.
    claims = {metadata.get("sha256"), (metadata_of(store, kept) or {}).get("sha256", sha256)}
    if claims != {sha256}:
        kept = f"{kept.removesuffix('.nc')}_{sha256[:8]}.nc"
    store.put(kept, data, metadata | {"sha256": sha256})


def _put_document(store: Store, key: str, entry: OutboxEntry) -> None:
    store.put(key, json.dumps(entry.payload, indent=1).encode())


def _is_stored(metadata: dict[str, str] | None, entry: OutboxEntry) -> bool:
    return metadata is not None and metadata.get("sha256") == entry.payload["sha256"]


def _staged(blobs: Path, entry: OutboxEntry, sha256: str | None = None) -> bytes:
    data = read_blob(blobs, sha256 or entry.payload["sha256"])
    if data is None:
        raise LostBlobError(f"the staged copy of {entry.key} was lost, and is made again")
    return data
