"""A site in a folder, driven through the command line, with a clock that the test sets."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.monitoring import metrics
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.processing.archive import Archive
from opsd.simulate.files import simulate
from opsd.storage.store import open_store
from opsd.times import HOUR, format_time
from tests.servers import LIMIT_SECONDS, wait_until

NOON = datetime(2025, 1, 15, 12, tzinfo=UTC)
BOX = {"south": 34, "north": 36, "west": 126, "east": 128}
TROPOPAUSE = '[tropopause]\nsources = ["in"]\n'
PROFILES = '[profiles]\nsources = ["in"]\n' + "".join(f"{side} = {value}\n" for side, value in BOX.items())
STATION = (
    '[stations.{}]\nsources = ["in/*{}*"]\nlatitude = {}\nlongitude = {}\nelevation = {}\nutc_offset = "{}"\n'
)
TW3 = STATION.format("US-Tw3", "US-Tw3", 38.1152, -121.6469, -4, "-08:00")


@cache
def _granule_folder():
    return tempfile.TemporaryDirectory()


@cache
def granules(pipeline, hour, seed=0):
    settings = ProfileSettings(**BOX) if pipeline == "profiles" else None
    out = Path(_granule_folder().name, f"{pipeline}-{hour:%Y%m%d%H}-{seed}")
    return simulate(pipeline, hour, hour + HOUR, out, seed, settings, references=False)


@dataclass
class Answer:
    status: int
    out: str
    err: str

    def events(self, name):
        lines = (json.loads(line) for line in self.err.splitlines() if line.startswith("{"))
        return [line for line in lines if line["event"] == name]


class Rig:
    def __init__(self, folder):
        self.folder, self.inbox, self.path = folder, folder / "in", folder / "opsd.toml"
        self.inbox.mkdir(parents=True)
        self.now = NOON + timedelta(minutes=17)

    def configure(self, tables=TROPOPAUSE, store="store", **settings):
        defaults = {"state_dir": "state", "listen": "127.0.0.1:0", "simulated": True, "settle_seconds": 0}
        settings = defaults | {"catch_up_hours": 6, "workers": 1} | settings
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
        where = (
            {"url": store}
            if isinstance(store, str)
            else {"url": store.url, "endpoint_url": store.endpoint_url}
        )
        lines += ["[store]", *(f'{name} = "{value}"' for name, value in where.items()), tables]
        self.path.write_text("\n".join(lines))
        return self

    def opsd(self, *arguments, status=0):
        """Run a command in a process of its own, on the real clock."""
        done = subprocess.run(self._command(arguments), capture_output=True, text=True, timeout=LIMIT_SECONDS)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return Answer(done.returncode, done.stdout, done.stderr)

    @contextmanager
    def daemon(self, **variables):
        """The real daemon. Yields its process, whose `url` is that of its HTTP server."""
        log = self.folder / "daemon.log"
        with log.open("w") as stream:
            process = subprocess.Popen(self._command(["run"]), stderr=stream, env=os.environ | variables)
        try:
            wait_until(lambda: process.poll() is not None or self.logged("daemon_started"))
            assert process.poll() is None, log.read_text()
            process.url = f"http://{self.logged('daemon_started')[0]['listen']}"
            yield process
        finally:
            process.kill()
            process.wait()

    def logged(self, event):
        text = (self.folder / "daemon.log").read_text()
        return Answer(0, "", text[: text.rfind("\n") + 1]).events(event)

    def made(self):
        """The daemon's runs, but for those that judged an hour again and left it as it was."""
        return [run for run in self.logged("run_finished") if run["result"] != "unchanged"]

    def run(self, status=0):
        return self.opsd("run", "--once", status=status)

    def json(self, *arguments, status=0):
        return json.loads(self.opsd(*arguments, "--json", status=status).out)

    def reprocess(self, *options, pipeline="tropopause", start=NOON - 48 * HOUR, end=NOON + HOUR, status=0):
        return self.json("reprocess", pipeline, "--from", start, "--to", end, *options, status=status)

    def explain(self, hour=NOON, pipeline="tropopause"):
        return self.json("explain", pipeline, hour)

    def deliver(self, hour=NOON, pipeline="tropopause", seed=0, only="", rename=str):
        """Copy an hour's simulated files in, each whole at once, and give their paths."""
        chosen = [path for path in granules(pipeline, hour, seed) if only in path.name]
        return [
            Path(shutil.copyfile(path, self.inbox / ".copy")).replace(self.inbox / rename(path.name))
            for path in chosen
        ]

    @property
    def store(self):
        return open_store(load_config(self.path).store_location)

    def product(self, hour=NOON, pipeline="tropopause", station=""):
        return Archive(load_config(self.path).store_location).product(pipeline, station, hour)

    def revisions(self, pipeline="tropopause"):
        """The revision of each product in the store, by its file's name."""
        keys = (key for key in self.store.list(f"{pipeline}/") if key.endswith(".nc"))
        return {Path(key).stem.rpartition("_")[2]: int(self.store.head(key)["revision"]) for key in keys}

    def latest(self, prefix="tropopause"):
        return json.loads(self.store.get(f"{prefix}/latest.json") or "null")

    def metric(self, name, **labels):
        with Instance.open(load_config(self.path)) as site:
            return sample(metrics.render(site).decode(), name, **labels)

    def _command(self, arguments):
        return [sys.executable, "-m", "opsd", *self.words(arguments)]

    def words(self, arguments):
        words = [format_time(word) if isinstance(word, datetime) else str(word) for word in arguments]
        return [*words, "--config", str(self.path)]


def sample(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return next((s.value for s in samples if s.name == name and labels.items() <= s.labels.items()), None)
