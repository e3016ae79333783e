"""What one more hour costs the daemon: at a station with one year and with ten, and at 200 stations.

The rows are those of the US-Tw3 extract, repeated under new stamps, with some values blanked.
"""

import io
import tempfile
import time
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

import numpy as np
import pandas as pd

import opsd
from benchmarks.harness import Result
from opsd.config.site import load_config
from opsd.daemon.engine import Engine
from opsd.daemon.logs import configure_logging
from opsd.daemon.service import run_once
from opsd.daemon.site import Site
from opsd.ledger.lock import daemon_lock
from opsd.pipelines.archive import Archive
from opsd.times import floor_month

EXTRACT = Path(opsd.__file__).parent / "simulate/data/US-Tw3_hourly.csv.gz"
PLACE = 'latitude = 38.1\nlongitude = -121.6\nelevation = 0\nutc_offset = "+00:00"\n'
# In the middle of a month, a new hour also lies in the margin of the month before.
LAST = pd.Timestamp("2025-01-15 12:00", tz="UTC")
ROUNDS = 15


class Network:
    """A site whose stations each have one growing file."""

    def __init__(self, folder, stations, hours):
        extract = pd.read_csv(EXTRACT, comment="#", na_values=[-9999]).iloc[:, 2:]
        stamps = pd.date_range(end=LAST.tz_localize(None), periods=hours, freq="1h", name="time")
        # Counted from the end, so that records of any length end alike.
        rows = extract.iloc[np.arange(-hours, 0) % len(extract)].set_axis(stamps)
        rows.iloc[::-50, 0] = np.nan
        lines = rows.to_csv().splitlines(keepends=True)
        self._coming = list(zip(stamps[-ROUNDS:], lines[-ROUNDS:], strict=True))
        self._files = [folder / f"S{number}.csv" for number in range(stations)]
        folder.mkdir()
        for path in self._files:
            path.write_text("".join(lines[:-ROUNDS]))
        tables = (f'[stations.{path.stem}]\nsources = ["{path.name}"]\n{PLACE}' for path in self._files)
        (folder / "opsd.toml").write_text('state_dir = "state"\n' + "".join(tables))
        self.config = load_config(folder / "opsd.toml")

    def one_more_hour(self, update):
        """The seconds that `update` takes to publish a row added to every file."""
        stamp, line = self._coming.pop(0)
        for path in self._files:
            with path.open("a") as file:
                file.write(line)
        started = time.perf_counter()
        update()
        seconds = time.perf_counter() - started
        archive = Archive(self.config.store_location)
        for path in self._files:
            product = archive.product("stations", path.stem, floor_month(LAST.to_pydatetime()))
            if product["Ta"].sel(time=stamp).isnull():
                raise RuntimeError(f"{path.stem} has not published {stamp}")
        return seconds


def warm_engine(network, stack):
    """One poll of a running daemon, as a function."""
    stack.enter_context(daemon_lock(network.config.state_dir))
    site = stack.enter_context(Site.open(network.config, writing=True))
    engine = stack.enter_context(Engine(site))

    def update():
        engine.poll()
        engine.turn()
        while not engine.idle:
            engine.turn()

    update()
    return update


def long_and_short(folder):
    networks = [Network(folder / f"{years} years", 1, years * 8766) for years in (10, 1)]
    with ExitStack() as stack:
        updates = [warm_engine(network, stack) for network in networks]
        rounds = [list(map(Network.one_more_hour, networks, updates)) for _ in range(ROUNDS)]
    return np.median(rounds, axis=0)


def many(folder):
    """`opsd run --once`, so the time includes starting the two workers."""
    network = Network(folder / "many", 200, 45 * 24)
    run_once(network.config)
    return network.one_more_hour(lambda: run_once(network.config))


def run():
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        configure_logging()
        ten_years, one_year = long_and_short(Path(folder))
        network = many(Path(folder))
    yield Result("One more hour, ten-year station", ten_years, "s", "one-year station", one_year, 1 / 1.2)
    yield Result("One more hour at 200 stations", network, "s", target=60)
