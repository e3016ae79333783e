"""From an empty registry to published hours with known skill, with the real daemon and its learner."""

import os
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.daemon.rig import TW3, Rig, sample
from tests.pipelines.stations.station import weather
from tests.servers import fetch, wait_until
from tests.training.archive import END, HOURS, RANGE, granules, labels, tropopause_table, write_references

# The learner must not starve on a busy machine, so its priority is only a little lower.
TRAINING = "[training]\npoll_minutes = 0.05\nnice = 1\n"
AT_THE_END = f"""
import datetime
from opsd.daemon.instance import SYSTEM_CLOCK
SYSTEM_CLOCK.now = lambda: datetime.datetime.fromisoformat("{END}")
from opsd.cli.main import main
main()
"""


class January(Rig):
    """Real processes whose clock stands at the archive's end, so that every run has the same weather."""

    def _command(self, arguments):
        return [sys.executable, "-c", AT_THE_END, *self.words(arguments)]

    def states(self):
        slots = self.json("slots", "tropopause", *RANGE)
        return [slot["state"] for slot in slots if slot["state"] != "missing"]


@contextmanager
def held(pid):
    """Keep a process at the point that it has reached, however fast the machine."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_site_earns_its_model(tmp_path):
    site, references = January(tmp_path), tmp_path / "references"
    references.mkdir()
    tables = TW3 + TRAINING + tropopause_table("in/granules")
    site.configure(tables, bundled_models=False, catch_up_hours=24 * 31, poll_seconds=1)

    with site.daemon() as daemon:

        def metric(name, **labels):
            return sample(fetch(f"{daemon.url}/metrics")[1], name, pipeline="tropopause", **labels)

        assert site.json("models", "list") == []
        shutil.copytree(granules(), tmp_path / "granules").rename(site.inbox / "granules")
        wait_until(lambda: len(site.logged("run_finished")) >= len(HOURS))
        assert site.states() == ["no_model"] * len(HOURS)
        assert site.revisions() == {}
        wait_until(lambda: metric("opsd_training_samples_needed"))
        assert "needs at least 96 hours" in site.opsd("status").out

        write_references(references, labels())
        (started,) = wait_until(lambda: site.logged("training_started"))
        with held(started["pid"]):
            ours, theirs = (os.getpriority(os.PRIO_PROCESS, pid) for pid in (daemon.pid, started["pid"]))
            assert theirs == min(ours + 1, 19)
            weather("2025-01-29 00:30", 48).to_csv(site.inbox / "US-Tw3.csv")
            assert wait_until(lambda: site.logged("product_published"))[0]["pipeline"] == "stations"
            assert metric("opsd_training_running") == 1

        (finished,) = wait_until(lambda: site.logged("training_finished") or site.logged("learning_failed"))
        assert finished.get("passed"), finished
        model = finished["model"]
        assert metric("opsd_model_candidate_waiting") == 1
        assert f"opsd models activate {model}" in site.opsd("status").out
        (listed,) = site.json("models", "list")
        assert (listed["id"], listed["state"], listed["gate"]) == (model, "waiting", "passed")
        assert "The gate passes it" in Path(listed["report"]).read_text()
        assert site.revisions() == {}

        site.opsd("models", "activate", model)
        wait_until(lambda: len(site.logged("product_published")) > len(HOURS))
        wait_until(lambda: site.states() == ["published"] * len(HOURS))
        assert site.product(HOURS[0]).attrs["model"] == model
        assert metric("opsd_model_candidate_waiting") == 0
        wait_until(lambda: site.store.head(f"models/{model}/manifest.json"))

        # The hours that it was trained on are not scored, which leaves those that the gate saw.
        shown = site.json("models", "show", model)
        held_out, scores = shown["verdict"]["baseline"], shown["manifest"]["scores"]["tropopause_pressure"]
        wait_until(lambda: metric("opsd_model_skill_samples") == held_out["samples"])
        assert metric("opsd_model_rmse", variable="tropopause_pressure") == pytest.approx(scores["rmse"])
        assert metric("opsd_model_skill_ratio", variable="tropopause_pressure") == pytest.approx(
            held_out["overall"]["estimate"]
        )
        assert metric("opsd_model_skill_ratio", variable="tropopause_pressure") < 1
