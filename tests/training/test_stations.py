"""The life cycle of a station's own model, on the US-Tw3 extract repeated for six months."""

import numpy as np
import pytest

from opsd.config import load_config
from opsd.daemon.training.process import Learner
from opsd.series import Series
from opsd.times import HOUR
from opsd.training import verification
from tests.daemon.rig import STATION, Rig
from tests.pipelines.stations.station import weather

TABLE = STATION.format("A", "A", 38.1, -121.6, 0, "+00:00")
SMALL_MODEL = "[training.options.stations]\ngaps = 200\nvalidation_gaps = 200\nepochs = 1\n"
RANGE = ("--from", "2024-01-01", "--to", "2024-07-01")
ROWS = weather("2024-01-01 01:00", 182 * 24, "1h")[["Ta", "RH", "Ts"]]
ROWS += np.random.default_rng(0).normal(0, 0.05, ROWS.shape)


def learn(site: Rig):
    """One pass of the daemon's learner, and the station's standing after it."""
    Learner(load_config(site.path), [Series("stations", "A")], site.now).run()
    (standing,) = site.json("status")["pipelines"]["stations"]["learning"]
    assert standing["error"] is None
    return standing


def test_other_held_out_months_give_the_same_weights(rig):
    rig.configure(TABLE + SMALL_MODEL)
    manifests = []
    for warming in (0, 2):
        ROWS.assign(Ta=ROWS.Ta + warming * np.sin(ROWS.RH) * (ROWS.index > "2024-05-01")).to_csv(
            rig.inbox / "A.csv"
        )
        result = rig.json("train", "stations", *RANGE, status=None)
        assert (result["first_slot"], result["samples"]) == ("2024-05-01T00:00:00Z", 2)
        manifests.append(rig.json("models", "show", result["model"])["manifest"])
    first, second = manifests
    assert first["scores"] != second["scores"]
    assert first["files"]["weights.safetensors"] == second["files"]["weights.safetensors"]


@pytest.fixture
def unattended(rig, monkeypatch):
    """A site whose learner runs only when the test says so."""
    monkeypatch.setattr("opsd.daemon.training.supervisor.Learning.tick", lambda self: None)
    return rig


@pytest.mark.parametrize("automatic", [False, True])
def test_the_daemon_activates_its_candidate_only_if_told_to(unattended, automatic):
    site = unattended.configure(
        f"{TABLE}[training]\nactivate = {str(automatic).lower()}\n{SMALL_MODEL}", bundled_models=False
    )
    ROWS.to_csv(site.inbox / "A.csv")
    site.run()
    model = learn(site)["candidate"]
    site.run()
    assert site.json("models", "show", model)["state"] == ("active" if automatic else "waiting")
    if not automatic:
        site.opsd("models", "dismiss", model)
        assert "set aside" in learn(site)["summary"]


def test_a_growing_month_is_scored_once_a_day(unattended, monkeypatch):
    site, scored, tally = unattended.configure(TABLE), [], verification.tally
    monkeypatch.setattr(verification, "tally", lambda comparisons: scored.append(1) or tally(comparisons))
    counts = []
    for rows, hours_later in ((600, 0), (601, 1), (602, 24)):
        ROWS[:rows].to_csv(site.inbox / "A.csv")
        site.now += hours_later * HOUR
        site.run()
        assert learn(site)["skill"]["Ta"]["ratio"] < 1
        counts.append(len(scored))
    assert counts == [1, 1, 2]
