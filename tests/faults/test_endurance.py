"""What the daemon holds on to, over simulated days."""

import signal

import psutil

from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, TW3
from tests.faults.rig import IS_LONG, workers_of
from tests.faults.test_kills import append_rows
from tests.pipelines.profiles.stand_in import activate_stand_in
from tests.servers import fetch, wait_until

DAYS, BATCH_HOURS = (30, 6) if IS_LONG else (3, 24)


def own_memory_mb(process):
    """Without the libraries' pages, which the kernel drops and reads again as it likes."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 2**20


def holdings(rig, daemon):
    # Sweeps follow the real clock, on which these days take seconds. A reload brings one forward.
    (junk := rig.folder / "state/blobs/junk").touch()
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: not junk.exists())
    rig.catch_up(daemon)
    # The learner's pass ends by itself, and leaves the one worker.
    (worker,) = wait_until(lambda: len(found := workers_of(daemon)) == 1 and found)
    parent = psutil.Process(daemon.pid)
    scratch = [path for name in ("blobs", "scratch") for path in rig.folder.glob(f"state/{name}/*")]
    return {
        "parent_mb": own_memory_mb(parent),
        "worker_mb": own_memory_mb(worker),
        "open_files": parent.num_fds() + worker.num_fds(),
        "threads": parent.num_threads() + worker.num_threads(),
        "scratch_mb": sum(path.stat().st_size for path in scratch) / 2**20,
    }


def test_memory_open_files_and_scratch_space_are_flat_after_the_first_day(rig, bucket):
    rig.configure(TROPOPAUSE + PROFILES + TW3, store=bucket, catch_up_hours=24, poll_seconds=0.3)
    activate_stand_in(rig).deliver(pipeline="profiles")
    days = []
    with rig.daemon() as daemon:
        for step in range(24 * DAYS + 1):
            hour = NOON + step * HOUR
            if IS_LONG or step % 4 == 0:
                rig.deliver(hour)
            if step % 24 == 0:
                rig.deliver(hour, "profiles")
            if step % BATCH_HOURS == 0:
                append_rows(rig, step // 4)
                rig.now = hour + HOUR * 0.75
                rig.drain(daemon)
                assert [fetch(f"{daemon.url}/{path}")[0] for path in ("", "metrics")] == [200, 200]
            if step and step % 24 == 0:
                days.append(holdings(rig, daemon))
    print(*(f"day {number}: {held}" for number, held in enumerate(days, 1)), sep="\n")
    slack = {"parent_mb": 10, "worker_mb": 50, "open_files": 12, "threads": 6, "scratch_mb": 0.3}
    grown = {name: max(day[name] for day in days) - days[0][name] for name in slack}
    # The cache holds a day of scenes and the twelve hours that judge them, so it is full only on day 2.
    grown["scratch_mb"] -= days[1]["scratch_mb"] - days[0]["scratch_mb"]
    print(f"largest growth: {grown}")
    assert not {name: amount for name, amount in grown.items() if amount > slack[name]}
    assert len(rig.revisions()) == (24 if IS_LONG else 6) * DAYS + 1
