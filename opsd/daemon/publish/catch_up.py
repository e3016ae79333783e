"""Bringing a ledger level with its store, whether it is new or restored from a backup.

The store's history stands. Of what the ledger had yet to send, observations, pauses and withdrawals are
kept, and products are made again. Doing this twice changes nothing more.
"""

from dataclasses import replace
from datetime import timedelta

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.planner import staleness
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish import receipts
from opsd.daemon.publish.contents import Contents, Removal
from opsd.ledger import facts, inputs, outbox, requests, scenes, slots
from opsd.ledger.facts import Control
from opsd.ledger.inputs import Action
from opsd.ledger.outbox import Kind, Lane
from opsd.ledger.requests import Reprocess
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import ProductRecord, Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.fingerprints import product_fingerprint
from opsd.processing.needs import readers_of
from opsd.series import SlotId
from opsd.storage.sources import Entry

log = structlog.get_logger()
# Stands for a scene of rows whose metadata is lost. Its rows are read from the store like any others.
_UNDESCRIBED = SceneRecord(sha256="", recipe="", digest="")


def catch_up(instance: Instance, contents: Contents) -> None:
    """Call it inside a transaction."""
    facts.SEQUENCE.set(instance.ledger, contents.sequence)
    facts.CONFIRMED_SEQUENCE.set(instance.ledger, contents.sequence)
    instance.registry.reload()
    if instance.config.bundled_models:
        instance.registry.adopt_bundled()
    for pipeline, control in contents.controls.items():
        _take_control(instance, pipeline, control)
    stored = {*contents.scenes, *contents.products, *contents.removals}
    if not stored:
        return

    _make_unsent_products_again(instance)
    for slot, removal in contents.removals.items():
        _take_removal(instance, slots.get(instance.ledger, slot), removal, contents.products.get(slot))
    # Such a product may be older than a scene that the ledger knew already.
    unknown = [
        slot for slot, one in contents.products.items() if one != slots.get(instance.ledger, slot).product
    ]
    for slot, product in contents.products.items():
        _take_product(instance, slots.get(instance.ledger, slot), product)
    changed = [slot for slot, scene in contents.scenes.items() if _take_scene(instance, slot, scene)]
    for slot in dict.fromkeys([*changed, *unknown]):
        _wake_for(instance, slot)
    for series in {slot.series for slot in stored}:
        receipts.point_latest(instance, series)
    log.warning("ledger_caught_up", scenes=len(changed), products=len(contents.products))


def bring_forward(instance: Instance) -> None:
    """The reverse, for a store that was restored from a backup: owe it again what it may have lost."""
    log.error("store_went_back", remedy="`opsd check --deep` finds what it lacks of hours that have closed")
    ledger = instance.ledger
    now = instance.clock.now()
    for pipeline in instance.config.pipelines():
        receipts.set_control(instance, pipeline.name, instance.control(pipeline.name))
        for slot in slots.newest_in(ledger, pipeline.name, State.WITHDRAWN, count=-1):
            receipts.take_back(instance, [slot], slot.reason, "opsd", lasting=True)
        all_series = instance.config.series_of(pipeline.name)
        firsts = [time for series in all_series for time in slots.between(ledger, series, count=1)]
        start = min(firsts, default=now) if pipeline.intake.grows else instance.open_since()
        command = Reprocess(
            pipeline=pipeline.name, start=start, end=now, only="missing", reason="the store went back"
        )
        requests.add(
            ledger, command, "opsd", now, len(all_series) * len(list(pipeline.calendar.slots(start, now)))
        )


def _take_control(instance: Instance, pipeline: str, stored: Control) -> None:
    ours = instance.control(pipeline)
    if outbox.for_key(instance.ledger, keys.control_key(pipeline)):
        # Which of the two is the later cannot be told, so whatever either holds back stays held back.
        hours = tuple(dict.fromkeys([*stored.withdrawn, *ours.withdrawn]))
        receipts.set_control(
            instance, pipeline, Control(paused=ours.paused or stored.paused, withdrawn=hours)
        )
    else:
        facts.CONTROL.set(instance.ledger, stored, pipeline)
    if not instance.is_paused(pipeline):
        slots.rerun(instance.ledger, pipeline, State.HELD)


def _make_unsent_products_again(instance: Instance) -> None:
    """They may lack what only the store had, or bear a number that it has given to another."""
    for entry in outbox.entries(instance.ledger, Lane.STORE):
        if entry.kind is Kind.PRODUCT:
            outbox.remove(instance.ledger, entry)
            instance.advance(entry.slot, Change(Event.WAITING, "it is made again from what the store holds"))
            instance.advance(entry.slot, Change(Event.WOKEN, rerun=True))


