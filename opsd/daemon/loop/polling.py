"""Polling. Each source is listed in a thread of its own, so one that hangs holds up no other."""

import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import structlog

from opsd.contract.spec import HourlySpec
from opsd.daemon.instance import Instance, Post, Series, name_of
from opsd.errors import OpsdError
from opsd.ledger import counters, inputs, slots
from opsd.ledger.slots import AT_ONCE, SlotId, State
from opsd.pipelines import Pipeline
from opsd.processing.fingerprints import fingerprint
from opsd.storage.sources import Entry, Source
from opsd.times import HOUR

log = structlog.get_logger()
# A series waits this long for all its sources before it plans with those that have answered.
GRACE_SECONDS = 5
DEADLINE_SECONDS = 120


class Feed:
    """One source of one series."""

    def __init__(self, instance: Instance, series: Series, position: int) -> None:
        self.series, self.position = series, position
        self._settings = instance.config.settings(*series)
        self._spec: Any = Pipeline(series[0]).spec
        self.is_hourly = isinstance(self._spec, HourlySpec)
        self.location = self._settings.sources[position]
        # A subfolder may hold another station's files, whose names say nothing.
        self._source = Source(
            self.location, instance.downloads, self._slot_of, self.is_hourly, not self.is_hourly
        )

    def list(self, hours: Collection[datetime], hurry: bool = False) -> list[tuple[SlotId, Entry]]:
        if not self.is_hourly:
            entries = self._source.entries(hours if self.location.is_web else None, (AT_ONCE,), hurry)
        elif self.location.is_web:
            entries = self._source.entries(hours, set(hours), hurry)
        else:
            # A scan that starts just before its hour lies in the folder of the hour before.
            entries = self._source.entries({*hours, *(hour - HOUR for hour in hours)}, set(hours))
        return [(SlotId(*self.series, self._slot_of(entry.name) or AT_ONCE), entry) for entry in entries]

    def _slot_of(self, name: str) -> datetime | None:
        if not self.is_hourly:
            return AT_ONCE
        granule = self._spec.identify(name, self._settings)
        return granule.slot if granule else None


def feeds_of(instance: Instance, series: Series) -> list[Feed]:
    return [
        Feed(instance, series, position) for position in range(len(instance.config.settings(*series).sources))
    ]


def record_listing(instance: Instance, feed: Feed, listing: Iterable[tuple[SlotId, Entry]]) -> None:
    """Note the files that are new or changed, and wake the open hours that they are for."""
    listing = list(listing)
    if not listing:
        return
    times = [slot.slot for slot, _ in listing]
    known = inputs.stamps(instance.ledger, feed.series, min(times), max(times))
    # A file that two sources offer belongs to the earlier one.
    fresh = [
        (slot, entry)
        for slot, entry in listing
        if entry.url not in known
        or (known[entry.url][0] != entry.stamp and known[entry.url][1] >= feed.position)
        or known[entry.url][1] > feed.position
    ]
    if not fresh:
        return
    now, oldest_open = instance.clock.now(), instance.open_hours()[-1]
    with instance.ledger.transaction():
        for slot, entry in fresh:
            inputs.offer(instance.ledger, slot, entry, feed.position, now)
            if slot.slot >= oldest_open:
                slots.update(instance.ledger, slot, due=AT_ONCE, attempts=0)
            if slot.slot >= instance.live_since() and entry.url not in known:
                counters.observe(
                    instance.ledger, "input_delay", (now - slot.slot).total_seconds(), slot.pipeline
                )
        if not feed.is_hourly or max(slot.slot for slot, _ in fresh) >= oldest_open:
            instance.ledger.set_fact(f"input/{name_of(feed.series)}/{feed.position}", now.timestamp())


@dataclass
class _Round:
    """A series' latest poll: when it began, and the feeds that it still waits for."""

    as_of: datetime
    started: float = 0
    awaited: set[Feed] = field(default_factory=set)


