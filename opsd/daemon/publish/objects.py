"""Carrying out what the outbox owes. Each step may be done twice, after a crash, with the same effect."""

import hashlib
import json
from pathlib import Path

from opsd.errors import OpsdError, StoreError
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.archive import read_blob
from opsd.storage.store import Store

FORMAT_VERSION = 1


class ForeignStoreError(OpsdError):
    """The store belongs to another ledger, so nothing may be written to it."""

    def __str__(self) -> str:
        return (
            "the store belongs to another opsd ledger; give this instance a prefix of its own or, "
            "if the old ledger is lost, see `opsd ledger rebuild --help`"
        )


class LostBlobError(OpsdError):
    """A staged file was deleted or damaged before it reached the store."""


def owner_of(store: Store) -> str | None:
    data = store.get(keys.OWNER)
    try:
        return None if data is None else json.loads(data)["ledger"]
    except (ValueError, KeyError, TypeError):
        return "unknown"


def claim(store: Store, ledger_id: str, by_force: bool = False) -> None:
    """Mark an unowned store as this ledger's. Conditional puts are not trusted, so the mark is read back."""
    owner = owner_of(store)
    if owner is None or by_force:
        store.put(keys.OWNER, json.dumps({"format_version": FORMAT_VERSION, "ledger": ledger_id}).encode())
        owner = owner_of(store)
    if owner is None:
        raise StoreError("the store did not keep what was written to it")
    if owner != ledger_id:
        raise ForeignStoreError


def deliver(store: Store, blobs: Path, owed: OutboxEntry) -> None:
    if owed.kind is Kind.SCENE:
        store.put(owed.key, _staged(blobs, owed), owed.payload)
    elif owed.kind is Kind.PRODUCT:
        _publish(store, blobs, owed)
    elif owed.kind is Kind.LATEST and owed.payload:
        store.put(owed.key, json.dumps(owed.payload, indent=1).encode())
    else:
        if owed.kind is Kind.WITHDRAWAL:
            _keep_withdrawn(store, owed)
        store.delete(owed.key)


def _publish(store: Store, blobs: Path, owed: OutboxEntry) -> None:
    stored = store.head(owed.key)
    if stored is not None and stored.get("sha256") == owed.payload["sha256"]:
        return
    data = _staged(blobs, owed)
    if stored is not None and PIPELINES[owed.slot.pipeline].keeps_revisions:
        _keep(store, owed.key, stored)
    store.put(owed.key, data, owed.payload)


def _keep(store: Store, key: str, metadata: dict[str, str]) -> str | None:
    """Copy a product to `revisions/`, and give its key there. Nothing there is ever overwritten."""
    data = store.get(key)
    if data is None:
        return None
    sha256 = hashlib.sha256(data).hexdigest()
    kept = keys.revision_key(key, int(metadata.get("revision", 0)))
    earlier = store.head(kept)
    if earlier is not None and earlier.get("sha256", sha256) != sha256:
        # A crash came between a file and its metadata, or a restored ledger gave out a number twice.
        kept = kept.replace(".nc", f"_{sha256[:8]}.nc")
    store.put(kept, data, metadata | {"sha256": sha256})
    return kept


def _keep_withdrawn(store: Store, owed: OutboxEntry) -> None:
    stored = store.head(owed.key)
    if stored is not None and (kept := _keep(store, owed.key, stored)):
        store.put(kept.removesuffix(".nc") + keys.WITHDRAWN, json.dumps(owed.payload, indent=1).encode())


def _staged(blobs: Path, owed: OutboxEntry) -> bytes:
    data = read_blob(blobs, owed.payload["sha256"])
    if data is None:
        raise LostBlobError(
            f"the staged copy of {owed.key} was lost; `opsd reprocess --from-raw` makes it again"
        )
    return data