def _take_removal(instance: Instance, slot: Slot, removal: Removal, product: ProductRecord | None) -> None:
    if any(known and known.revision > removal.revision for known in (product, slot.product)):
        return
    issued = max(slot.issued, removal.revision)
    # No request that this ledger knows can be shown to have come after the withdrawal.
    removed = replace(slot, issued=issued, product=None, withdrawn_after=requests.last_id(instance.ledger))
    if slot.state is not State.WITHDRAWN:
        removed = replace(removed, state=removal.state, reason=removal.reason)
    slots.save(instance.ledger, removed)
    if product:
        # A kill came between the note and the removal.
        receipts.take_back(instance, [removed], removal.reason, "opsd", removal.state is not State.MISSING)
    if removed.state is State.MISSING:
        instance.advance(slot.id, Change(Event.WOKEN, rerun=True))


def _take_product(instance: Instance, slot: Slot, product: ProductRecord | None) -> None:
    key = keys.product_key(*slot.id)
    is_being_withdrawn = any(entry.kind is Kind.WITHDRAWAL for entry in outbox.for_key(instance.ledger, key))
    issued = max(slot.issued, product.revision if product else 0)
    if is_being_withdrawn or (product and product == slot.product):
        slots.save(instance.ledger, replace(slot, issued=issued))
    elif product:
        outbox.drop(instance.ledger, Kind.EXPIRY, key)
        published = replace(
            slot, state=State.PUBLISHED, reason=product.degraded, issued=issued, product=product
        )
        slots.save(instance.ledger, replace(published, published=instance.clock.now()))
    elif not slot.product:
        log.error("metadata_lost", key=key)
        slots.save(
            instance.ledger, Slot(slot.id, State.FAILED, f"{key} has lost its metadata", issued=issued + 1)
        )


def _take_scene(instance: Instance, slot: SlotId, stored: SceneRecord | None) -> bool:
    """Whether the store's differs from the one that the ledger knew."""
    ledger = instance.ledger
    pipeline = PIPELINES[slot.pipeline]
    key = keys.scene_key(*slot)
    if stored is None:
        log.error("metadata_lost", key=key)
        if not pipeline.intake.grows:
            return False
    record = stored or _UNDESCRIBED
    ours = scenes.get(ledger, slot)
    if ours and ours.sha256 == record.sha256:
        return False
    if ours and outbox.drop(ledger, Kind.SCENE, key):
        if pipeline.intake.grows:
            copy = Entry(
                str(instance.blobs / ours.sha256), pipeline.calendar.label(slot.slot), 0, 0, ours.sha256
            )
            inputs.order(ledger, slot.series, Action.MERGE, copy, instance.clock.now())
        else:
            inputs.read_again(ledger, slot)
            instance.advance(slot, Change(Event.WOKEN))
    outbox.drop(ledger, Kind.EXPIRY, key)
    scenes.save(ledger, slot, record)
    return True


def _wake_for(instance: Instance, scene: SlotId) -> None:
    """Have those products made that the scene may not have reached."""
    is_of_rows = PIPELINES[scene.pipeline].intake.grows
    configured = instance.config.series()
    for one in [
        *readers_of(scene, configured),
        *([scene] if is_of_rows and scene.series in configured else []),
    ]:
        reader = slots.get(instance.ledger, one)
        may_lack_it = is_of_rows or (reader.product and one.slot >= instance.open_since())
        # A stale product waits for a request, as it always does.
        if may_lack_it and one.slot <= instance.clock.now() and not _is_stale(instance, reader):
            instance.advance(one, Change(Event.WOKEN, rerun=True))
    if is_of_rows:
        return
    slot = slots.get(instance.ledger, scene)
    record = scenes.get(instance.ledger, scene)
    if slot.state in (State.WITHDRAWN, State.EXPIRED) or record is None:
        return
    if slot.product:
        made_of_it = product_fingerprint(
            record.digest, record.traits, slot.product.model, slot.product.recipe
        )
        if made_of_it == slot.product.fingerprint:
            return
    elif (days := instance.config.retention.product_days) and _is_older(instance, scene, days):
        instance.advance(scene, Change(Event.EXPIRED, f"older than {days:g} days"))
        return
    else:
        instance.advance(scene, Change(Event.NO_MODEL, "the store has its scene only"))
    instance.advance(scene, Change(Event.WOKEN, rerun=True))


def _is_stale(instance: Instance, slot: Slot) -> bool:
    series = slot.id.series
    return staleness(instance.config.settings(*series), slot, None, instance.models(series)) is not None


def _is_older(instance: Instance, slot: SlotId, days: float) -> bool:
    return slot.slot < min(instance.clock.now() - timedelta(days=days), instance.open_since())
