"""Keeping the state folder bounded. Scenes and products are deleted only if the configuration says so."""

import json
import shutil
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from opsd.daemon.instance import Instance, Series
from opsd.ledger import outbox, slots
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.ledger.slots import AT_ONCE, WHERE_RANGE, WHERE_SLOT, SlotId, State
from opsd.storage import keys
from opsd.storage.atomic import remove_abandoned
from opsd.times import HOUR, floor_month

RUNS_PER_SWEEP = 200
EXPIRIES_PER_SWEEP = 200


class Retention:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._swept: datetime | None = None
        self._runs = 0
        # Only workers of an earlier holder of the lock can have left these.
        shutil.rmtree(instance.config.state_dir / "scratch", ignore_errors=True)
        (instance.config.state_dir / "scratch").mkdir(exist_ok=True)

    def note_run(self) -> None:
        self._runs += 1
        if self._runs % RUNS_PER_SWEEP == 0:
            self._sweep_blobs()

    def sweep_if_due(self) -> None:
        instance, now = self._instance, self._instance.clock.now()
        if self._swept and abs(now - self._swept) < HOUR / 4:
            return
        self._swept = now
        self._sweep_blobs()
        self._sweep_downloads()
        state = instance.config.state_dir
        for folder in (
            state / "spool",
            state / "pictures",
            Path(instance.config.store_location.url, ".opsd", "staging"),
        ):
            remove_abandoned(folder)
        for leftover in state.glob("scratch/*"):
            with suppress(FileNotFoundError):
                if time.time() - leftover.stat().st_mtime > max(
                    3600, 2 * instance.config.run_timeout_seconds
                ):
                    shutil.rmtree(leftover, ignore_errors=True)
        with instance.ledger.transaction():
            self._trim_history(now - timedelta(days=instance.config.retention.run_history_days))
            for series in instance.config.series():
                self._expire(series, now)

    def _sweep_blobs(self) -> None:
        """Keep what the store still lacks, and the scenes that live work will read."""
        instance = self._instance
        since = instance.clock.now() - timedelta(days=instance.config.retention.cache_days)
        owed = instance.ledger.rows("SELECT payload FROM outbox WHERE kind IN ('scene', 'product')")
        keep = {json.loads(row["payload"])["sha256"] for row in owed}
        for series in instance.config.series():
            start = floor_month(floor_month(since) - HOUR) if series[1] else since
            keep |= {scene.sha256 for scene in slots.scenes(instance.ledger, series, start).values()}
        for blob in instance.blobs.glob("*"):
            if blob.name not in keep:
                blob.unlink()

    def _sweep_downloads(self) -> None:
        config, files = self._instance.config, []
        for path in self._instance.downloads.rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    files.append((path.stat().st_mtime, path.stat().st_size, path))
        # A download that went while its hour was open would be fetched again after a restart.
        oldest = time.time() - max(config.retention.cache_days * 24, config.catch_up_hours + 1) * 3600
        room = config.retention.download_gigabytes * 1e9
        for modified, size, path in sorted(files, reverse=True):
            room -= size
            if modified < oldest or room < 0:
                path.unlink(missing_ok=True)

    def _trim_history(self, cutoff: datetime) -> None:
        ledger = self._instance.ledger
        ledger.run("DELETE FROM runs WHERE finished < ?", cutoff)
        ledger.run("DELETE FROM requests WHERE created < ? AND state != 'running'", cutoff)
        ledger.run("DELETE FROM commands WHERE created < ?", cutoff)
        # Inputs of open hours, and those that a request has just listed, are still needed.
        oldest_open = self._instance.open_hours()[-1]
        if not ledger.value("SELECT 1 FROM requests WHERE state = 'running'"):
            for pipeline in {pipeline for pipeline, station in self._instance.config.series() if not station}:
                ledger.run(
                    f"DELETE FROM inputs WHERE {WHERE_RANGE}", pipeline, "", AT_ONCE, min(cutoff, oldest_open)
                )

    def _expire(self, series: Series, now: datetime) -> None:
        ledger, retention = self._instance.ledger, self._instance.config.retention
        newest = slots.newest_product(ledger, series)
        # A station's scenes are the only copy of its observations, and its products are small.
        if series[1] or newest is None:
            return
        # Counting from the newest product, a clock that jumps ahead deletes nothing.
        anchor, oldest_open = min(now, newest.id.slot), self._instance.open_hours()[-1]
        rules = (
            (retention.scene_days, "scenes", "1", keys.scene_key),
            (
                retention.product_days,
                "slots",
                "product IS NOT NULL AND state != 'publishing'",
                keys.product_key,
            ),
        )
        for days, table, condition, key_of in rules:
            if days is None:
                continue
            cutoff = min(anchor - timedelta(days=days), oldest_open)
            sql = f"SELECT slot FROM {table} WHERE {WHERE_RANGE} AND {condition} LIMIT ?"
            for row in ledger.rows(sql, *series, AT_ONCE, cutoff, EXPIRIES_PER_SWEEP):
                slot = SlotId(*series, row["slot"])
                if table == "scenes":
                    ledger.run(f"DELETE FROM scenes WHERE {WHERE_SLOT}", *slot)
                else:
                    slots.update(
                        ledger,
                        slot,
                        state=State.EXPIRED,
                        product=None,
                        due=None,
                        reason=f"deleted after {days:g} days",
                    )
                outbox.add(ledger, OutboxEntry(Kind.EXPIRY, slot, key_of(*slot), {}, priority=2))
