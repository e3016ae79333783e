"""Keeping each running request supplied with planned slots, and closing it when they are done."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.loop.planner import Action
from opsd.daemon.loop.polling import Feed, Listing, record_listing
from opsd.daemon.publish.deadlines import StoreWithDeadlines
from opsd.errors import OpsdError, StoreError, describe
from opsd.ledger import inputs, outbox, requests
from opsd.ledger.requests import Request
from opsd.operations import reprocess
from opsd.operations.damage import Damage, expected_objects, find_damage, mend, still_holds
from opsd.operations.reprocess import RawFiles, Step
from opsd.pipelines import PIPELINES
from opsd.processing.fingerprints import scene_recipe
from opsd.series import Series
from opsd.storage.store import open_store

log = structlog.get_logger()
# The next stretch is planned when fewer slots than this are queued.
LOW_WATER = 64
T = TypeVar("T")


class Expander:
    def __init__(self, instance: Instance, inbox: Inbox) -> None:
        self._instance = instance
        self._inbox = inbox
        self._feeds: dict[int, list[Feed]] = {}
        self._planning: set[int] = set()

    @property
    def busy(self) -> bool:
        return bool(self._planning)

    def advance(self, running: list[Request]) -> None:
        for ended in self._feeds.keys() - {request.id for request in running}:
            del self._feeds[ended]
        for request in running:
            if request.id in self._planning:
                continue
            try:
                self._advance(request)
            except OpsdError as error:
                # Its pipeline has left the configuration, or its model the registry.
                self.fail(request, error)

    def fail(self, request: Request, error: Exception) -> None:
        self._finish(request, "failed", describe(error))

    def _finish(self, request: Request, state: str, note: str = "") -> None:
        with self._instance.ledger.transaction():
            requests.finish(self._instance.ledger, request.id, state, note)
        log.info("request_finished", request=request.id, state=state, note=note, **request.results)

    def _advance(self, request: Request) -> None:
        instance = self._instance
        command = request.command
        all_series = instance.config.series_of(command.pipeline, command.station)
        if request.id not in self._feeds:
            self._feeds[request.id] = reprocess.feeds_for(instance, command)
            self._begin(request, all_series)
            return
        queued = requests.queued(instance.ledger, request, LOW_WATER)
        if removed := [slot for slot in queued if slot.series not in all_series]:
            with instance.ledger.transaction():
                for slot in removed:
                    requests.settle(
                        instance.ledger, request.id, slot, "skipped", "it is no longer configured"
                    )
            self._inbox.wake()
        awaits_ingest = inputs.to_ingest(instance.ledger, instance.clock.now()).keys() & all_series
        if request.planned_to >= command.end:
            if not queued and not outbox.has_request(instance.ledger, request.id):
                self._finish(request, "done")
        elif len(queued) < LOW_WATER and not awaits_ingest:
            steps, end = reprocess.plan_stretch(instance, command, request.planned_to)
            raw = partial(reprocess.list_raw, self._feeds[request.id], steps)
            self._in_background(request, raw, partial(self._queue, request, steps, end))

    def _begin(self, request: Request, all_series: list[Series]) -> None:
        """Before anything is planned, look at the store, and at tables, whose rows may be of any slot."""
        instance = self._instance
        command = request.command
        pipeline = PIPELINES[command.pipeline]
        start = pipeline.calendar.first(request.planned_to)
        checked = all_series if command.checks_the_store else []
        expected = [
            one for series in checked for one in expected_objects(instance, series, start, command.end)
        ]
        store = StoreWithDeadlines(open_store(instance.config.store_location))
        tables = self._feeds[request.id] if pipeline.intake.grows else []
        hours = instance.open_hours()

        def look() -> tuple[list[Damage], dict[Feed, Listing]]:
            try:
                damage = find_damage(store, expected)
            except StoreError as error:
                # The request does not wait for the store before it begins, only before it ends.
                log.warning("store_not_checked", request=request.id, cause=str(error))
                damage = []
            return damage, _list_tables(request, tables, hours)

        def then(found: tuple[list[Damage], dict[Feed, Listing]]) -> None:
            damage, listings = found
            with instance.ledger.transaction():
                for one in [one for one in damage if still_holds(instance, one)]:
                    mend(instance, one, command.from_raw)
            self._reread_tables(request, listings)

        self._in_background(request, look, then)

    def _in_background(self, request: Request, work: Callable[[], T], then: Callable[[T], None]) -> None:
        def finished(result: T | Exception) -> None:
            self._planning.discard(request.id)
            current = requests.get(self._instance.ledger, request.id)
            if current is None or current.state != "running":
                return
            if isinstance(result, Exception):
                self.fail(request, result)
            else:
                then(result)

        self._planning.add(request.id)
        self._inbox.in_background(work, finished)

    def _queue(self, request: Request, steps: list[Step], end: datetime, raw: RawFiles) -> None:
        ledger = self._instance.ledger
        for feed, listing in raw.listings.items():
            record_listing(self._instance, feed, listing)
        with ledger.transaction():
            for step in reprocess.with_raw(self._instance, steps, raw):
                if step.action is Action.SKIP:
                    requests.settle(ledger, request.id, step.slot, step.result, step.reason)
                else:
                    requests.queue(ledger, request.id, step.slot, step.action is Action.FROM_RAW)
            requests.set_planned(ledger, request.id, end)

    def _reread_tables(self, request: Request, listings: dict[Feed, Listing]) -> None:
        """Read from the top those that were read with other settings or, if asked, all."""
        ledger = self._instance.ledger
        configured = self._instance.config.series()
        for feed, listing in listings.items():
            if feed.series not in configured:
                continue
            record_listing(self._instance, feed, listing)
            recipe = scene_recipe(PIPELINES[feed.series.pipeline], configured[feed.series])
            with ledger.transaction():
                for _, entry in listing:
                    known = inputs.get(ledger, feed.series, entry.url)
                    if known and (request.command.from_raw or known.recipe not in (None, recipe)):
                        inputs.save(ledger, feed.series, known.unread())


def _list_tables(request: Request, feeds: list[Feed], hours: list[datetime]) -> dict[Feed, Listing]:
    listings = {}
    for feed in feeds:
        try:
            listings[feed] = feed.list(hours)
        except OpsdError as error:
            if request.command.from_raw:
                raise
            log.warning("source_failed", **feed.series._asdict(), cause=str(error))
    return listings
