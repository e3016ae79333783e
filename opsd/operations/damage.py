"""Finding the objects that the store should hold and does not hold whole, and having them made again."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.outcomes import REQUESTED
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish.contents import Progress, in_parallel
from opsd.daemon.publish.objects import metadata_of
from opsd.daemon.publish.owner import read_owner
from opsd.daemon.publish.receipts import point_latest, set_control, take_back
from opsd.digests import fingerprint
from opsd.errors import StoreError
from opsd.ledger import facts, inputs, outbox, scenes, slots
from opsd.ledger.facts import Control
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.ledger.scenes import SceneRecord
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.archive import read_blob
from opsd.series import UNDATED, Series, SlotId
from opsd.storage.store import Store

log = structlog.get_logger()


@dataclass(frozen=True)
class Expected:
    kind: Kind
    slot: SlotId
    key: str
    # For `latest.json`, that of the product that it names; for a pipeline's orders, their fingerprint.
    sha256: str


@dataclass(frozen=True)
class Damage:
    expected: Expected
    words: str
    # The metadata of another, sound version that the store has in its place.
    other: dict[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.expected.key} {self.words}"


def expected_objects(
    instance: Instance, series: Series, start: datetime, end: datetime
) -> Iterator[Expected]:
    """Those of a range that the ledger takes to be in the store."""
    ledger = instance.ledger
    found = [
        Expected(Kind.SCENE, slot, keys.scene_key(*slot), scene.sha256)
        for slot, scene in scenes.between(ledger, series, start, end).items()
    ]
    for slot in slots.between(ledger, series, start, end).values():
        key = keys.product_key(*slot.id)
        if slot.product and not outbox.for_key(ledger, key):
            found.append(Expected(Kind.PRODUCT, slot.id, key, slot.product.sha256))
            for output, sha256 in slots.outputs_in(slot.product.metadata()).items():
                found.append(Expected(Kind.PRODUCT, slot.id, keys.output_key(key, output), sha256))
    newest = slots.newest_product(ledger, series)
    if newest and newest.product and start <= newest.id.slot < end:
        found.append(Expected(Kind.LATEST, newest.id, keys.latest_key(series), newest.product.sha256))
    if control := facts.CONTROL.get(ledger, series.pipeline):
        digest = fingerprint(control.model_dump())
        key = keys.control_key(series.pipeline)
        found.append(Expected(Kind.CONTROL, series.at(UNDATED), key, digest))
    return (one for one in found if not outbox.for_key(ledger, one.key))


def find_damage(
    store: Store, expected: Sequence[Expected], progress: Progress = lambda *steps: None
) -> list[Damage]:
    """Reads every object. Touches no ledger."""
    by_key = {one.key: one for one in expected}
    found = in_parallel(lambda key: _damage_of(store, by_key[key]), list(by_key), "objects", progress)
    damage = list(filter(None, found))
    if damage and read_owner(store) is None:
        raise StoreError(f"the store has no {keys.OWNER}; is it mounted?")
    return damage


def _damage_of(store: Store, expected: Expected) -> Damage | None:
    data = store.get(expected.key)
    if data is None:
        return Damage(expected, "is missing")
    if expected.kind is Kind.LATEST:
        try:
            is_right = json.loads(data)["sha256"] == expected.sha256
        except (ValueError, KeyError, TypeError):
            is_right = False
        return None if is_right else Damage(expected, "does not name the newest product")
    sha256 = hashlib.sha256(data).hexdigest()
    if expected.kind is Kind.CONTROL:
        return (
            None if _control_digest(data) == expected.sha256 else Damage(expected, "is not what was ordered")
        )
    metadata = metadata_of(store, expected.key) or {}
    if "sha256" not in metadata:
        return Damage(expected, "has lost its metadata", {"sha256": sha256, "recipe": "", "digest": ""})
    if metadata["sha256"] != sha256:
        return Damage(expected, "is damaged")
    return (
        None if sha256 == expected.sha256 else Damage(expected, "is not the version that was sent", metadata)
    )


def _control_digest(data: bytes) -> str | None:
    try:
        return fingerprint(Control.model_validate_json(data).model_dump())
    except ValueError:
        return None


def still_holds(instance: Instance, damage: Damage) -> bool:
    """False if the daemon has replaced the object since it was looked at."""
    slot = damage.expected.slot
    return damage.expected in expected_objects(
        instance, slot.series, slot.slot, slot.slot + datetime.resolution
    )


def mend(instance: Instance, damage: Damage, from_raw: bool) -> None:
    """Tell the ledger what the store has, so that a request makes what is lacking."""
    log.error("object_damaged", key=damage.expected.key, cause=damage.words)
    slot = damage.expected.slot
    if damage.expected.kind is Kind.CONTROL:
        set_control(instance, slot.pipeline, instance.control(slot.pipeline))
        return
    if damage.expected.kind is Kind.SCENE:
        _mend_scene(instance, damage, from_raw)
        return
    if damage.expected.kind is Kind.PRODUCT:
        instance.advance(slot, Change(Event.EMPTY, str(damage)))
    point_latest(instance, slot.series)


def _mend_scene(instance: Instance, damage: Damage, from_raw: bool) -> None:
    ledger = instance.ledger
    slot = damage.expected.slot
    record = scenes.get(ledger, slot)
    if record and read_blob(instance.blobs, record.sha256):
        outbox.add(ledger, OutboxEntry(Kind.SCENE, slot, damage.expected.key, record.metadata(), REQUESTED))
        return
    if not PIPELINES[slot.pipeline].intake.grows:
        scenes.save(ledger, slot, None)
    elif damage.other:
        scenes.save(ledger, slot, SceneRecord.model_validate(damage.other))
        inputs.read_again(ledger, slot.series.at(UNDATED))
    elif from_raw:
        # The files may no longer hold all its rows, so the product, which does, is kept in `revisions/`.
        scenes.save(ledger, slot, None)
        before = slots.get(ledger, slot)
        instance.advance(slot, Change(Event.EMPTY, str(damage)))
        take_back(instance, [before] if before.product else [], str(damage), "opsd", lasting=False)
    instance.advance(slot, Change(Event.WOKEN, rerun=True))
