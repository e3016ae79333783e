"""The real engine in one thread, on a store in memory and a clock that the test moves.

What would run in other threads and processes becomes a list of tasks, which the test runs in any order.
Datasets are pickled where they would be NetCDF, and nothing is synced: other tests cover both.
"""

import logging
import os
import pickle
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import structlog

from opsd.daemon.instance import SYSTEM_CLOCK, Instance
from opsd.daemon.loop import dispatch, engine, inbox, polling
from opsd.daemon.publish import contents, sender, uploads
from opsd.daemon.worker import run
from opsd.daemon.worker.messages import Outcome, Result
from opsd.errors import StoreError
from opsd.formats import netcdf
from opsd.operations import requests
from opsd.processing import ingest
from opsd.storage import store


class Killed(BaseException):
    """The daemon has died at this point."""


class BrokenRule(BaseException):
    """As an Exception, the daemon would take it for a fault of the store."""


class MemoryStore:
    def __init__(self, on_write):
        self.objects = {}
        self._on_write = on_write
        self.has_failed_a_pointer = False
        self.heal()

    def heal(self):
        self.is_down = False
        # What an empty mount point holds, while the store is not mounted.
        self.mount_point = None
        # Writes to keys that contain this fail, and with `loses_replies` all fail after taking effect.
        self.failing = None
        self.loses_replies = False
        self.writes_until_kill = None

    def get(self, key):
        return self._seen().get(key, (None, None))[0]

    def head(self, key):
        return self._seen().get(key, (None, None))[1]

    def list(self, prefix):
        return iter(sorted(key for key in self._seen() if key.startswith(prefix)))

    def put(self, key, data, metadata=None):
        self._write(key, (data, dict(metadata or {})))

    def delete(self, key):
        self._write(key, None)

    def _seen(self):
        if self.is_down:
            raise StoreError("the store is down")
        return self.objects if self.mount_point is None else self.mount_point

    def _write(self, key, content):
        objects = self._seen()
        if self.failing and self.failing in key:
            self.has_failed_a_pointer |= key.endswith("latest.json")
            raise StoreError("denied")
        before = objects.pop(key, None)
        if content:
            objects[key] = content
        if objects is self.objects:
            try:
                self._on_write(key, before, content)
            except AssertionError as error:
                raise BrokenRule(str(error).splitlines()[0]) from None
        if self.writes_until_kill is not None:
            self.writes_until_kill -= 1
            if self.writes_until_kill <= 0:
                self.writes_until_kill = None
                raise Killed
        if self.loses_replies and key != "owner.json":
            raise StoreError("no reply")


class Machine:
    def __init__(self, monkeypatch, config, now, on_write):
        self.config, self.now, self.seconds = config, now, 0.0
        self.store = MemoryStore(on_write)
        self.tasks = []
        self.engine = None
        self.kills_next_worker = False
        self._patch(monkeypatch)

    @property
    def ledger(self):
        return self.engine.instance.ledger

    def start(self):
        self.config.state_dir.mkdir(exist_ok=True)
        instance = Instance.open(self.config, writing=True)
        instance.ledger.run("PRAGMA synchronous = OFF")
        self.engine = engine.Engine(instance)
        self.engine.poll()

    def stop(self):
        """As a kill does."""
        self.tasks.clear()
        self.ledger.close()

    def wait(self, span):
        self.now += span
        self.seconds += span.total_seconds()

    def run_task(self, index=0):
        self.tasks.pop(index)()

    def settle(self):
        """Work until nothing is left that can be done now."""
        for _ in range(5000):
            self.engine.turn()
            if self.tasks:
                self.run_task()
            elif self.engine.idle:
                return
            else:
                self.seconds += 1
        raise AssertionError("the engine never comes to rest")

    def _in_background(self, box, work, then):
        def task():
            try:
                box.post(partial(then, work()))
            except Exception as error:
                box.post(partial(then, error))

        self.tasks.append(task)

    def _run_job(self, job):
        if self.kills_next_worker:
            self.kills_next_worker = False
            return Outcome(Result.CRASHED, "the worker died", worker_lost=True)
        outcome = run.run_job(job)
        assert not outcome.traceback, outcome.traceback
        return outcome

    def _patch(self, monkeypatch):
        machine = self

        class Pool:
            def __init__(self, runners, box, finished):
                self._box, self._finished, self.has_room = box, finished, len(runners)

            def submit(self, job, timeout_seconds):
                self.has_room -= 1
                machine.tasks.append(lambda: self._box.post(partial(self._done, job, machine._run_job(job))))

            def _done(self, job, outcome):
                self.has_room += 1
                self._finished(job, outcome)

        def to_bytes(dataset):
            return pickle.dumps(dataset.assign_attrs(opsd_format_version=netcdf.FORMAT_VERSION))

        monkeypatch.setattr(engine, "Pool", Pool)
        monkeypatch.setattr(engine, "IDLE_SECONDS", 0)
        monkeypatch.setattr(inbox.Inbox, "in_background", lambda *call: self._in_background(*call))
        for module in (uploads, contents):
            monkeypatch.setattr(
                module, "ThreadPoolExecutor", lambda count: nullcontext(SimpleNamespace(map=map))
            )
        for module in (uploads, requests):
            monkeypatch.setattr(module, "StoreWithDeadlines", lambda wrapped: wrapped)
        for module in (uploads, sender, dispatch, engine, polling):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.seconds))
        monkeypatch.setattr(SYSTEM_CLOCK, "now", lambda: self.now)
        monkeypatch.setattr(store, "FolderStore", lambda root: self.store)
        monkeypatch.setattr(run, "to_bytes", to_bytes)
        monkeypatch.setattr(run, "netcdf_of", lambda product, *settings: to_bytes(product))
        for module in (netcdf, ingest):
            monkeypatch.setattr(module, "from_bytes", pickle.loads)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
