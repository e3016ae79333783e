"""Emptying the outbox in the background, one batch at a time, with a growing pause after each failure."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import structlog

from opsd.daemon.instance import Instance, Post
from opsd.daemon.publish import objects, receipts
from opsd.daemon.publish.objects import ForeignStoreError, LostBlobError
from opsd.errors import OpsdError
from opsd.ledger import counters, outbox, slots
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.ledger.slots import AT_ONCE, State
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

    def __init__(self, instance: Instance, post: Post) -> None:
        self._instance, self._post = instance, post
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
            threading.Thread(target=self._travel, args=(batch,), daemon=True).start()

    def _next_batch(self) -> list[OutboxEntry] | None:
        raise NotImplementedError

    def _carry(self, batch: list[OutboxEntry], done: Done) -> None:
        raise NotImplementedError

    def _travel(self, batch: list[OutboxEntry]) -> None:
        done: Done = []
        try:
            self._carry(batch, done)
            self._post(partial(self._returned, done, None))
        except Exception as error:
            self._post(partial(self._returned, done, error))

    def _returned(self, done: Done, error: Exception | None) -> None:
        instance, self.busy = self._instance, False
        cause = None if error is None else str(error) if isinstance(error, OpsdError) else repr(error)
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
                    receipts.abandon(instance, owed, State.FAILED, str(lost))
                    if owed.kind is Kind.PRODUCT:
                        slots.update(instance.ledger, owed.slot, due=AT_ONCE, rerun=True)
                else:
                    receipts.record_delivery(instance, owed)
            if error:
                counters.count(instance.ledger, f"{self.name}_errors")
            instance.ledger.set_fact(f"{self.name}_error", cause)
        if isinstance(error, ForeignStoreError):
            raise error


class StoreCourier(Sender):
    name = "store"

    def __init__(self, instance: Instance, post: Post) -> None:
        super().__init__(instance, post)
        self._ledger_id = instance.ledger.fact("id")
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
        for owed in outbox.first(instance.ledger, False, BATCH):
            if owed.kind is Kind.PRODUCT and instance.is_paused(owed.slot.pipeline):
                with instance.ledger.transaction():
                    receipts.abandon(instance, owed, State.HELD, receipts.HELD)
                self._post(lambda: None)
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


class WebhookCourier(Sender):
    name = "webhook"

    def _next_batch(self) -> list[OutboxEntry] | None:
        return (self._instance.config.webhook and outbox.first(self._instance.ledger, True, BATCH)) or None

    def _carry(self, batch: list[OutboxEntry], done: Done) -> None:
        for owed in batch:
            url = fill_secrets(self._instance.config.webhook or "")
            exchange(url, "the webhook", json.dumps(owed.payload).encode())
            done.append((owed, None))