class Poller:
    def __init__(self, instance: Instance, post: Post) -> None:
        self._instance, self._post = instance, post
        self._feeds = {series: feeds_of(instance, series) for series in instance.config.series()}
        self._rounds: dict[Series, _Round] = {}
        self._listing_since: dict[Feed, float] = {}
        self._closed = False
        with instance.ledger.transaction():
            self._reconsider_after_new_settings()

    def poll(self) -> None:
        instance, started = self._instance, time.monotonic()
        now, hours = instance.clock.now(), instance.open_hours()
        with instance.ledger.transaction():
            self._follow_clock(now)
            for series in (series for series in self._feeds if not series[1]):
                for hour in hours:
                    slots.add(instance.ledger, SlotId(*series, hour))
            self._report_overdue()
        for series, feeds in self._feeds.items():
            if series in self._rounds and self.as_of(series) is None:
                continue
            idle = [feed for feed in feeds if feed not in self._listing_since]
            self._rounds[series] = _Round(now, started, set(idle))
            for feed in idle:
                self._listing_since[feed] = started
                threading.Thread(target=self._list, args=(feed, hours), daemon=True).start()

    def as_of(self, series: Series) -> datetime | None:
        """The time up to which the series' files are known; None while its sources are still being asked."""
        latest = self._rounds.get(series)
        if latest is None or (latest.awaited and time.monotonic() - latest.started < GRACE_SECONDS):
            return None
        return latest.as_of

    @property
    def busy(self) -> bool:
        return any(time.monotonic() - since < DEADLINE_SECONDS for since in self._listing_since.values())

    def close(self) -> None:
        self._closed = True

    def _list(self, feed: Feed, hours: list[datetime]) -> None:
        try:
            self._post(partial(self._listed, feed, feed.list(hours, hurry=True), None))
        except Exception as error:
            cause = str(error) if isinstance(error, OpsdError) else f"{type(error).__name__}: {error}"
            self._post(partial(self._listed, feed, [], cause))

    def _listed(self, feed: Feed, listing: list[tuple[SlotId, Entry]], error: str | None) -> None:
        del self._listing_since[feed]
        self._rounds[feed.series].awaited.discard(feed)
        if not self._closed:
            record_listing(self._instance, feed, listing)
            self._set_health(feed, error)

    def _report_overdue(self) -> None:
        for feed, since in self._listing_since.items():
            if time.monotonic() - since > DEADLINE_SECONDS:
                self._set_health(feed, f"no answer for over {DEADLINE_SECONDS} s")

    def _set_health(self, feed: Feed, error: str | None) -> None:
        name = f"source_error/{name_of(feed.series)}/{feed.position}"
        if error != self._instance.ledger.fact(name):
            self._instance.ledger.set_fact(name, error)
            report = partial(log.error, "source_failed") if error else partial(log.info, "source_recovered")
            report(pipeline=feed.series[0], station=feed.series[1], source=feed.location.label, cause=error)

    def _follow_clock(self, now: datetime) -> None:
        """After the clock has jumped back, drop the hours and the waits that its error made."""
        ledger = self._instance.ledger
        if now.timestamp() < (ledger.fact("polled") or 0) - 1:
            log.warning("clock_went_back", seconds=round(ledger.fact("polled") - now.timestamp()))
            ledger.run(
                "DELETE FROM slots WHERE station = '' AND slot > ? "
                "AND state IN ('waiting', 'missing', 'out_of_season')",
                now,
            )
            ledger.run("UPDATE slots SET due = ? WHERE due IS NOT NULL", AT_ONCE)
            ledger.run("UPDATE inputs SET retry = NULL, seen = min(seen, ?) WHERE state = 'new'", now)
            for pipeline, _ in self._feeds:
                sql = "UPDATE slots SET due = ? WHERE pipeline = ? AND state = 'missing' AND slot >= ?"
                ledger.run(sql, AT_ONCE, pipeline, self._instance.live_since())
        ledger.set_fact("polled", now.timestamp())

    def _reconsider_after_new_settings(self) -> None:
        """A mended setting gives refused files and unpublished open hours another chance."""
        instance, ledger, oldest_open = self._instance, self._instance.ledger, self._instance.open_hours()[-1]
        ledger.run("DELETE FROM facts WHERE name LIKE 'source_error/%'")
        for series, settings in instance.config.series().items():
            digest = fingerprint(settings.model_dump(mode="json"), instance.config.simulated)
            if digest != ledger.fact(f"settings/{name_of(series)}"):
                ledger.set_fact(f"settings/{name_of(series)}", digest)
                since = AT_ONCE if series[1] else oldest_open
                where = "pipeline = ? AND station = ? AND slot >= ?"
                ledger.run(
                    f"UPDATE inputs SET state = 'new', crashes = 0 WHERE {where} AND state = 'refused'",
                    *series,
                    since,
                )
                ledger.run(
                    f"UPDATE slots SET due = ? WHERE {where} AND station = ''", AT_ONCE, *series, since
                )
                ledger.run(
                    f"UPDATE slots SET due = ?, rerun = 1, attempts = 0 WHERE {where} AND state = ?",
                    AT_ONCE,
                    *series,
                    since,
                    State.FAILED,
                )
