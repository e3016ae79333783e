"""The daemon as a process: commands while it runs, signals, and what it keeps out of memory."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import psutil

from opsd.times import HOUR, floor_hour
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, TW3, sample
from tests.servers import LIMIT_SECONDS, fetch, is_alive, new_bucket, wait_until


def test_the_daemon_publishes_takes_commands_and_drains(live, moto_endpoint):
    hour = floor_hour(datetime.now(UTC)) - HOUR
    live.configure(store=new_bucket(moto_endpoint), poll_seconds=0.2)
    with live.daemon() as daemon:
        assert [fetch(f"{daemon.url}/{path}")[0] for path in ("healthz", "readyz")] == [200, 200]
        assert "another daemon" in live.run(status=1).err
        live.deliver(hour)
        wait_until(lambda: live.logged("product_published"))
        request = live.reprocess("--only", "all", "--wait", start=hour, end=hour + HOUR)
        assert (request["results"], live.product(hour).revision) == ({"published": 1}, 2)
        assert sample(fetch(f"{daemon.url}/metrics")[1], "opsd_products_total") == 2
        assert live.json("status")["daemon"]["running"]
        loaded = Path(f"/proc/{daemon.pid}/maps").read_text()
        assert not [name for name in ("numpy", "torch", "lightgbm", "numba") if f"/{name}/" in loaded]

        for age in (1, 2, 3):
            live.deliver(hour - age * HOUR)
        wait_until(lambda: len(live.made()) > 2)
        children = psutil.Process(daemon.pid).children()
        daemon.terminate()
        assert daemon.wait(LIMIT_SECONDS) == 0
    assert live.logged("daemon_stopped")[0]["unsent"] == 0
    assert len(live.logged("product_published")) == len(live.made())
    wait_until(lambda: not any(map(is_alive, children)))
    live.reprocess("--only", "all", "--wait", start=hour, end=hour + HOUR)
    assert live.product(hour).revision == 3


def test_reports_import_no_array_library(rig):
    rig.configure(TROPOPAUSE + PROFILES + TW3).run()
    for command in (["status"], ["slots"], ["explain", "profiles", NOON], ["requests"], ["models", "list"]):
        words = [sys.executable, "-X", "importtime", "-m", "opsd", *rig.words(command)]
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"numpy", "torch", "lightgbm", "numba", "xarray", "pandas", "boto3"}
