"""Keeping each running request supplied with planned slots, and closing it when they are done."""

import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial

import structlog

from opsd.daemon.instance import Instance, Post
from opsd.daemon.loop.planner import Action
from opsd.daemon.loop.polling import Feed, feeds_of, record_listing
from opsd.errors import OpsdError
from opsd.ledger import inputs, requests
from opsd.ledger.requests import Request
from opsd.operations import reprocess
from opsd.operations.reprocess import Listings, Step
from opsd.pipelines import Pipeline
from opsd.processing.fingerprints import scene_recipe

log = structlog.get_logger()
LOW_WATER = 64


class Expander:
    def __init__(self, instance: Instance, post: Post) -> None:
        self._instance, self._post = instance, post
        self._feeds: dict[int, list[Feed]] = {}
        self._planning: set[int] = set()

    @property
    def busy(self) -> bool:
        return bool(self._planning)

    def advance(self, running: list[Request]) -> None:
        self._feeds = {
            request.id: self._feeds[request.id] for request in running if request.id in self._feeds
        }
        for request in running:
            if request.id in self._planning:
                continue
            try:
                self._advance(request)
            except OpsdError as error:
                # Its pipeline has left the configuration, or its model the registry.
                self.finish(request, "failed", str(error))

    def finish(self, request: Request, state: str, note: str = "") -> None:
        with self._instance.ledger.transaction():
            requests.finish(self._instance.ledger, request.id, state, note)
        log.info("request_finished", request=request.id, state=state, note=note, **request.results)

    def _advance(self, request: Request) -> None:
        instance, command = self._instance, request.command
        all_series = reprocess.series_of(instance, command.pipeline, command.station)
        queued = len(requests.queued(instance.ledger, request.id, LOW_WATER))
        if request.id not in self._feeds:
            self._feeds[request.id] = [feed for series in all_series for feed in feeds_of(instance, series)]
            if command.pipeline == "stations":
                self._in_background(request, self._list_stations)
                return
        if request.planned_to >= command.end:
            if not queued and not instance.ledger.value(
                "SELECT 1 FROM outbox WHERE request = ? LIMIT 1", request.id
            ):
                self.finish(request, "done")
        elif queued < LOW_WATER and not self._awaits_ingest(request):
            steps, end = reprocess.plan_stretch(instance, command, request.planned_to)
            self._in_background(
                request,
                lambda request, feeds: partial(
                    self._queue, request, steps, end, *reprocess.list_raw(feeds, steps)
                ),
            )

    def _awaits_ingest(self, request: Request) -> bool:
        if request.command.pipeline != "stations":
            return False
        waiting = inputs.to_ingest(self._instance.ledger, self._instance.clock.now())
        return any(
            series[1] in waiting
            for series in reprocess.series_of(self._instance, "stations", request.command.station)
        )

    def _in_background(
        self, request: Request, listing: Callable[[Request, list[Feed]], Callable[[], None]]
    ) -> None:
        feeds = self._feeds[request.id]

        def work() -> None:
            try:
                then = listing(request, feeds)
            except Exception as error:
                then = partial(self.finish, request, "failed", str(error))
            self._post(partial(self._planned, request, then))

        self._planning.add(request.id)
        threading.Thread(target=work, daemon=True).start()

    def _planned(self, request: Request, then: Callable[[], None]) -> None:
        self._planning.discard(request.id)
        current = requests.get(self._instance.ledger, request.id)
        if current and current.state == "running":
            then()

    def _queue(
        self, request: Request, steps: list[Step], end: datetime, listings: Listings, failure: str | None
    ) -> None:
        instance = self._instance
        for feed, listing in listings.items():
            record_listing(instance, feed, listing)
        with instance.ledger.transaction():
            for step in reprocess.with_raw(instance, steps, listings, failure):
                station, slot = step.slot[1:]
                if step.action is Action.SKIP:
                    requests.settle(instance.ledger, request.id, station, slot, step.result, step.reason)
                else:
                    requests.queue(instance.ledger, request.id, station, slot, step.action is Action.FROM_RAW)
            instance.ledger.run("UPDATE requests SET planned_to = ? WHERE id = ?", end, request.id)

    def _list_stations(self, request: Request, feeds: list[Feed]) -> Callable[[], None]:
        """A station's months are made from all its rows, so its files are brought up to date first."""
        listings = {}
        for feed in feeds:
            try:
                listings[feed] = feed.list(self._instance.open_hours())
            except OpsdError as error:
                if request.command.from_raw:
                    raise
                log.warning("source_failed", pipeline="stations", station=feed.series[1], cause=str(error))
        return partial(self._reread_stations, request, listings)

    def _reread_stations(self, request: Request, listings: Listings) -> None:
        instance, spec = self._instance, Pipeline("stations").spec
        for feed, listing in listings.items():
            record_listing(instance, feed, listing)
            recipe = scene_recipe(spec, instance.config.settings(*feed.series))
            with instance.ledger.transaction():
                for _, entry in listing:
                    known = inputs.get(instance.ledger, feed.series, entry.url)
                    if known and (request.command.from_raw or known.recipe not in (None, recipe)):
                        inputs.update(
                            instance.ledger,
                            feed.series,
                            entry.url,
                            state=inputs.InputState.NEW,
                            recipe=None,
                            crashes=0,
                        )
