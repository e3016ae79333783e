"""What the two senders share: one batch at a time in the background, and a growing pause after a failure."""

import time

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.inbox import Inbox
from opsd.ledger import counters
from opsd.ledger.facts import Fact

log = structlog.get_logger()
BATCH = 32
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60


class Backoff:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._seconds = 0.0
        self._until = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def note(self, failed: bool) -> None:
        longest = min(self._instance.config.poll_seconds, _LONGEST_PAUSE_SECONDS)
        self._seconds = min(2 * self._seconds or _FIRST_PAUSE_SECONDS, longest) if failed else 0
        self._until = time.monotonic() + self._seconds


class Sender:
    def __init__(self, name: str, error_fact: Fact[str], instance: Instance, inbox: Inbox) -> None:
        self._name = name
        self._error_fact = error_fact
        self._instance = instance
        self._inbox = inbox
        self._backoff = Backoff(instance)
        self.busy = False
        self.error: str | None = None

    def _report(self, error: str | None, is_new_failure: bool) -> None:
        if error and error != self.error:
            log.error(f"{self._name}_failed", cause=error)
        elif self.error and not error:
            log.info(f"{self._name}_recovered")
        self.error = error
        self._error_fact.set(self._instance.ledger, error)
        if is_new_failure:
            counters.count(self._instance.ledger, f"{self._name}_errors")
