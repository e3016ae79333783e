"""The main loop. It alone writes the ledger; all that may block or crash happens in threads and workers."""

import shutil
import sqlite3
import time
from datetime import UTC, datetime
from typing import Self

import structlog

from opsd.config import Config
from opsd.daemon.instance import Instance
from opsd.daemon.loop import retention
from opsd.daemon.loop.dispatch import Dispatcher
from opsd.daemon.loop.file_results import RETRY
from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.loop.outcomes import Finished, record
from opsd.daemon.loop.polling import Poller
from opsd.daemon.publish.uploads import StoreSender
from opsd.daemon.publish.webhook import WebhookSender
from opsd.daemon.worker.cluster import Clusters
from opsd.daemon.worker.messages import Job, Outcome, Result
from opsd.daemon.worker.pool import Pool, Worker
from opsd.ledger import facts, requests
from opsd.ledger.requests import Request
from opsd.monitoring.progress import note_progress
from opsd.operations import spool
from opsd.operations.requests import Expander
from opsd.series import Series, SlotId

log = structlog.get_logger()
IDLE_SECONDS = 0.2
DISK_PAUSE_SECONDS = 2
# A request's products are gathered for this long, to share one transaction and one round of uploads.
GATHER_SECONDS = 0.3
RUNS_PER_SWEEP = 200


class Engine:
    """Without `poll` it does no live work, only that of requests."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.draining = False
        # Set to leave all other requests for the daemon.
        self.only_request: int | None = None
        # Set to do the live work of these series without polling.
        self.also_serves: set[Series] = set()
        # Why the state folder cannot be written, while it cannot.
        self.disk_error: str | None = None
        # Why the last run was put off, if it was.
        self.postponed: str | None = None
        self.runs = 0
        self.failed_runs = 0
        self.inbox = Inbox()
        self.store = StoreSender(instance, self.inbox)
        self.webhook = WebhookSender(instance, self.inbox)
        self._poller: Poller | None = None
        self._dispatcher = Dispatcher(instance, self._known_until)
        self._expander = Expander(instance, self.inbox)
        self._pool = Pool([Worker() for _ in range(instance.config.workers)], self.inbox, self._finished)
        self._clusters = Clusters(self.inbox, self._finished, self._expander.fail)
        self._started: dict[SlotId, float] = {}
        self._outcomes: list[Finished] = []
        self._gather_until = 0.0
        # Only workers of an earlier holder of the lock can have left anything here.
        shutil.rmtree(instance.config.state_dir / "scratch", ignore_errors=True)
        (instance.config.state_dir / "scratch").mkdir(exist_ok=True)
        self.inbox.wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.close()
        self._clusters.close()

    def poll(self) -> None:
        if not self.draining:
            self._poller = self._poller or Poller(self.instance, self.inbox)
            note_progress(self.instance)
            self._poller.poll()
            self.store.look_at_models()

    def sweep(self) -> None:
        retention.sweep(self.instance)

    def reconfigure(self, config: Config) -> None:
        self.instance.config = config
        if self._poller:
            self._poller.close()
            self._poller = None

    @property
    def trouble(self) -> str | None:
        """Why work cannot be finished now."""
        return self.disk_error or self.store.error or self.postponed

    @property
    def drained(self) -> bool:
        """No run and no delivery is under way."""
        return not (self._dispatcher.running or self.store.busy or self.webhook.busy)

    @property
    def idle(self) -> bool:
        """Nothing at all is under way, and the last turn found nothing to start."""
        is_listing = any(part and part.busy for part in (self._poller, self._expander, self._clusters))
        return self.drained and self.inbox.is_empty and (self.draining or not is_listing)

    def finish(self) -> None:
        """Turn until there is nothing left to do."""
        self.turn()
        while not self.idle and not self.disk_error:
            self.turn()

    def turn(self) -> None:
        """Take in what has happened, waiting a moment if nothing has, and start what can start."""
        try:
            self.inbox.take(IDLE_SECONDS)
            self._advance()
            if self.disk_error:
                facts.RECOVERED.set(self.instance.ledger, datetime.now(UTC))
                self.disk_error = None
                log.info("state_recovered")
        except (OSError, sqlite3.OperationalError) as error:
            # What was not recorded is still due in the ledger, and is done again.
            if str(error) != self.disk_error:
                log.error("state_unwritable", cause=str(error), state_dir=str(self.instance.config.state_dir))
            self.disk_error = str(error)
            time.sleep(DISK_PAUSE_SECONDS)

    def _advance(self) -> None:
        if self.store.is_catching_up:
            self._record_outcomes()
            self.store.advance(is_quiet=not self._dispatcher.running)
            return
        if spool.answer_all(self.instance):
            self.store.look_at_models()
        if self._outcomes:
            # A freed worker gets its next job before the last one is written down.
            self._start_jobs()
            if self._started and time.monotonic() < self._gather_until:
                return
            self._record_outcomes()
        if not self.draining:
            self._expander.advance(self._requests())
        self._start_jobs()
        self.store.advance(is_quiet=not self._dispatcher.running)
        self.webhook.advance()

    def _requests(self) -> list[Request]:
        return [one for one in requests.running(self.instance.ledger) if self.only_request in (None, one.id)]

    def _known_until(self, series: Series) -> datetime | None:
        if self._poller:
            return self._poller.known_until(series)
        return self.instance.clock.now() if series in self.also_serves else None

    def _start_jobs(self) -> None:
        if self.draining:
            return
        asked = self._requests()
        while self._pool.has_room and (job := self._dispatcher.next_job(asked)):
            self._submit(self._pool, job)
        for request, pool in self._clusters.pools(asked) if self.store.has_sent_models else ():
            while pool.has_room and (job := self._dispatcher.next_for_cluster(request)):
                self._submit(pool, job)

    def _submit(self, pool: Pool, job: Job) -> None:
        self._dispatcher.running[job.slot] = job
        self._started[job.slot] = time.monotonic()
        pool.submit(job, self.instance.config.run_timeout_seconds)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        now = time.monotonic()
        if not job.request or outcome.result is not Result.PRODUCT:
            self._gather_until = now
        elif not self._outcomes:
            self._gather_until = now + GATHER_SECONDS
        self._outcomes.append(Finished(job, outcome, now - self._started.pop(job.slot)))

    def _record_outcomes(self) -> None:
        if not self._outcomes:
            return
        finished = self._outcomes
        self._outcomes = []
        for job, _, _ in finished:
            del self._dispatcher.running[job.slot]
        for job, outcome, _ in finished:
            self.postponed = outcome.note if outcome.result is Result.POSTPONED else None
            if job.request and self.postponed:
                pause = min(RETRY.total_seconds(), self.instance.config.poll_seconds)
                self._dispatcher.postpone(job.request, pause)
        self.failed_runs += record(self.instance, finished).count(Result.FAILED)
        for _ in finished:
            self.runs += 1
            # A long request would otherwise fill the disk between two sweeps.
            if self.runs % RUNS_PER_SWEEP == 0:
                retention.sweep_blobs(self.instance)
