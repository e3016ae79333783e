"""Making a new ledger from the metadata of the objects in a store."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from pydantic import ValidationError

from opsd.config import Config
from opsd.daemon.instance import SYSTEM_CLOCK
from opsd.daemon.publish import objects
from opsd.errors import OpsdError
from opsd.ledger import facts, scenes, slots
from opsd.ledger.database import FILE_NAME, Ledger
from opsd.ledger.lock import daemon_lock
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import ProductRecord, Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.registry.registry import Registry
from opsd.series import SlotId
from opsd.storage.store import Store, open_store

Record = TypeVar("Record", SceneRecord, ProductRecord)


def rebuild(config: Config, progress: Callable[[str, int, int], None]) -> dict[str, int]:
    """The store becomes the new ledger's. Gives the number of slots in each state."""
    store, path = open_store(config.store_location), config.state_dir / FILE_NAME
    with daemon_lock(config.state_dir), TemporaryDirectory(dir=config.state_dir) as scratch:
        if path.exists():
            with Ledger.for_reading(config.state_dir) as old:
                # A daemon that the store has refused leaves a ledger with nothing published in it.
                if slots.has_products(old):
                    raise OpsdError(f"{path} is in use; move it away first if you mean to replace it")
        if objects.owner_of(store) is None:
            raise OpsdError(f"no opsd has written to {config.store_location.url}; check [store]")
        Registry(config.state_dir / "models").pull(store)
        with Ledger.for_writing(Path(scratch)) as ledger:
            with ledger.transaction():
                _read_store(ledger, store, progress)
            counts = sum((Counter(slots.tallies(ledger, name)) for name in PIPELINES), Counter[str]())
            objects.claim(store, facts.ID.get(ledger) or "", by_force=True)
        for stale in config.state_dir.glob(f"{FILE_NAME}-*"):
            stale.unlink()
        Path(scratch, FILE_NAME).replace(path)
    return counts


def _read_store(ledger: Ledger, store: Store, progress: Callable[[str, int, int], None]) -> None:
    now = SYSTEM_CLOCK.now()
    for pipeline in PIPELINES:
        for slot, metadata in _objects(store, f"scenes/{pipeline}/", progress):
            scenes.save(ledger, slot, _parsed(SceneRecord, metadata, slot))
            if not PIPELINES[pipeline].intake.grows:
                slots.save(ledger, Slot(slot, State.NO_MODEL, "the store has its scene only"))
        _read_revisions(ledger, store, pipeline)
        for slot, metadata in _objects(store, f"{pipeline}/", progress):
            product = _parsed(ProductRecord, metadata, slot)
            issued = max(product.revision, slots.get(ledger, slot).issued)
            slots.save(
                ledger,
                Slot(slot, State.PUBLISHED, product.degraded, issued=issued, product=product, published=now),
            )


def _read_revisions(ledger: Ledger, store: Store, pipeline: str) -> None:
    """A slot whose last revision was withdrawn stays withdrawn, unless a product is found for it."""
    for key in store.list(f"revisions/{pipeline}/"):
        if key.endswith(keys.WITHDRAWN):
            product, revision = keys.origin_of(key)
            slot = keys.slot_of(product)
            if revision >= slots.get(ledger, slot).issued:
                note = json.loads(store.get(key) or "{}")
                reason = f"withdrawn by {note.get('by')}: {note.get('reason')}"
                slots.save(ledger, Slot(slot, State.WITHDRAWN, reason, issued=revision))


def _objects(
    store: Store, prefix: str, progress: Callable[[str, int, int], None]
) -> Iterator[tuple[SlotId, dict[str, str]]]:
    found = [key for key in store.list(prefix) if key.endswith(".nc")]
    remaining, done = iter(found), 0
    with ThreadPoolExecutor(8) as threads:
        while batch := list(islice(remaining, 512)):
            for key, metadata in zip(batch, threads.map(store.head, batch), strict=True):
                yield keys.slot_of(key), metadata or {}
            done += len(batch)
            progress(prefix.rstrip("/"), done, len(found))


def _parsed(kind: type[Record], metadata: dict[str, str], slot: SlotId) -> Record:
    try:
        return kind.model_validate(metadata)
    except ValidationError:
        raise OpsdError(
            f"an object of {keys.product_key(*slot)} has lost its metadata; "
            "copy the store with a tool that keeps it"
        ) from None
