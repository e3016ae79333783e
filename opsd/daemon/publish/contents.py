"""What a store holds, as far as its listings, metadata and small documents tell. Needs no ledger."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from opsd.daemon.publish.objects import metadata_of
from opsd.errors import StoreError
from opsd.ledger.facts import Control
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import ProductRecord, State
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.series import SlotId
from opsd.storage.store import Store

Progress = Callable[[str, int, int], None]
T = TypeVar("T")
Record = TypeVar("Record", SceneRecord, ProductRecord)
_THREADS = 8
_KEYS_AT_A_TIME = 512


@dataclass(frozen=True)
class Removal:
    """What the note beside a slot's last removed revision says."""

    revision: int
    state: State
    reason: str


@dataclass
class Contents:
    sequence: int
    # None where an object's metadata is lost or damaged.
    scenes: dict[SlotId, SceneRecord | None] = field(default_factory=dict)
    products: dict[SlotId, ProductRecord | None] = field(default_factory=dict)
    removals: dict[SlotId, Removal] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)


def read_contents(store: Store, sequence: int, progress: Progress = lambda *steps: None) -> Contents:
    contents = Contents(sequence)
    for pipeline in PIPELINES:
        contents.scenes |= _records(store, f"{keys.SCENES}{pipeline}/", SceneRecord, progress)
        contents.products |= _records(store, f"{pipeline}/", ProductRecord, progress)
        contents.removals |= _removals(store, pipeline, progress)
        if data := store.get(keys.control_key(pipeline)):
            try:
                contents.controls[pipeline] = Control.model_validate_json(data)
            except ValueError:
                raise StoreError(f"{keys.control_key(pipeline)} is damaged; restore or delete it") from None
    return contents


def in_parallel(
    function: Callable[[str], T], found: Sequence[str], stage: str, progress: Progress
) -> Iterator[T]:
    with ThreadPoolExecutor(_THREADS) as threads:
        for start in range(0, len(found), _KEYS_AT_A_TIME):
            batch = found[start : start + _KEYS_AT_A_TIME]
            yield from threads.map(function, batch)
            progress(stage.rstrip("/"), start + len(batch), len(found))


def _records(
    store: Store, prefix: str, kind: type[Record], progress: Progress
) -> dict[SlotId, Record | None]:
    def read(key: str) -> Record | None:
        try:
            return kind.model_validate(metadata_of(store, key))
        except ValueError:
            return None

    slots = {key: slot for key in store.list(prefix) if (slot := keys.slot_of(key))}
    return dict(zip(slots.values(), in_parallel(read, list(slots), prefix, progress), strict=True))


def _removals(store: Store, pipeline: str, progress: Progress) -> dict[SlotId, Removal]:
    prefix = f"{keys.REVISIONS}{pipeline}/"
    notes = [key for key in store.list(prefix) if key.endswith((keys.WITHDRAWN, keys.EXPIRED))]
    origins = {note: keys.origin_of(note) for note in notes}
    in_order = sorted(notes, key=lambda note: (origins[note][1], note))
    last = {slot: note for note in in_order if (slot := keys.slot_of(origins[note][0]))}

    def read(key: str) -> Removal:
        revision = origins[key][1]
        try:
            note: dict[str, Any] = dict(json.loads(store.get(key) or "{}"))
        except (ValueError, TypeError):
            note = {}
        if key.endswith(keys.EXPIRED):
            return Removal(revision, State.EXPIRED, note.get("reason", ""))
        state = State.WITHDRAWN if note.get("lasting", True) else State.MISSING
        return Removal(revision, state, f"withdrawn by {note.get('by')}: {note.get('reason')}")

    return dict(zip(last, in_parallel(read, list(last.values()), prefix, progress), strict=True))
