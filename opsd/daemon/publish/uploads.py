"""Emptying the outbox into the store, once the ledger is known to be level with it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish import objects, receipts
from opsd.daemon.publish.catch_up import bring_forward, catch_up
from opsd.daemon.publish.contents import Contents, read_contents
from opsd.daemon.publish.deadlines import StoreWithDeadlines
from opsd.daemon.publish.objects import LostBlobError
from opsd.daemon.publish.owner import ForeignStoreError, Owner, check_owner, claim, write_owner
from opsd.daemon.publish.sender import BATCH, Backoff, Sender
from opsd.errors import describe
from opsd.ledger import facts, inputs, outbox, scenes
from opsd.ledger.outbox import Kind, Lane, OutboxEntry
from opsd.processing import keys
from opsd.registry.registry import Registry
from opsd.series import UNDATED, Series
from opsd.storage.store import open_store

log = structlog.get_logger()
UPLOAD_THREADS = 4
# At the start, work waits this long to hear whether the ledger is behind. Without an answer it goes ahead.
FIRST_ANSWER_SECONDS = 5


@dataclass
class _Sent:
    results: list[tuple[OutboxEntry, Exception | None]] = field(default_factory=list)
    models_error: str | None = None
    # The number that the store has now; None if it had gone back, so that nothing was sent.
    sequence: int | None = None


class StoreSender(Sender):
    def __init__(self, instance: Instance, inbox: Inbox) -> None:
        super().__init__("store", facts.STORE_ERROR, instance, inbox)
        self._store = StoreWithDeadlines(open_store(instance.config.store_location))
        self._ledger_id = facts.ID.get(instance.ledger) or ""
        self._wait_until = time.monotonic() + FIRST_ANSWER_SECONDS
        self._is_level = False
        self._is_behind = False
        self._contents: Contents | None = None
        # For single keys that fail. The store as a whole has the sender's own.
        self._key_backoff = Backoff(instance)
        # The main loop's registry is not for other threads.
        self._registry = Registry(instance.registry.folder)
        self._models_error: str | None = None
        self._models_sent: object = None
        self._models_seen: object = ()
        self.look_at_models()

    @property
    def is_catching_up(self) -> bool:
        """While it is, nothing should be decided from the ledger."""
        return self._is_behind or time.monotonic() < self._wait_until

    @property
    def has_sent_models(self) -> bool:
        return self._models_sent == self._models_seen

    def look_at_models(self) -> None:
        """Note whether bundles, verdicts or activations have changed, to copy them to the store."""
        folder = self._instance.registry.folder
        paths = (folder, *folder.glob("gate"), *folder.glob("reports"))
        self._models_seen = [path.stat().st_mtime_ns for path in paths if path.exists()]

    def advance(self, is_quiet: bool) -> None:
        """`is_quiet` says that no job is running, whose outcome would rest on the ledger as it was."""
        if self._contents and is_quiet:
            self._catch_up(self._contents)
            return
        if self.busy or not self._backoff.is_over:
            return
        ledger = self._instance.ledger
        sequence = facts.SEQUENCE.get(ledger)
        if not self._is_level:
            self.busy = True
            self._inbox.in_background(partial(self._compare, sequence), self._compared)
            return
        batch = self._next_batch()
        with_models = not self.has_sent_models and (self._key_backoff.is_over or not self._models_error)
        if batch or with_models:
            # Pointers can be worked out again, so a ledger that has missed only those is not behind.
            is_news = with_models or any(entry.kind is not Kind.LATEST for entry in batch)
            owner = Owner(self._ledger_id, (sequence or 0) + is_news)
            facts.SEQUENCE.set(ledger, owner.sequence)
            confirmed = facts.CONFIRMED_SEQUENCE.get(ledger) or 0
            self.busy = True
            self._inbox.in_background(
                partial(self._send, owner, confirmed, batch, with_models), self._returned
            )

    def _compare(self, sequence: int | None) -> Contents | None:
        """In a thread: what the store holds, if the ledger may not know all of it."""
        owner = check_owner(self._store, self._ledger_id, has_written=sequence is not None)
        # The first release marks a store with no number, and knows nothing of the orders that it may hold.
        has_unread_orders = owner and not owner.sequence and any(self._store.list("control/"))
        if owner and sequence is not None and owner.sequence <= sequence and not has_unread_orders:
            return None
        self._is_behind = True
        if owner is None:
            owner = Owner(self._ledger_id, 0)
            claim(self._store, owner)
        self._registry.reload()
        self._registry.pull(self._store)
        return read_contents(self._store, owner.sequence)

    def _compared(self, contents: Contents | Exception | None) -> None:
        self._wait_until = 0
        if isinstance(contents, Exception):
            self._is_behind = False
            self._failed(contents)
        elif contents:
            self._contents = contents
        else:
            self._become_level()

    def _catch_up(self, contents: Contents) -> None:
        with self._instance.ledger.transaction():
            catch_up(self._instance, contents)
        self.look_at_models()
        self._become_level()

    def _become_level(self) -> None:
        self._contents = None
        self._is_level = True
        self._is_behind = self.busy = False
        self._inbox.wake()

    def _next_batch(self) -> list[OutboxEntry]:
        ledger = self._instance.ledger
        entries = outbox.fresh(ledger, Lane.STORE, BATCH)
        if self._key_backoff.is_over:
            entries += outbox.failing(ledger, Lane.STORE, UPLOAD_THREADS if entries else BATCH)
        batch: dict[str, OutboxEntry] = {}
        for entry in entries:
            if entry.kind is Kind.PRODUCT and self._instance.is_paused(entry.slot.pipeline):
                with ledger.transaction():
                    outbox.remove(ledger, entry)
                    self._instance.advance(entry.slot, Change(Event.HELD, receipts.HELD))
                self._inbox.wake()
            else:
                # The entries for one key go in separate batches, to keep their order.
                batch.setdefault(entry.key, entry)
        for key in sorted({key for entry in batch.values() for key in _keys_before(entry)} - batch.keys()):
            if owed := outbox.for_key(ledger, key):
                batch[key] = owed[0]
        return list(batch.values())

    def _send(
        self, owner: Owner, confirmed: int, batch: list[OutboxEntry], with_models: bool
    ) -> _Sent | None:
        """In a thread. None if a copy of this ledger has written meanwhile."""
        stored = check_owner(self._store, self._ledger_id, has_written=True)
        if stored and stored.sequence > owner.sequence:
            return None
        if stored and stored.sequence < confirmed:
            return _Sent()
        if stored != owner:
            write_owner(self._store, owner)
        sent = _Sent(models_error=self._models_error, sequence=owner.sequence)
        with ThreadPoolExecutor(UPLOAD_THREADS) as threads:
            for kind in Kind:
                entries = [entry for entry in batch if entry.kind is kind]
                sent.results += zip(entries, threads.map(self._deliver, entries), strict=True)
        if with_models:
            sent.models_error = self._send_models()
        return sent

    def _deliver(self, entry: OutboxEntry) -> Exception | None:
        try:
            objects.deliver(self._store, self._instance.blobs, entry)
        except Exception as error:
            return error
        return None

    def _send_models(self) -> str | None:
        seen = self._models_seen
        try:
            self._registry.reload()
            self._registry.push(self._store)
        except Exception as error:
            return f"models/: {describe(error)}"
        self._models_sent = seen
        return None

    def _returned(self, sent: _Sent | Exception | None) -> None:
        if isinstance(sent, Exception):
            self._failed(sent)
            return
        self.busy = False
        self._backoff.note(failed=False)
        if sent is None:
            self._is_level = False
            return
        ledger = self._instance.ledger
        self._models_error = sent.models_error
        with ledger.transaction():
            facts.CONFIRMED_SEQUENCE.set(ledger, sent.sequence)
            if sent.sequence is None:
                bring_forward(self._instance)
                self._registry = Registry(self._instance.registry.folder)
                self._models_sent = None
            failures = [self._record(entry, error) for entry, error in sent.results]
            errors = [entry.error for entry in outbox.failing(ledger, Lane.STORE, 1)]
            error = next(filter(None, [*errors, sent.models_error]), None)
            self._report(error, any(failures) or bool(sent.models_error))
        if self._key_backoff.is_over or not error:
            self._key_backoff.note(bool(error))

    def _record(self, entry: OutboxEntry, error: Exception | None) -> bool:
        """Whether it failed, and has to be tried again."""
        if error is None:
            receipts.record_delivery(self._instance, entry)
        elif isinstance(error, LostBlobError):
            self._make_again(entry, error)
        else:
            cause = describe(error)
            outbox.note_failure(
                self._instance.ledger, entry.key, cause if entry.key in cause else f"{entry.key}: {cause}"
            )
            return True
        return False

    def _make_again(self, entry: OutboxEntry, error: LostBlobError) -> None:
        instance = self._instance
        if not outbox.remove(instance.ledger, entry):
            return
        log.error("staged_file_lost", key=entry.key)
        if entry.kind is Kind.PRODUCT:
            instance.advance(entry.slot, Change(Event.FAILED, str(error)))
            instance.advance(entry.slot, Change(Event.WOKEN, rerun=True))
        else:
            # The files are read again into whatever scene the store has, which catching up finds.
            scenes.save(instance.ledger, entry.slot, None)
            inputs.read_again(instance.ledger, entry.slot)
            instance.advance(entry.slot, Change(Event.WOKEN))
            inputs.read_again(instance.ledger, entry.slot.series.at(UNDATED))
            facts.SEQUENCE.set(instance.ledger, -1)
            self._is_level = False
            self._is_behind = True

    def _failed(self, error: Exception) -> None:
        self.busy = False
        self._backoff.note(failed=True)
        with self._instance.ledger.transaction():
            self._report(describe(error), is_new_failure=True)
        if isinstance(error, ForeignStoreError):
            raise error


def _keys_before(entry: OutboxEntry) -> list[str]:
    """What is owed for these keys is tried before an entry, however far back in the outbox it stands."""
    if entry.kind is Kind.WITHDRAWAL:
        return [keys.latest_key(entry.slot.series), keys.latest_key(Series(entry.slot.pipeline))]
    return [keys.scene_key(*entry.slot)] if entry.kind is Kind.PRODUCT else []
