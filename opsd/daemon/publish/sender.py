"""Emptying the outbox in the background, one batch at a time, with a growing pause after each failure."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish import objects, receipts
from opsd.daemon.publish.objects import ForeignStoreError, LostBlobError
from opsd.errors import describe
from opsd.ledger import counters, facts, outbox
from opsd.ledger.outbox import Kind, Lane, OutboxEntry
from opsd.registry.registry import Registry
from opsd.settings.secrets import fill_secrets
from opsd.storage.http import exchange
from opsd.storage.store import open_store

log = structlog.get_logger()
BATCH = 32
UPLOAD_THREADS = 4
OWNER_CHECK_SECONDS = 30
Done = list[tuple[OutboxEntry, LostBlobError | None]]


class Sender:
    name: str
    error_fact: facts.Fact[str]

    def __init__(self, instance: Instance, inbox: Inbox) -> None:
        self._instance = instance
        self._inbox = inbox
        self.busy = False
        self.error: str | None = None
        self._failures = 0
        self._not_before = 0.0

    def advance(self) -> None:
        if self.busy or time.monotonic() < self._not_before:
            return
        batch = self._next_batch()
        if batch is not None:
            self.busy = True
            done: Done = []
            self._inbox.in_background(partial(self._carry, batch, done), partial(self._returned, done))

    def _next_batch(self) -> list[OutboxEntry] | None:
        raise NotImplementedError

    def _carry(self, batch: list[OutboxEntry], done: Done) -> None:
        raise NotImplementedError

    def _returned(self, done: Done, error: Exception | None) -> None:
        instance, self.busy = self._instance, False
        cause = describe(error) if error else None
        self._failures = self._failures + 1 if error else 0
        pause = min(0.25 * 2 ** min(self._failures, 10), instance.config.poll_seconds, 60)
        self._not_before = time.monotonic() + pause if error else 0
        if cause != self.error:
            log.error(f"{self.name}_failed", cause=cause) if cause else log.info(f"{self.name}_recovered")
        self.error = cause
        with instance.ledger.transaction():
            for owed, lost in done:
                if lost:
                    log.error("staged_file_lost", key=owed.key)
                    receipts.abandon(instance, owed, Change(Event.FAILED, str(lost)))
                    if owed.kind is Kind.PRODUCT:
                        instance.advance(owed.slot, Change(Event.WOKEN, rerun=True))
                else:
                    receipts.record_delivery(instance, owed)
            if error:
                counters.count(instance.ledger, f"{self.name}_errors")
            self.error_fact.set(instance.ledger, cause)
        if isinstance(error, ForeignStoreError):
            raise error


class StoreSender(Sender):
    name = "store"
    error_fact = facts.STORE_ERROR

    def __init__(self, instance: Instance, inbox: Inbox) -> None:
        super().__init__(instance, inbox)
        self._ledger_id = facts.ID.get(instance.ledger) or ""
        self._claimed_until = 0.0
        # The main loop's registry is not for other threads.
        self._registry = Registry(instance.registry.folder)
        self._models_sent: object = None
        self._models_seen: object = ()
        self.look_at_models()

    @property
    def has_sent_models(self) -> bool:
        return self._models_sent == self._models_seen

    def look_at_models(self) -> None:
        """Note whether bundles, verdicts or activations have changed, to copy them to the store."""
        folder = self._instance.registry.folder
        self._models_seen = [
            path.stat().st_mtime_ns
            for path in (folder, *folder.glob("gate"), *folder.glob("reports"))
            if path.exists()
        ]

    def _next_batch(self) -> list[OutboxEntry] | None:
        instance, batch = self._instance, dict[str, OutboxEntry]()
        for owed in outbox.first(instance.ledger, Lane.STORE, BATCH):
            if owed.kind is Kind.PRODUCT and instance.is_paused(owed.slot.pipeline):
                with instance.ledger.transaction():
                    receipts.abandon(instance, owed, Change(Event.HELD, receipts.HELD))
                self._inbox.wake()
            else:
                # What is owed for one key goes in separate batches, to keep its order.
                batch.setdefault(owed.key, owed)
        return list(batch.values()) if batch or not self.has_sent_models else None

    def _carry(self, batch: list[OutboxEntry], done: Done) -> None:
        store, models = open_store(self._instance.config.store_location), self._models_seen
        if time.monotonic() > self._claimed_until:
            objects.claim(store, self._ledger_id)
            self._claimed_until = time.monotonic() + OWNER_CHECK_SECONDS

        def deliver(owed: OutboxEntry) -> None:
            try:
                objects.deliver(store, self._instance.blobs, owed)
                done.append((owed, None))
            except LostBlobError as lost:
                done.append((owed, lost))

        with ThreadPoolExecutor(UPLOAD_THREADS) as threads:
            for kind in Kind:
                list(threads.map(deliver, [owed for owed in batch if owed.kind is kind]))
        if models != self._models_sent:
            self._registry.reload()
            self._registry.push(store)
            self._models_sent = models


class WebhookSender(Sender):
    name = "webhook"
    error_fact = facts.WEBHOOK_ERROR

    def _next_batch(self) -> list[OutboxEntry] | None:
        return (
            self._instance.config.webhook and outbox.first(self._instance.ledger, Lane.WEBHOOK, BATCH)
        ) or None

    def _carry(self, batch: list[OutboxEntry], done: Done) -> None:
        for owed in batch:
            url = fill_secrets(self._instance.config.webhook or "")
            exchange(url, "the webhook", json.dumps(owed.payload).encode())
            done.append((owed, None))
