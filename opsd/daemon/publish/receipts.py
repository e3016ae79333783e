"""The ledger's side of publishing: what a delivery or a withdrawal changes, and who must be told."""

import json
from collections.abc import Sequence
from typing import Any

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.transitions import Change, Event
from opsd.ledger import counters, facts, outbox, slots
from opsd.ledger.facts import Control
from opsd.ledger.outbox import Kind, Lane, OutboxEntry
from opsd.ledger.slots import ProductRecord, Slot
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.series import UNDATED, Series
from opsd.times import HOUR, format_time

log = structlog.get_logger()
# Of `latest.json` and the webhook's documents.
FORMAT_VERSION = 1
HELD = "the pipeline is paused; resuming it publishes this"


def record_delivery(instance: Instance, entry: OutboxEntry) -> None:
    ledger = instance.ledger
    if not outbox.remove(ledger, entry):
        return
    if entry.kind is Kind.WITHDRAWAL and entry.payload.get("revision"):
        _notify(instance, entry, entry.payload)
    if entry.kind is not Kind.PRODUCT:
        return
    now = instance.clock.now()
    product = ProductRecord.model_validate(entry.payload)
    slot = instance.advance(
        entry.slot, Change(Event.DELIVERED, slots.get(ledger, entry.slot).reason, now, product)
    )
    counters.count(ledger, "products", entry.slot.pipeline)
    counters.count(ledger, "drifted_products", entry.slot.pipeline, amount=bool(product.drift))
    if entry.ready:
        counters.observe(ledger, "product_delay", (now - entry.ready).total_seconds(), entry.slot.pipeline)
    if slots.newest_product(ledger, entry.slot.series) == slot:
        point_latest(instance, entry.slot.series, entry.request)
    _notify(instance, entry, _document(instance, slot))
    log.info("product_published", pipeline=entry.slot.pipeline, key=entry.key, revision=product.revision)


def take_back(instance: Instance, withdrawn: Sequence[Slot], reason: str, who: str, lasting: bool) -> None:
    """Owe the move to `revisions/`, after `latest.json` has stopped naming the products.

    Unless it is `lasting`, a slot is published again as soon as there is something to publish.
    """
    for series in {slot.id.series for slot in withdrawn}:
        point_latest(instance, series)
    now = format_time(instance.clock.now())
    note = {"event": "withdrawn", "reason": reason, "by": who, "withdrawn": now, "lasting": lasting}
    for slot in withdrawn:
        key = keys.product_key(*slot.id)
        document = {"revision": slot.issued} | _document(instance, slot) | note
        outbox.drop(instance.ledger, Kind.PRODUCT, key)
        outbox.add(instance.ledger, OutboxEntry(Kind.WITHDRAWAL, slot.id, key, document))


def set_control(instance: Instance, pipeline: str, control: Control) -> None:
    """Change what operators have ordered for a pipeline, here and in the store."""
    facts.CONTROL.set(instance.ledger, control, pipeline)
    slot = Series(pipeline).at(UNDATED)
    document = control.model_dump(mode="json")
    outbox.add(instance.ledger, OutboxEntry(Kind.CONTROL, slot, keys.control_key(pipeline), document))


def point_latest(instance: Instance, series: Series, request: int | None = None) -> None:
    """Owe a `latest.json` that names the newest product in the store, or its removal if there is none."""
    ledger = instance.ledger
    own = slots.newest_product(ledger, series)
    # The pipeline's own pointer names the newest product of any of its series.
    leader = Series(series.pipeline, facts.LATEST_STATION.get(ledger, series.pipeline) or series.station)
    rivals = (
        [leader]
        if leader != series
        else [s for s in instance.config.series() if s.pipeline == series.pipeline]
    )
    newest = [own, *(slots.newest_product(ledger, rival) for rival in rivals)]
    best = max(filter(None, newest), key=lambda slot: slot.id.slot, default=None)
    facts.LATEST_STATION.set(ledger, best.id.station if best else None, series.pipeline)
    for pointer, slot in {series: own, Series(series.pipeline): best}.items():
        document = _document(instance, slot) if slot else {}
        key = keys.latest_key(pointer)
        outbox.add(ledger, OutboxEntry(Kind.LATEST, pointer.at(UNDATED), key, document, request=request))


def _notify(instance: Instance, entry: OutboxEntry, document: dict[str, Any]) -> None:
    if instance.config.webhook:
        notice = OutboxEntry(Kind.WEBHOOK, entry.slot, f"webhook/{entry.key}", document)
        outbox.add(instance.ledger, notice, Lane.WEBHOOK)


def _document(instance: Instance, slot: Slot) -> dict[str, Any]:
    key = keys.product_key(*slot.id)
    shown = {"revision", "sha256", "model", "degraded", "unverified", "overridden"}
    outputs = slots.outputs_in(slot.product.metadata()) if slot.product else {}
    traits = json.loads(slot.product.traits) if slot.product else None
    ended = PIPELINES[slot.id.pipeline].calendar.following(slot.id.slot)
    return {
        "format_version": FORMAT_VERSION,
        "event": "published",
        "pipeline": slot.id.pipeline,
        "station": slot.id.station or None,
        "slot": format_time(slot.id.slot),
        "key": key,
        "url": f"{instance.config.store_location.url.rstrip('/')}/{key}",
        **(slot.product.model_dump(include=shown) if slot.product else {}),
        "outputs": {output: keys.output_key(key, output) for output in outputs},
        "simulated": traits and traits["simulated"],
        "backfill": slot.published and slot.published >= ended + HOUR,
        "published": slot.published and format_time(slot.published),
    }
