"""The real daemon and its workers, on a clock that the test moves."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import psutil

from opsd.formats.netcdf import from_bytes, values_digest
from opsd.ledger import outbox, slots
from opsd.ledger.database import Ledger
from opsd.series import SlotId
from tests.daemon.rig import TROPOPAUSE, Rig
from tests.servers import wait_until

IS_LONG = "OPSD_TEST_LONG" in os.environ


class ClockedRig(Rig):
    @property
    def now(self):
        return self._now

    @now.setter
    def now(self, moment):
        self._now = moment
        (self.folder / "next").write_text(moment.isoformat())
        (self.folder / "next").replace(self.folder / "clock")

    def configure(self, tables=TROPOPAUSE, **settings):
        (self.folder / "idle").touch()
        return super().configure(tables, **{"poll_seconds": 0.1} | settings)

    def daemon(self, **variables):
        return super().daemon(PYTHONPATH=str(Path(__file__).parents[2]), **variables)

    def catch_up(self, daemon):
        """Wait until all that has been delivered is run. The clock passes every pause before a retry."""
        # The first poll may share a listing that began before the last delivery.
        for _ in range(2):
            self.now += timedelta(seconds=61)
            wait_until(lambda: daemon.poll() is not None or self.is_idle())
            assert daemon.poll() is None, (self.folder / "daemon.log").read_text()[-3000:]

    def drain(self, daemon):
        self.catch_up(daemon)
        while self.unsent():
            wait_until(lambda: not self.unsent())
            self.catch_up(daemon)

    def unsent(self):
        with Ledger.for_reading(self.folder / "state") as ledger:
            return outbox.length(ledger)

    def slot(self, hour, pipeline="tropopause"):
        with Ledger.for_reading(self.folder / "state") as ledger:
            return slots.get(ledger, SlotId(pipeline, "", hour))

    def values(self):
        """A digest of each product's values, by its key. It fails on one that is not whole."""
        store = self.store
        keys = (key for name in ("tropopause/", "profiles/", "stations/") for key in store.list(name))
        return {key: values_digest(from_bytes(store.get(key))) for key in keys if key.endswith(".nc")}

    def is_idle(self):
        return (self.folder / "idle").stat().st_mtime == self.now.timestamp()

    def _command(self, arguments):
        if list(arguments) == ["run"]:
            return [sys.executable, "-m", "tests.faults.clocked", str(self.path)]
        return super()._command(arguments)


def workers_of(daemon, learner=True):
    """The learner differs from a worker by its low priority only."""
    workers = []
    for child in psutil.Process(daemon.pid).children():
        try:
            if "spawn_main" in " ".join(child.cmdline()) and (learner or child.nice() < 19):
                workers.append(child)
        except psutil.NoSuchProcess:
            continue
    return workers
