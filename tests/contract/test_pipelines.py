"""What every pipeline does alike, and what a new one gets without any change to shared code."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from opsd.formats.netcdf import from_bytes
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.series import SlotId
from opsd.times import HOUR
from tests.contract import toy
from tests.daemon import test_stations as stations
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE

# A table, the slot that gets a product, and a function that delivers that slot's files in some version.
SITES = {
    "tropopause": (TROPOPAUSE, NOON, lambda rig, version: rig.deliver(seed=version)),
    "profiles": (PROFILES, NOON, lambda rig, version: rig.deliver(pipeline="profiles", seed=version)),
    "stations": (stations.table(), stations.MARCH, lambda rig, n: stations.write(rig, "2024-03-05", 48 + n)),
    "toy": (toy.TABLE, NOON, lambda rig, version: toy.write(rig.inbox, NOON, version)),
}


@pytest.fixture(autouse=True)
def with_toy(monkeypatch):
    monkeypatch.setitem(PIPELINES, "toy", toy.PIPELINE)
    # The learner is a process of its own, which would not know the toy.
    monkeypatch.setattr("opsd.daemon.training.supervisor.Learning.tick", lambda self: None)


class Site:
    def __init__(self, rig, name):
        self.rig, self.name = rig, name
        self.table, time, self._deliver = SITES[name]
        self.slot = SlotId(name, "A" if PIPELINES[name].has_stations else "", time)
        self.span = (name, "--from", time, "--to", PIPELINES[name].calendar.following(time))
        rig.configure(self.table)

    def deliver(self, version=0):
        self._deliver(self.rig, version)
        return self.rig.run()

    def product(self):
        return self.rig.product(self.slot.slot, *self.slot.series)

    def state(self):
        return self.rig.explain(self.slot.slot, self.name)["state"]


@pytest.fixture(params=[*PIPELINES, "toy"])
def site(request, rig):
    return Site(rig, request.param)


def test_files_become_a_product_once_and_a_change_becomes_a_revision(site):
    rig = site.rig
    site.deliver()
    latest = rig.latest(site.slot.series.name)
    assert keys.slot_of(latest["key"]) == site.slot
    assert hashlib.sha256(rig.store.get(latest["key"])).hexdigest() == latest["sha256"]
    assert rig.store.head(keys.scene_key(*site.slot))
    assert json.loads(site.product().inputs)
    assert rig.json("status")["pipelines"][site.name]["newest"]["key"] == latest["key"]
    assert rig.metric("opsd_products_total", pipeline=site.name) == 1
    assert not [finding for finding in rig.json("check") if finding["level"] == "error"]
    assert site.deliver().events("product_published") == []
    site.deliver(1)
    assert site.product().revision == 2


def test_process_and_a_rebuilt_ledger_give_the_daemons_product(site):
    rig = site.rig
    site.deliver()
    expected = site.product()
    (made,) = rig.opsd("process", site.name, *rig.inbox.iterdir(), "--out", rig.folder / "out").out.split()
    xr.testing.assert_identical(from_bytes(Path(made).read_bytes()), expected)
    rig.opsd("plot", made, "--out", rig.folder / "picture.png")
    shutil.rmtree(rig.inbox)
    rig.configure(site.table, state_dir="new").opsd("ledger", "rebuild", "--take-over")
    rig.opsd("reprocess", *site.span, "--only", "all", "--wait")
    xr.testing.assert_identical(site.product(), expected.assign_attrs(revision=2))


def test_a_pause_holds_and_a_withdrawal_lasts_until_a_request(site):
    rig = site.rig
    rig.opsd("pause", site.name)
    site.deliver()
    assert (site.state(), rig.revisions(site.name)) == ("held", {})
    rig.opsd("resume", site.name)
    rig.run()
    rig.opsd("withdraw", *site.span, "--reason", "wrong")
    site.deliver(1)
    assert (site.state(), rig.revisions(site.name), rig.latest(site.name)) == ("withdrawn", {}, None)
    rig.opsd("reprocess", *site.span, "--wait")
    assert site.product().revision == 2


def test_a_damaged_file_is_refused_by_name_and_leaves_the_product(site):
    site.deliver()
    path = min(site.rig.inbox.iterdir())
    path.write_bytes(b"\x00\x01" * 500)
    assert [event["file"] for event in site.rig.run().events("input_refused")] == [str(path)]
    assert (site.state(), site.product().revision) == ("published", 1)


def test_a_slot_is_made_again_when_a_scene_that_it_needs_comes_or_goes(rig):
    rig.configure(toy.TABLE + TROPOPAUSE)
    toy.write(rig.inbox, NOON, 10)
    rig.run()
    assert np.isnan([rig.product(NOON, "toy").change, rig.product(NOON, "toy").kelvin]).all()
    toy.write(rig.inbox, NOON - HOUR, 7)
    rig.run()
    assert (rig.product(NOON, "toy").change, rig.product(NOON, "toy").revision) == (3, 2)
    rig.deliver()
    rig.run()
    assert 200 < rig.product(NOON, "toy").kelvin < 300
    toy.write(rig.inbox, NOON - 2 * HOUR, 1)
    rig.deliver(NOON - 3 * HOUR)
    rig.run()
    assert rig.revisions("toy") == {"20250115T1000Z": 1, "20250115T1100Z": 2, "20250115T1200Z": 3}


def test_a_scene_holds_the_best_set_of_files_that_is_there(rig):
    rig.configure(toy.TABLE)
    toy.write(rig.inbox, NOON, 2, "b")
    rig.run()
    assert "waiting for c" in rig.explain(pipeline="toy")["reason"]
    rig.now += HOUR
    rig.run()
    assert (rig.product(NOON, "toy").number, rig.explain(pipeline="toy")["degraded"]) == (2, "without c")
    for kind, number, expected in [("c", 3, 5), ("a", 9, 9), ("b", 4, 9)]:
        toy.write(rig.inbox, NOON, number, kind)
        rig.run()
        assert rig.product(NOON, "toy").number == expected


def test_a_declaration_that_names_an_unknown_setting_is_refused():
    with pytest.raises(TypeError, match="no setting scael"):
        replace(toy.PIPELINE, product_settings=frozenset({"scael"}))
