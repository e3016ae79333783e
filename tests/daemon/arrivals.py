"""One site's real FY-4A arrivals, what each hour should get of them, and their replay through the engine."""

import gzip
import json
import os
import shutil
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import h5py
from structlog.testing import capture_logs

from opsd.config import load_config
from opsd.daemon.instance import Clock, Instance
from opsd.daemon.loop.engine import Engine
from opsd.formats.netcdf import from_bytes
from opsd.imagers.agri import CHANNELS
from opsd.simulate.agri import write_agri
from opsd.times import HOUR, floor_hour, hours, parse_time

# The defaults, as the manual states them.
TOLERANCE, DEADLINE = timedelta(minutes=20), timedelta(minutes=30)
CONFIG = """state_dir = "state"
simulated = true
settle_seconds = 0
workers = 1
store.url = "store"
tropopause.sources = ["in"]
"""


class Arrival(NamedTuple):
    sent: datetime
    start: datetime
    name: str


class SetClock(Clock):
    def __init__(self, moment):
        self.moment = moment

    def now(self):
        return self.moment


def real_arrivals(data):
    lines = (
        gzip.decompress((data / "fy4" / "fy4a_received_names_2020JJA.txt.gz").read_bytes()).decode().split()
    )
    names = (line.rpartition("/")[2] for line in lines)
    return sorted(Arrival(_stamp(name, 4), _stamp(name, -4), name) for name in names)


def span(arrivals):
    """The hours whose deadlines the replay passes."""
    return list(hours(floor_hour(arrivals[0].sent), floor_hour(arrivals[-1].sent) + 2 * HOUR))


def expected(arrivals):
    """The start of each revision's scan by hour, and the hours that have none at their deadline."""
    offers = defaultdict(list)
    for sent, start, _ in arrivals:
        hour = floor_hour(start + HOUR / 2)
        if abs(start - hour) <= TOLERANCE:
            usable = sent if start == hour else max(sent, hour + DEADLINE)
            offers[hour].append((usable, abs(start - hour), start))
    scans = {}
    for hour, offered in offers.items():
        taken = []
        for _, distance, start in sorted(offered):
            if not taken or (distance, start) < taken[-1]:
                taken.append((distance, start))
        scans[hour] = [start for _, start in taken]
    return scans, {
        hour for hour in span(arrivals) if hour not in offers or min(offers[hour])[0] > hour + DEADLINE
    }


def replay(arrivals, folder):
    """As `expected`, but from the store and the log. The daemon polls at each arrival and deadline."""
    for name in ("in", "state"):
        (folder / name).mkdir()
    (folder / "opsd.toml").write_text(CONFIG)
    fields = dict.fromkeys(CHANNELS["FY-4A"], lambda lat, lon: 200 + lat + lon / 9)
    templates = {scan: write_agri(folder, arrivals[0].start, fields, scan=scan) for scan in ("DISK", "REGC")}
    due = defaultdict(list, {hour + DEADLINE: [] for hour in span(arrivals)})
    for arrival in arrivals:
        due[arrival.sent].append(arrival)
    clock, held = SetClock(min(due)), []
    with (
        capture_logs() as events,
        Instance.open(load_config(folder / "opsd.toml"), clock, writing=True) as site,
        Engine(site) as engine,
    ):
        for moment in sorted(due):
            clock.moment = moment
            held += [(moment, _deliver(arrival, templates, folder / "in")) for arrival in due[moment]]
            # As a receiving station does, to keep its disk free.
            while held and held[0][0] < moment - 2 * HOUR:
                held.pop(0)[1].unlink()
            engine.poll()
            engine.turn()
            while not engine.idle:
                engine.turn()
    missing = {event["slot"] for event in events if event["event"] == "slot_missing"}
    return _published(folder / "store"), missing & set(span(arrivals))


def _deliver(arrival, templates, inbox):
    path = Path(shutil.copyfile(templates[arrival.name.split("_")[9]], inbox / arrival.name))
    with h5py.File(path, "r+") as file:
        file.attrs["Observing Beginning Date"] = f"{arrival.start:%Y-%m-%d}"
        file.attrs["Observing Beginning Time"] = f"{arrival.start:%H:%M:%S}"
        # Scans differ in their values, and repeats do not.
        for channel in CHANNELS["FY-4A"]:
            file[f"CALChannel{channel[1:]}"][:] += arrival.start.hour / 20 + arrival.start.minute / 1200
    os.utime(path, (arrival.sent.timestamp(),) * 2)
    return path


def _published(store):
    scans = defaultdict(dict)
    for path in (*store.glob("tropopause/**/*.nc"), *store.glob("revisions/**/*.nc")):
        product = from_bytes(path.read_bytes())
        scans[parse_time(product.slot)][product.revision] = _stamp(json.loads(product.inputs)[0]["name"], -4)
    return {hour: [start for _, start in sorted(revisions.items())] for hour, revisions in scans.items()}


def _stamp(name, field):
    return datetime.strptime(name.split("_")[field], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
