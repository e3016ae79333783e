"""What 0.1.0 stored still opens. `write_site.py` tells the story of this site."""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from opsd.formats.netcdf import from_bytes
from opsd.pipelines import PIPELINES
from opsd.registry.bundle import Traits
from opsd.registry.registry import Registry
from opsd.times import HOUR
from tests.daemon.rig import NOON
from tests.daemon.test_stations import MARCH

QUEUED, WITHDRAWN, REVISED, UNSENT = (NOON - age * HOUR for age in (3, 2, 1, 0))
OWN_MODEL = "tropopause-04d27432daf6"


@pytest.fixture
def old(rig):
    with tarfile.open(Path(__file__).with_name("site-0.1.0.tar.xz")) as archive:
        archive.extractall(rig.folder, filter="data")
    # Here it has another path than the ledger knows, and would be a new file.
    (rig.inbox / "A.csv").rename(rig.folder / "A.csv")
    return rig


def objects(rig):
    return {key: rig.store.get(key) for key in rig.store.list("") if key.endswith((".nc", "withdrawn.json"))}


def states(rig, pipeline):
    return [slot["state"] for slot in rig.json("slots", pipeline, "--from", QUEUED)]


def test_reports_read_it_before_the_daemon_has_started(old):
    status = old.json("status")
    assert status["pipelines"]["profiles"]["paused"]["reason"] == "calibration"
    # A scene, its product, and the pause, which only the ledger has known so far.
    assert status["store"]["unsent"] == 3
    assert states(old, "tropopause") == ["published", "withdrawn", "published", "publishing"]
    assert "another release" in old.explain(REVISED)["stale"]


def test_it_gets_the_bundled_model_for_real_input_and_keeps_its_own_on_top(old):
    old.run()
    registry = Registry(old.folder / "state" / "models")
    assert registry.select("tropopause", Traits(month=7, satellite="FY-4B")).manifest.stand_in
    assert registry.active("tropopause")[0].id == OWN_MODEL


def test_the_first_run_finishes_what_was_under_way_and_touches_nothing_else(old):
    before = objects(old)
    staged = {blob.name for blob in (old.folder / "state" / "blobs").iterdir()}
    published = {event["key"][-17:-3] for event in old.run().events("product_published")}
    assert published == {"20250115T0900Z", "20250115T1200Z"}
    assert hashlib.sha256(old.store.get(old.latest()["key"])).hexdigest() in staged
    assert set(before.values()) <= set(objects(old).values())
    assert old.revisions() == {"20250115T0900Z": 2, "20250115T1100Z": 2, "20250115T1200Z": 1}
    assert (old.revisions("profiles"), old.revisions("stations")) == ({"20250115T1100Z": 1}, {"202403": 2})
    assert [request["state"] for request in old.json("requests")] == ["done"]
    assert states(old, "tropopause") == ["published", "withdrawn", "published", "published"]
    assert states(old, "profiles")[-2:] == ["published", "held"]


@pytest.mark.parametrize(
    ("pipeline", "station", "slot", "variable"),
    [
        ("tropopause", "", REVISED, "tropopause_pressure"),
        ("profiles", "", REVISED, "air_temperature"),
        ("stations", "A", MARCH, "Ta"),
    ],
)
def test_its_scenes_and_models_give_its_values_again(old, pipeline, station, slot, variable):
    before = old.product(slot, pipeline, station)
    old.opsd("resume", pipeline)
    old.reprocess(
        "--only", "all", "--model", before.model, "--wait", pipeline=pipeline, start=slot, end=slot + HOUR
    )
    after = old.product(slot, pipeline, station)
    assert after.revision == before.revision + 1
    # Another processor may round the last packed digit the other way.
    np.testing.assert_allclose(after[variable].squeeze(), before[variable], atol=0.05)


@pytest.mark.parametrize(
    ("pipeline", "station", "slot", "variable", "point"),
    [
        ("tropopause", "", REVISED, "flight_level", {"lat": 30, "lon": 90}),
        ("profiles", "", REVISED, "air_temperature", {"lat": 35, "lon": 127}),
        ("stations", "A", MARCH, "Ta", {}),
    ],
)
def test_its_products_are_drawn_and_extracted(old, pipeline, station, slot, variable, point):
    where = ("--station", station) if station else ("--point", *point.values())
    old.opsd("plot", pipeline, slot, *where, "--out", old.folder / "a.png")
    span = "--from", slot, "--to", PIPELINES[pipeline].calendar.following(slot)
    old.opsd("extract", pipeline, *where, *span, "--variable", variable, "--out", old.folder / "a.nc")
    series = from_bytes((old.folder / "a.nc").read_bytes())[variable].squeeze()
    np.testing.assert_array_equal(series, old.product(slot, pipeline, station)[variable].sel(point))


def test_its_store_alone_makes_a_ledger(old):
    old.path.write_text(old.path.read_text().replace('"state"', '"new"'))
    old.opsd("ledger", "rebuild", "--take-over")
    assert states(old, "tropopause")[:3] == ["published", "withdrawn", "published"]
    assert OWN_MODEL in [model["id"] for model in old.json("models", "list") if model["state"] == "active"]
    for key, data in objects(old).items():
        assert from_bytes(data).variables if key.endswith(".nc") else json.loads(data)["reason"] == "striping"
