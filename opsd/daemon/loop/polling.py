"""Polling. Each source is listed in a thread of its own, so one that hangs holds up no other."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.loop.transitions import Change, Event
from opsd.digests import fingerprint
from opsd.errors import describe
from opsd.ledger import counters, facts, inputs, slots
from opsd.ledger.inputs import Version
from opsd.ledger.slots import State
from opsd.pipelines import PIPELINES
from opsd.providers.site import Providers
from opsd.series import UNDATED, Series, SlotId
from opsd.storage.sources import Entry, Source
from opsd.times import EARLIEST, HOUR

log = structlog.get_logger()
# A series waits this long for all its sources before it plans with those that have answered.
GRACE_SECONDS = 5
DEADLINE_SECONDS = 120
Listing = list[tuple[SlotId, Entry]]


class Feed:
    """One source of one series."""

    def __init__(self, instance: Instance, series: Series, position: int) -> None:
        settings = instance.config.settings(*series)
        intake = PIPELINES[series.pipeline].intake
        self.series = series
        self.position = position
        self.location = settings.feeds[position]
        self.grows = intake.grows
        self._slot_of = partial(intake.slot_of, settings=settings)
        # A subfolder may hold another series' tables, whose names say nothing.
        self._source = Source(
            self.location, instance.downloads, self._slot_of, recursive=not self.grows, growing=self.grows
        )
        self.downloads = Providers(instance.config, instance.clock.now).downloads(series, position)
        self._in_season = settings.in_season

    @property
    def problem(self) -> str | None:
        """What went wrong in the last listing, though it gave the files at hand."""
        return (self.downloads or self._source).problem

    def list(self, hours: Collection[datetime], hurry: bool = False) -> Listing:
        if self.downloads:
            entries = self.downloads.entries(set(filter(self._in_season, hours)), hurry)
            entries = [entry for entry in entries if self._slot_of(entry.name)]
        elif self.grows:
            entries = self._source.entries(hours if self.location.is_web else None, (UNDATED,), hurry)
        elif self.location.is_web:
            entries = self._source.entries(hours, set(hours), hurry)
        else:
            # A scan that starts just before its hour lies in the folder of the hour before.
            entries = self._source.entries({*hours, *(hour - HOUR for hour in hours)}, set(hours))
        return [(self.series.at(self._slot_of(entry.name) or UNDATED), entry) for entry in entries]


def feeds_of(instance: Instance, series: Series) -> list[Feed]:
    count = len(instance.config.settings(*series).feeds)
    return [Feed(instance, series, position) for position in range(count)]


def record_listing(instance: Instance, feed: Feed, listing: Listing) -> None:
    """Note the files that are new or changed, and wake the open slots that they are for."""
    if not listing:
        return
    ledger = instance.ledger
    times = [slot.slot for slot, _ in listing]
    known = inputs.versions(ledger, feed.series, min(times), max(times))
    fresh = [(slot, entry) for slot, entry in listing if _is_fresh(entry, feed, known.get(entry.url))]
    if not fresh:
        return
    now = instance.clock.now()
    with ledger.transaction():
        for slot, entry in fresh:
            inputs.offer(ledger, slot, entry, feed.position, now)
            is_open = slot.slot >= instance.open_since()
            if is_open:
                instance.advance(slot, Change(Event.WOKEN))
            if is_open or feed.grows:
                facts.LAST_INPUT.set(ledger, now, feed.series.name, feed.position)
            if slot.slot >= instance.live_since() and entry.url not in known:
                counters.observe(ledger, "input_delay", (now - slot.slot).total_seconds(), slot.pipeline)


def _is_fresh(entry: Entry, feed: Feed, known: Version | None) -> bool:
    """A file that two sources offer belongs to the earlier one."""
    if known is None or known.source > feed.position:
        return True
    return known.source == feed.position and known.stamp != entry.stamp


@dataclass
class _Round:
    """A series' latest poll: when it began by both clocks, and the feeds that it still waits for."""

    time: datetime
    started: float
    awaited: set[Feed]


