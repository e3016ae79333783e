"""Keeping each running request supplied with planned slots, and closing it when they are done."""

import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial

import structlog

from opsd.daemon import backfill
from opsd.daemon.backfill import Listings, Step
from opsd.daemon.planner import Action
from opsd.daemon.polling import Feed, feeds_of, record_listing
from opsd.daemon.site import Post, Site
from opsd.errors import OpsdError
from opsd.ledger import inputs, requests
from opsd.ledger.requests import Request
from opsd.pipelines import Pipeline
from opsd.pipelines.recipes import scene_recipe

log = structlog.get_logger()
LOW_WATER = 64


class Expander:
    def __init__(self, site: Site, post: Post) -> None:
        self._site, self._post = site, post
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
        with self._site.ledger.transaction():
            requests.finish(self._site.ledger, request.id, state, note)
        log.info("request_finished", request=request.id, state=state, note=note, **request.results)

    def _advance(self, request: Request) -> None:
        site, command = self._site, request.command
        all_series = backfill.series_of(site, command.pipeline, command.station)
        queued = len(requests.queued(site.ledger, request.id, LOW_WATER))
        if request.id not in self._feeds:
            self._feeds[request.id] = [feed for series in all_series for feed in feeds_of(site, series)]
            if command.pipeline == "stations":
                self._in_background(request, self._list_stations)
                return
        if request.planned_to >= command.end:
            if not queued and not site.ledger.value(
                "SELECT 1 FROM outbox WHERE request = ? LIMIT 1", request.id
            ):
                self.finish(request, "done")
        elif queued < LOW_WATER and not self._awaits_ingest(request):
            steps, end = backfill.plan_stretch(site, command, request.planned_to)
            self._in_background(
                request,
                lambda request, feeds: partial(
                    self._queue, request, steps, end, *backfill.list_raw(feeds, steps)
                ),
            )

    def _awaits_ingest(self, request: Request) -> bool:
        if request.command.pipeline != "stations":
            return False
        waiting = inputs.to_ingest(self._site.ledger, self._site.clock.now())
        return any(
            series[1] in waiting
            for series in backfill.series_of(self._site, "stations", request.command.station)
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
        current = requests.get(self._site.ledger, request.id)
        if current and current.state == "running":
            then()

    def _queue(
        self, request: Request, steps: list[Step], end: datetime, listings: Listings, failure: str | None
    ) -> None:
        site = self._site
        for feed, listing in listings.items():
            record_listing(site, feed, listing)
        with site.ledger.transaction():
            for step in backfill.with_raw(site, steps, listings, failure):
                station, slot = step.slot[1:]
                if step.action is Action.SKIP:
                    requests.settle(site.ledger, request.id, station, slot, step.result, step.reason)
                else:
                    requests.queue(site.ledger, request.id, station, slot, step.action is Action.FROM_RAW)
            site.ledger.run("UPDATE requests SET planned_to = ? WHERE id = ?", end, request.id)

    def _list_stations(self, request: Request, feeds: list[Feed]) -> Callable[[], None]:
        """A station's months are made from all its rows, so its files are brought up to date first."""
        listings = {}
        for feed in feeds:
            try:
                listings[feed] = feed.list(self._site.open_hours())
            except OpsdError as error:
                if request.command.from_raw:
                    raise
                log.warning("source_failed", pipeline="stations", station=feed.series[1], cause=str(error))
        return partial(self._reread_stations, request, listings)

    def _reread_stations(self, request: Request, listings: Listings) -> None:
        site, spec = self._site, Pipeline("stations").spec
        for feed, listing in listings.items():
            record_listing(site, feed, listing)
            recipe = scene_recipe(spec, site.config.settings(*feed.series))
            with site.ledger.transaction():
                for _, entry in listing:
                    known = inputs.get(site.ledger, feed.series, entry.url)
                    if known and (request.command.from_raw or known.recipe not in (None, recipe)):
                        inputs.update(
                            site.ledger, feed.series, entry.url, state=inputs.Fate.NEW, recipe=None, crashes=0
                        )
