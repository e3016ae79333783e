"""The main loop. It alone writes the ledger; all that may block or crash happens in threads and workers."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import Self

import structlog

from opsd.config import Config
from opsd.daemon.instance import Instance, Series
from opsd.daemon.loop.dispatch import Dispatcher
from opsd.daemon.loop.outcomes import RETRY, Finished, record
from opsd.daemon.loop.polling import Poller
from opsd.daemon.loop.retention import Retention
from opsd.daemon.publish.sender import StoreCourier, WebhookCourier
from opsd.daemon.worker.cluster import Clusters
from opsd.daemon.worker.messages import Job, Outcome, Result, Task
from opsd.daemon.worker.pool import Pool, Worker
from opsd.ledger import requests
from opsd.ledger.requests import Request
from opsd.ledger.slots import SlotId
from opsd.monitoring.pictures import Pictures
from opsd.operations import spool
from opsd.operations.requests import Expander

log = structlog.get_logger()
IDLE_SECONDS = 0.2
DISK_PAUSE_SECONDS = 2
# A request's products are gathered for this long, to share one transaction and one round of uploads.
GATHER_SECONDS = 0.3


class Engine:
    """Without `poll` it does no live work, only that of requests."""

    def __init__(self, instance: Instance, draws: bool = False) -> None:
        self.instance = instance
        self.draining = False
        # Why the state folder cannot be written, while it cannot.
        self.disk_error: str | None = None
        self.postponed: str | None = None
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.post = self._events.put
        self._poller: Poller | None = None
        self._dispatcher = Dispatcher(instance)
        self._expander = Expander(instance, self.post)
        self._retention = Retention(instance)
        self._pictures = Pictures(instance) if draws else None
        self._pool = Pool([Worker() for _ in range(instance.config.workers)], self.post, self._finished)
        self._clusters = Clusters(self.post, self._finished, self._expander.finish)
        self.store, self.webhook = StoreCourier(instance, self.post), WebhookCourier(instance, self.post)
        self._started: dict[SlotId, float] = {}
        self._outcomes: list[Finished] = []
        self._gather_until = 0.0
        self._has_news = True
        self._only: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.close()
        self._clusters.close()

    def poll(self) -> None:
        if not self.draining:
            self._poller = self._poller or Poller(self.instance, self.post)
            self._poller.poll()
            self.store.look_at_models()
            self._retention.sweep_if_due()

    def confine_to(self, request: int) -> None:
        """Leave other requests for the daemon."""
        self._only = request

    def reconfigure(self, config: Config) -> None:
        self.instance.config = config
        if self._poller:
            self._poller.close()
            self._poller = None

    @property
    def drained(self) -> bool:
        """No run and no delivery is under way."""
        return not (self._has_news or self._dispatcher.running or self.store.busy or self.webhook.busy)

    @property
    def idle(self) -> bool:
        """Nothing at all is under way, and the last turn found nothing to start."""
        is_listing = any(part and part.busy for part in (self._poller, self._expander, self._clusters))
        return self.drained and (self.draining or (not is_listing and self._events.empty()))

    def turn(self) -> None:
        """Take in what has happened, waiting a moment if nothing has, and start what can start."""
        try:
            self._take_events()
            if spool.answer_all(self.instance):
                self.store.look_at_models()
            self._has_news = False
            # A freed worker gets its next job before the last one is written down.
            if self._outcomes:
                self._start_jobs(self._requests())
                if self._started and time.monotonic() < self._gather_until:
                    return
            self._record_outcomes()
            if not self.draining:
                self._expander.advance(self._requests())
            self._start_jobs(self._requests())
            self.store.advance()
            self.webhook.advance()
            if self.disk_error:
                self.instance.ledger.set_fact("recovered", time.time())
                self.disk_error = None
                log.info("state_recovered")
        except (OSError, sqlite3.OperationalError) as error:
            # What was not recorded is still due in the ledger, and is done again.
            if str(error) != self.disk_error:
                log.error("state_unwritable", cause=str(error), state_dir=str(self.instance.config.state_dir))
            self.disk_error = str(error)
            time.sleep(DISK_PAUSE_SECONDS)

    def _take_events(self) -> None:
        with suppress(Empty):
            event = self._events.get(not self._has_news, IDLE_SECONDS)
            for _ in range(1000):
                event()
                event = self._events.get_nowait()
            event()

    def _requests(self) -> list[Request]:
        return [
            request for request in requests.running(self.instance.ledger) if self._only in (None, request.id)
        ]

    def _as_of(self, series: Series) -> datetime | None:
        return self._poller.as_of(series) if self._poller else None

    def _start_jobs(self, asked: list[Request]) -> None:
        if self.draining:
            return
        while self._pool.has_room and (
            job := self._dispatcher.next_job(self._as_of, asked) or self._picture()
        ):
            self._submit(self._pool, job)
        for request, pool in self._clusters.pools(asked) if self.store.has_sent_models else ():
            while pool.has_room and (job := self._dispatcher.next_for(request)):
                self._submit(pool, job)

    def _picture(self) -> Job | None:
        return self._pictures.next_job() if self._pictures and not self._dispatcher.running else None

    def _submit(self, pool: Pool, job: Job) -> None:
        self._dispatcher.running[job.slot] = job
        self._started[job.slot] = time.monotonic()
        pool.submit(job, self.instance.config.run_timeout_seconds)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        now = time.monotonic()
        if not self._outcomes:
            self._gather_until = now + GATHER_SECONDS
        if not job.request or outcome.result is not Result.PRODUCT:
            self._gather_until = now
        self._outcomes.append(Finished(job, outcome, now - self._started.pop(job.slot)))

    def _record_outcomes(self) -> None:
        if not self._outcomes:
            return
        finished, self._outcomes = self._outcomes, []
        for job, _, _ in finished:
            del self._dispatcher.running[job.slot]
        runs = [run for run in finished if run.job.task is not Task.PICTURE]
        for job, outcome, _ in runs:
            self.postponed = outcome.note if outcome.result is Result.POSTPONED else None
            if job.request and self.postponed:
                self._dispatcher.postpone(
                    job.request, min(RETRY.total_seconds(), self.instance.config.poll_seconds)
                )
        record(self.instance, runs)
        for job, outcome, _ in finished:
            if job.task is Task.PICTURE and self._pictures:
                self._pictures.keep(job, outcome)
            self._retention.note_run()
