"""The ledger's side of publishing: what a delivery or a withdrawal changes, and who must be told."""

from collections.abc import Sequence
from typing import Any

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish.objects import FORMAT_VERSION
from opsd.ledger import counters, facts, outbox, slots
from opsd.ledger.outbox import Kind, Lane, OutboxEntry
from opsd.ledger.slots import ProductRecord, Slot
from opsd.processing import keys
from opsd.series import UNDATED, Series, SlotId
from opsd.times import format_time

log = structlog.get_logger()
HELD = "the pipeline is paused; `opsd resume` publishes it"


def record_delivery(instance: Instance, owed: OutboxEntry) -> None:
    ledger, now = instance.ledger, instance.clock.now()
    if not outbox.remove(ledger, owed):
        return
    if owed.kind is Kind.WITHDRAWAL:
        _notify(instance, owed.slot, owed.payload)
    if owed.kind is not Kind.PRODUCT:
        return
    product = ProductRecord.model_validate(owed.payload)
    reason = slots.get(ledger, owed.slot).reason
    slot = instance.advance(owed.slot, Change(Event.DELIVERED, reason, now, product))
    counters.count(ledger, "products", owed.slot.pipeline)
    counters.count(ledger, "drifted_products", owed.slot.pipeline, amount=bool(product.drift))
    if owed.ready:
        counters.observe(ledger, "product_delay", (now - owed.ready).total_seconds(), owed.slot.pipeline)
    newest = slots.newest_product(ledger, owed.slot.series)
    if newest and newest.id == owed.slot:
        point_latest(instance, owed.slot.series, owed.request)
    _notify(instance, owed.slot, _document(instance, slot))
    log.info("product_published", pipeline=owed.slot.pipeline, key=owed.key, revision=product.revision)


def abandon(instance: Instance, owed: OutboxEntry, change: Change) -> None:
    """Give up an upload that is no longer wanted, or no longer possible."""
    if outbox.remove(instance.ledger, owed) and owed.kind is Kind.PRODUCT:
        instance.advance(owed.slot, change)


def take_back(instance: Instance, withdrawn: Sequence[Slot], reason: str, who: str) -> None:
    """Owe the move to `revisions/`, after `latest.json` has stopped naming the products."""
    for slot in withdrawn:
        outbox.drop(instance.ledger, Kind.PRODUCT, keys.product_key(*slot.id))
    for series in {slot.id.series for slot in withdrawn}:
        point_latest(instance, series)
    for slot in withdrawn:
        note = {
            "event": "withdrawn",
            "reason": reason,
            "by": who,
            "withdrawn": format_time(instance.clock.now()),
        }
        outbox.add(
            instance.ledger,
            OutboxEntry(
                Kind.WITHDRAWAL, slot.id, keys.product_key(*slot.id), _document(instance, slot) | note
            ),
        )


def point_latest(instance: Instance, series: Series, request: int | None = None) -> None:
    """Owe a `latest.json` that names the newest product in the store, or its removal if there is none."""
    ledger = instance.ledger
    # The pipeline's own pointer names the newest product of any of its series.
    leader = Series(series.pipeline, facts.LATEST_STATION.get(ledger, series.pipeline) or series.station)
    rivals = [one for one in instance.config.series() if one.pipeline == series.pipeline]
    newest = [
        slots.newest_product(ledger, one) for one in (series, *(rivals if leader == series else [leader]))
    ]
    best = max(filter(None, newest), key=lambda slot: slot.id.slot, default=None)
    facts.LATEST_STATION.set(ledger, best.id.station if best else None, series.pipeline)
    for pointer, slot in {series: newest[0], Series(series.pipeline): best}.items():
        document = _document(instance, slot) if slot else {}
        outbox.add(
            ledger,
            OutboxEntry(Kind.LATEST, pointer.at(UNDATED), keys.latest_key(pointer), document, 0, request),
        )


def _notify(instance: Instance, slot: SlotId, document: dict[str, Any]) -> None:
    if instance.config.webhook:
        outbox.add(
            instance.ledger,
            OutboxEntry(Kind.WEBHOOK, slot, f"webhook/{document['key']}", document),
            Lane.WEBHOOK,
        )


def _document(instance: Instance, slot: Slot) -> dict[str, Any]:
    key = keys.product_key(*slot.id)
    product = (
        slot.product.model_dump(include={"revision", "sha256", "model", "degraded"}) if slot.product else {}
    )
    return {
        "format_version": FORMAT_VERSION,
        "event": "published",
        "pipeline": slot.id.pipeline,
        "station": slot.id.station or None,
        "slot": format_time(slot.id.slot),
        "key": key,
        "url": f"{instance.config.store_location.url.rstrip('/')}/{key}",
        **product,
        "published": slot.published and format_time(slot.published),
    }
