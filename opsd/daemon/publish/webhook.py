"""Sending notices to the webhook, in order for as long as it takes them."""

import json
from functools import partial

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.publish.sender import BATCH, Sender
from opsd.errors import describe
from opsd.ledger import facts, outbox
from opsd.ledger.outbox import Lane, OutboxEntry
from opsd.settings.secrets import fill_secrets
from opsd.storage.http import RefusedError, exchange

log = structlog.get_logger()
# These refuse the notice itself, so that trying again is of no use.
_REFUSING = {400, 409, 413, 415, 422}
# After so many tries, a notice no longer holds up those about other products.
TRIES_IN_TURN = 3
Results = list[tuple[OutboxEntry, Exception | None]]


class WebhookSender(Sender):
    def __init__(self, instance: Instance, inbox: Inbox) -> None:
        super().__init__("webhook", facts.WEBHOOK_ERROR, instance, inbox)

    def advance(self) -> None:
        url = self._instance.config.webhook
        if not url or self.busy or not self._backoff.is_over:
            return
        ledger = self._instance.ledger
        batch = outbox.failing(ledger, Lane.WEBHOOK, BATCH) + outbox.fresh(ledger, Lane.WEBHOOK, BATCH)
        if batch:
            self.busy = True
            self._inbox.in_background(
                partial(_send, url, sorted(batch, key=lambda one: one.id)), self._returned
            )

    def _returned(self, results: Results | Exception) -> None:
        self.busy = False
        ledger = self._instance.ledger
        errors = [describe(results)] if isinstance(results, Exception) else []
        with ledger.transaction():
            for entry, error in [] if isinstance(results, Exception) else results:
                if error is None:
                    outbox.remove(ledger, entry)
                elif _is_refusal(error):
                    outbox.set_aside(ledger, entry, str(error))
                    log.error("notice_set_aside", key=entry.payload["key"], cause=str(error))
                else:
                    errors.append(describe(error))
                    outbox.note_failure(ledger, entry.key, errors[-1])
            self._backoff.note(bool(errors))
            self._report(next(iter(errors), None), bool(errors))


def _send(url: str, batch: list[OutboxEntry]) -> Results:
    address = fill_secrets(url)
    results: Results = []
    blocked = set()
    for entry in (entry for entry in batch if entry.key not in blocked):
        try:
            exchange(address, "the webhook", json.dumps(entry.payload).encode())
            results.append((entry, None))
        except Exception as error:
            results.append((entry, error))
            if _is_refusal(error):
                continue
            if not isinstance(error, RefusedError) or entry.attempts + 1 < TRIES_IN_TURN:
                break
            blocked.add(entry.key)
    return results


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, RefusedError) and error.status in _REFUSING