class Poller:
    def __init__(self, instance: Instance, inbox: Inbox) -> None:
        self._instance = instance
        self._inbox = inbox
        self._feeds = {series: feeds_of(instance, series) for series in instance.config.series()}
        self._rounds: dict[Series, _Round] = {}
        self._listing_since: dict[Feed, float] = {}
        self._closed = False
        with instance.ledger.transaction():
            facts.SOURCE_ERROR.clear(instance.ledger)
            for series in self._feeds:
                self._reconsider_after_new_settings(series)

    def poll(self) -> None:
        now = self._instance.clock.now()
        hours = self._instance.open_hours()
        with self._instance.ledger.transaction():
            self._follow_clock(now)
            self._expect(hours)
            self._report_overdue()
        for series, feeds in self._feeds.items():
            if series in self._rounds and self.known_until(series) is None:
                continue
            idle = [feed for feed in feeds if feed not in self._listing_since]
            self._rounds[series] = _Round(now, time.monotonic(), set(idle))
            for feed in idle:
                self._listing_since[feed] = time.monotonic()
                self._inbox.in_background(partial(feed.list, hours, hurry=True), partial(self._listed, feed))

    def known_until(self, series: Series) -> datetime | None:
        """The time up to which the series' files are known; None while its sources are still being asked."""
        latest = self._rounds.get(series)
        if latest is None or (latest.awaited and time.monotonic() - latest.started < GRACE_SECONDS):
            return None
        return latest.time

    @property
    def busy(self) -> bool:
        return any(time.monotonic() - since < DEADLINE_SECONDS for since in self._listing_since.values())

    def close(self) -> None:
        self._closed = True

    def _expect(self, hours: list[datetime]) -> None:
        """A slot of granules waits for them, and is missing if they do not come."""
        for series in self._feeds:
            pipeline = PIPELINES[series.pipeline]
            if not pipeline.intake.grows:
                for slot in set(map(pipeline.calendar.floor, hours)):
                    slots.add(self._instance.ledger, series.at(slot))

    def _listed(self, feed: Feed, listing: Listing | Exception) -> None:
        del self._listing_since[feed]
        self._rounds[feed.series].awaited.discard(feed)
        if self._closed:
            return
        if isinstance(listing, Exception):
            self._set_error(feed, describe(listing))
        else:
            record_listing(self._instance, feed, listing)
            self._drop_refused(feed, listing)
            self._set_error(feed, feed.problem)

    def _drop_refused(self, feed: Feed, listing: Listing) -> None:
        """A listing of downloads may be cut short, so it does not show what has gone."""
        if not (feed.downloads or feed.location.is_web):
            listed = {entry.url for _, entry in listing}
            instance = self._instance
            inputs.drop_refused(instance.ledger, feed.series, feed.position, instance.open_since(), listed)

    def _report_overdue(self) -> None:
        for feed, since in self._listing_since.items():
            if time.monotonic() - since > DEADLINE_SECONDS:
                self._set_error(feed, f"no answer for over {DEADLINE_SECONDS} s")

    def _set_error(self, feed: Feed, error: str | None) -> None:
        ledger = self._instance.ledger
        if error != facts.SOURCE_ERROR.get(ledger, feed.series.name, feed.position):
            facts.SOURCE_ERROR.set(ledger, error, feed.series.name, feed.position)
            report = partial(log.error, "source_failed") if error else partial(log.info, "source_recovered")
            report(**feed.series._asdict(), source=feed.location.label, cause=error)

    def _follow_clock(self, now: datetime) -> None:
        """After the clock has jumped back, drop the slots and the waits that its error made."""
        ledger = self._instance.ledger
        jump = (facts.POLLED.get(ledger) or now) - now
        if jump > timedelta(seconds=1):
            log.warning("clock_went_back", seconds=round(jump.total_seconds()))
            slots.follow_clock_back(ledger, now, self._instance.live_since())
            inputs.end_waits(ledger, now)
        facts.POLLED.set(ledger, now)

    def _reconsider_after_new_settings(self, series: Series) -> None:
        """A mended setting gives refused files and unpublished open slots another chance."""
        instance = self._instance
        digest = fingerprint(
            instance.config.settings(*series).model_dump(mode="json"), instance.config.simulated
        )
        if digest == facts.SETTINGS_DIGEST.get(instance.ledger, series.name):
            return
        facts.SETTINGS_DIGEST.set(instance.ledger, digest, series.name)
        since = EARLIEST if PIPELINES[series.pipeline].intake.grows else instance.open_since()
        inputs.retry_refused(instance.ledger, series, since)
        for slot in slots.between(instance.ledger, series, since).values():
            instance.advance(slot.id, Change(Event.WOKEN, rerun=slot.state is State.FAILED))
