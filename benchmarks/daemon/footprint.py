"""What the real daemon needs for each pipeline: CPU, memory and disk.

The satellite input is simulated full disks, on the default grids. The station's is US-Tw3's real file.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import psutil

from benchmarks.harness import Result, peak_memory_mb
from benchmarks.steps.full_granules import SLOT, agri_disk
from benchmarks.steps.profiles_hour import write_hour
from opsd.config import load_config
from opsd.ledger.requests import Reprocess
from opsd.operations import client
from opsd.times import HOUR
from tests.daemon.rig import PROFILES, Rig
from tests.pipelines.profiles.stand_in import activate_stand_in

SETTINGS = """state_dir = "state"
store = "store"
listen = "127.0.0.1:0"
simulated = true
workers = 1
poll_seconds = 2
settle_seconds = 0
training.automatic = false
"""
STATION = 'latitude = 38.1152\nlongitude = -121.6469\nelevation = -4\nutc_offset = "-08:00"'


@contextmanager
def _daemon(folder, table, settings=""):
    path = folder / "opsd.toml"
    path.write_text(f'{SETTINGS}[{table}]\nsources = ["in"]\n{settings}')
    command = [sys.executable, "-m", "opsd", "run", "--config", path]
    with psutil.Popen(command, stderr=subprocess.PIPE) as daemon:
        try:
            _await_event(daemon, "daemon_started")
            yield daemon, load_config(path)
        finally:
            daemon.terminate()


def _await_event(daemon, event):
    if not any(json.loads(line)["event"] == event for line in daemon.stderr):
        raise RuntimeError(f"the daemon ended before {event}")


def _cpu_seconds(daemon):
    """Those of the learner too, also once it has ended."""
    return sum(sum(process.cpu_times()[:4]) for process in (daemon, *daemon.children()))


def _await_rest(daemon):
    """Until only the worker and multiprocessing's tracker are left and asleep."""
    while daemon.poll() is None:
        before = [child.cpu_times() for child in daemon.children()]
        time.sleep(1)
        if len(before) == 2 and before == [child.cpu_times() for child in daemon.children()]:
            return


def _measure(daemon, config, pipeline, hour):
    """`hour` gives a warm daemon an hour's work."""
    _await_event(daemon, "product_published")
    _await_rest(daemon)
    before = _cpu_seconds(daemon)
    hour()
    _await_event(daemon, "product_published")
    _await_rest(daemon)
    yield Result(f"{pipeline}: CPU for an hour's input", _cpu_seconds(daemon) - before)
    yield Result(
        f"{pipeline}: peak of the worker", max(peak_memory_mb(c.pid) for c in daemon.children()), "MB"
    )
    yield Result(f"{pipeline}: peak of the parent", peak_memory_mb(daemon.pid), "MB")
    for name, prefix in (("scene", f"scenes/{pipeline}"), ("product", pipeline)):
        largest = max(path.stat().st_size for path in Path(config.store.url, prefix).rglob("*.nc"))
        yield Result(f"{pipeline}: a {name}", largest / 1e6, "MB")


def _satellite(folder, pipeline, write):
    write(folder / "in")
    command = Reprocess(pipeline=pipeline, start=SLOT, end=SLOT + HOUR, only="all", from_raw=True)
    with _daemon(folder, pipeline) as (daemon, config):
        client.submit(config, command)
        yield from _measure(daemon, config, pipeline, lambda: client.submit(config, command))


def _station(folder):
    *rows, last = gzip.decompress(
        (files("opsd") / "simulate/data/US-Tw3_hourly.csv.gz").read_bytes()
    ).splitlines(True)
    path = folder / "in/US-Tw3.csv"
    path.write_bytes(b"".join(rows))
    with _daemon(folder, "stations.US-Tw3", STATION) as (daemon, config):
        yield from _measure(daemon, config, "stations", lambda: path.write_bytes(b"".join([*rows, last])))


def run():
    with tempfile.TemporaryDirectory() as name:
        tropopause, profiles, stations = folders = [Path(name, str(number)) for number in range(3)]
        _, profiles_site, _ = map(Rig, folders)
        activate_stand_in(profiles_site.configure(PROFILES), box={})
        yield from _satellite(tropopause, "tropopause", agri_disk)
        yield from _satellite(profiles, "profiles", write_hour)
        yield from _station(stations)
