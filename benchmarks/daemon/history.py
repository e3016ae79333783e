"""What asking costs with a week of history and with five years, and what starting a command costs."""

import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, best_of
from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.ledger.database import Ledger
from opsd.times import HOUR, floor_hour
from tests.daemon.rig import Rig
from tests.servers import fetch

WEEK, FIVE_YEARS = 168, 43_824


def site_with_history(folder, hours):
    """One real hour, and its rows repeated for each earlier one. All granules stay in one folder."""
    rig, newest = Rig(folder).configure(catch_up_hours=48), floor_hour(datetime.now(UTC))
    (granule,) = rig.deliver(newest)
    rig.run()
    with Ledger.for_writing(folder / "state") as ledger, ledger.transaction():
        ledger.run("DELETE FROM slots WHERE slot < ?", newest)
        for table in ("slots", "scenes", "runs", "inputs"):
            (row,) = ledger.rows(f"SELECT * FROM {table}")
            for slot in (newest - age * HOUR for age in range(1, hours)):
                name = granule.name.replace(f"{newest:%Y%m%d%H}", f"{slot:%Y%m%d%H}")
                changes = {"slot": slot, "id": None, "url": str(rig.inbox / name), "name": name}
                values = [changes.get(column, value) for column, value in row.items()]
                ledger.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", *values)
                if table == "inputs":
                    (rig.inbox / name).touch()
    # The empty stand-ins of the open hours are refused here, once.
    rig.run()
    return rig


def time_poll(rig):
    with Instance.open(load_config(rig.path), writing=True) as site, Engine(site) as engine:

        def poll():
            engine.poll()
            while not engine.idle:
                engine.inbox.wake()
                engine.turn()

        return best_of(poll, 30)


def time_all(rig):
    commands = (["status"], ["slots"], ["explain", "tropopause", datetime.now(UTC)], ["requests"], ["check"])
    seconds = {f"opsd {words[0]}": best_of(partial(rig.opsd, *words, status=None), 3) for words in commands}
    seconds["a poll that finds nothing"] = time_poll(rig)
    with rig.daemon() as daemon:
        for path in ("/metrics", "/", "/healthz", "/readyz"):
            seconds[f"GET {path}"] = best_of(partial(fetch, daemon.url + path), 30)
    return seconds


def python(*words):
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def run():
    with tempfile.TemporaryDirectory() as folder:
        rigs = [site_with_history(Path(folder, str(hours)), hours) for hours in (WEEK, FIVE_YEARS)]
        week, years = map(time_all, rigs)
    torch = best_of(partial(python, "-c", "import torch"), 3)
    start_up = {
        "opsd --help": best_of(partial(python, "-m", "opsd", "--help")),
        "opsd status": week["opsd status"],
    }
    return [
        *(Result(f"{name}, five years", years[name], "s", "one week", week[name], 0.5) for name in week),
        *(Result(name, seconds, "s", "import torch", torch, 2.5) for name, seconds in start_up.items()),
    ]
