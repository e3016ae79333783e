"""Files that crash or hang their worker, a full disk, and a clock that jumps."""

import resource
import signal

from opsd.times import HOUR
from tests.daemon.rig import NOON, sample
from tests.faults.rig import workers_of
from tests.servers import fetch, wait_until


def test_a_file_that_crashes_its_worker_is_refused_and_a_hung_worker_is_replaced(rig, bucket):
    rig.configure(store=bucket)
    (poison,) = rig.deliver(rename=lambda name: f"crashing_{name}")
    rig.deliver(NOON - HOUR)
    with rig.daemon() as daemon:
        rig.drain(daemon)
        (refusal,) = rig.logged("input_refused")
        assert (refusal["file"], refusal["reason"]) == (str(poison), "crashed")
        assert rig.revisions() == {"20250115T1100Z": 1}
        assert 'alertname="OpsdWorkersDying"' in fetch(f"{daemon.url}/metrics")[1]

        # The short limit holds for the hanging file alone, so no sound run has to beat it.
        reload(rig, daemon, store=bucket, run_timeout_seconds=2)
        (hanging,) = rig.deliver(NOON - 2 * HOUR, rename=lambda name: f"hanging_{name}")
        wait_until(lambda: any("no answer" in run.get("note", "") for run in rig.logged("run_finished")))
        reload(rig, daemon, store=bucket)
        hanging.touch()
        rig.deliver()
        rig.drain(daemon)
        assert sample(fetch(f"{daemon.url}/metrics")[1], "opsd_worker_restarts_total") >= 4
        assert [rig.slot(hour).state for hour in (NOON - 2 * HOUR, NOON)] == ["published"] * 2
        assert len(workers_of(daemon)) == 1


def reload(rig, daemon, **settings):
    before = len(rig.logged("configuration_reloaded"))
    rig.configure(**settings)
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: len(rig.logged("configuration_reloaded")) > before)


def limit_file_size(pids, size):
    """A write past this size fails, as it does on a full disk."""
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_and_a_jumping_clock_only_delay(rig):
    rig.deliver(NOON - 2 * HOUR)
    with rig.daemon() as daemon:
        rig.drain(daemon)
        workers = [worker.pid for worker in workers_of(daemon)]
        limit_file_size(workers, 4096)
        rig.deliver(NOON - HOUR)
        rig.catch_up(daemon)
        assert {run["result"] for run in rig.logged("run_finished")} == {"published", "postponed"}

        limit_file_size([daemon.pid], 0)
        limit_file_size(workers, resource.RLIM_INFINITY)
        rig.deliver()
        rig.now += HOUR / 60
        wait_until(lambda: fetch(f"{daemon.url}/readyz")[0] == 503)
        assert fetch(f"{daemon.url}/healthz")[0] == 200
        limit_file_size([daemon.pid], resource.RLIM_INFINITY)
        rig.drain(daemon)
        assert (list(rig.revisions().values()), fetch(f"{daemon.url}/readyz")[0]) == ([1, 1, 1], 200)

        true_time = rig.now
        for jump in (9000, -9000):
            rig.now = true_time + jump * HOUR
            rig.drain(daemon)
        rig.now = true_time + HOUR
        rig.deliver(NOON + HOUR)
        rig.drain(daemon)
    assert (list(rig.revisions().values()), rig.latest()["slot"]) == ([1, 1, 1, 1], "2025-01-15T13:00:00Z")
