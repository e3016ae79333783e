"""Reprocessing on a Dask scheduler."""

import os
import subprocess
import sys
from contextlib import contextmanager

import xarray as xr
from distributed import LocalCluster

from opsd.config import load_config
from opsd.daemon.worker.cluster import _runners
from opsd.daemon.worker.messages import Job, Result, Task
from opsd.ledger.inputs import Input
from opsd.series import SlotId
from opsd.storage.sources import local_entry
from opsd.times import HOUR
from tests.daemon.rig import NOON
from tests.servers import free_port, wait_until

HOURS = [NOON - age * HOUR for age in range(12)]


@contextmanager
def worker(address, folder):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
    options = ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--nthreads", "1"]
    process = subprocess.Popen([*command, *options, "--local-directory", folder], stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_products(rig):
    for hour in HOURS:
        rig.deliver(hour)
    rig.configure(catch_up_hours=12).run()
    local = [rig.product(hour) for hour in HOURS]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, **loopback) as cluster,
        worker(cluster.scheduler_address, rig.folder) as doomed,
        worker(cluster.scheduler_address, rig.folder),
    ):
        workers = cluster.scheduler.workers
        wait_until(lambda: len(workers) == 2)
        span = ["--from", HOURS[-1], "--to", NOON + HOUR, "--only", "all", "--wait"]
        words = rig.words(["reprocess", "tropopause", *span, "--dask", cluster.scheduler_address])
        with subprocess.Popen([sys.executable, "-m", "opsd", *words]) as command:
            wait_until(lambda: all(state.processing for state in workers.values()))
            doomed.kill()
        assert command.returncode == 0
    for hour, expected in zip(HOURS, local, strict=True):
        xr.testing.assert_identical(rig.product(hour), expected.assign_attrs(revision=2))


def test_a_job_that_hangs_costs_the_cluster_no_worker(rig):
    (hanging,) = rig.deliver(NOON - 2 * HOUR)
    hanging.unlink()
    os.mkfifo(hanging)
    rig.deliver(NOON - HOUR)
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        runner = _runners(cluster.scheduler_address)[0]

        def job(path):
            slot = SlotId("tropopause", "", NOON - (2 if path == hanging else 1) * HOUR)
            item = Input(local_entry(str(path))._replace(size=1), 0, NOON)
            config = load_config(rig.path)
            settings = config.settings("tropopause")
            return Job(
                Task.MAKE, slot, settings, config.store_location, NOON, None, True, (item,), publish=False
            )

        assert "was killed" in runner.run(job(hanging), 1).note
        assert runner.run(job(max(rig.inbox.iterdir())), 600).result is Result.ARCHIVED
        runner.close()


def test_a_scheduler_that_does_not_answer_fails_the_request(rig, monkeypatch):
    monkeypatch.setattr("opsd.daemon.worker.cluster.CONNECT_SECONDS", 0.2)
    rig.deliver()
    rig.now += HOUR
    request = rig.reprocess("--wait", "--dask", f"tcp://127.0.0.1:{free_port()}", start=NOON, status=1)
    assert (request["state"], request["note"][:25]) == ("failed", "no Dask scheduler answers")
