"""What one more hour costs the daemon: at a station with one year and with ten, and at 200 stations.

The rows are those of the US-Tw3 extract, repeated under new stamps, with some values blanked.
"""

import signal
import tempfile
import time
from contextlib import ExitStack, redirect_stderr
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import opsd
from benchmarks.harness import Result
from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.daemon.service import serve
from opsd.formats.netcdf import from_bytes
from opsd.ledger.lock import daemon_lock
from opsd.monitoring.logs import configure_logging
from opsd.processing.keys import product_key

EXTRACT = Path(opsd.__file__).parent / "simulate/data/US-Tw3_hourly.csv.gz"
SITE = 'state_dir = "state"\nlisten = "127.0.0.1:0"\npoll_seconds = 5\n'
PLACE = 'latitude = 38.1\nlongitude = -121.6\nelevation = 0\nutc_offset = "+00:00"\n'
# In the middle of a month, a new hour also lies in the margin of the month before.
MONTH, LAST = datetime(2025, 1, 1, tzinfo=UTC), "2025-01-15 12:00"
ROUNDS = 15


class Network:
    """A site whose stations each have one growing file."""

    def __init__(self, folder, stations, hours):
        extract = pd.read_csv(EXTRACT, comment="#", na_values=[-9999]).iloc[:, 2:]
        stamps = pd.date_range(end=LAST, periods=hours, freq="1h", name="time")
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
        self.path = folder / "opsd.toml"
        self.path.write_text(SITE + "".join(tables))
        self.config = load_config(self.path)

    def add_hour(self):
        self._stamp, line = self._coming.pop(0)
        for path in self._files:
            with path.open("a") as file:
                file.write(line)
        self._added = time.time()

    def seconds_to_publish(self):
        """From the new rows to the last product with them in the store; None until then."""
        store = Path(self.config.store_location.url)
        products = [store / product_key("stations", path.stem, MONTH) for path in self._files]
        written = [path.stat().st_mtime for path in products]
        if min(written) < self._added:
            return None
        if any(from_bytes(path.read_bytes())["Ta"].sel(time=self._stamp).isnull() for path in products):
            raise RuntimeError(f"a station has not published {self._stamp}")
        return max(written) - self._added


def warm_engine(network, stack):
    """One poll of the daemon's main loop, as a function, so that no wait for the next poll is timed."""
    stack.enter_context(daemon_lock(network.config.state_dir))
    engine = stack.enter_context(Engine(stack.enter_context(Instance.open(network.config, writing=True))))

    def poll():
        engine.poll()
        engine.turn()
        while not engine.idle:
            engine.turn()

    poll()
    return poll


def long_and_short(folder):
    def one_more_hour(network, poll):
        network.add_hour()
        poll()
        return network.seconds_to_publish()

    networks = [Network(folder / f"{years} years", 1, years * 8766) for years in (10, 1)]
    with ExitStack() as stack:
        polls = [warm_engine(network, stack) for network in networks]
        return np.median([list(map(one_more_hour, networks, polls)) for _ in range(ROUNDS)], axis=0)


def many(folder):
    """`opsd run` with its two workers and its learner. The wait for the next poll is included."""
    network, seconds = Network(folder / "many", 200, 45 * 24), []

    def steps():
        yield network.add_hour()
        while not (taken := network.seconds_to_publish()):
            yield
        seconds.append(taken)
        signal.raise_signal(signal.SIGTERM)

    serve(network.path, when_idle=partial(next, steps(), None))
    return seconds[0]


def run():
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log, redirect_stderr(log):
        configure_logging()
        ten_years, one_year = long_and_short(Path(folder))
        network = many(Path(folder))
    yield Result("One more hour, ten-year station", ten_years, "s", "one-year station", one_year, 1 / 1.2)
    yield Result("One more hour at 200 stations", network, "s", target=60)
