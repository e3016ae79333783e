"""PNG and GRIB 2 beside their NetCDF, through a product's life."""

import eccodes
import pandas as pd
import pytest

from opsd.errors import StoreError
from opsd.processing.make import draw
from opsd.storage.folder import FolderStore
from opsd.times import HOUR
from tests.daemon import test_stations as stations
from tests.daemon.rig import NOON, TROPOPAUSE
from tests.daemon.test_suspect_images import recalibrate

BOTH = TROPOPAUSE + 'outputs = ["png", "grib2"]\n'
STEM = "tropopause/2025/01/15/tropopause_20250115T1200Z"


def forms(rig):
    return {key.rpartition(".")[2] for key in rig.store.list("tropopause/") if key.startswith(STEM)}


def assert_grib_is_the_product(rig):
    grib = next(iter(eccodes.MemoryReader(rig.store.get(f"{STEM}.grib2"))))
    assert grib["average"] / 100 == pytest.approx(rig.product().tropopause_pressure.values.mean(), abs=0.01)


def extracted(rig, *words):
    rig.opsd("extract", *words, "--out", rig.folder / "out.csv")
    return pd.read_csv(rig.folder / "out.csv", index_col="time")


def test_outputs_follow_revision_withdrawal_and_a_change_of_settings(rig):
    rig.configure(BOTH).deliver()
    rig.deliver(NOON - 4 * HOUR)
    rig.run()
    notice = rig.latest()
    assert notice["outputs"] == {"png": f"{STEM}.png", "grib2": f"{STEM}.grib2"}
    assert [notice[key] for key in ("backfill", "simulated", "unverified", "overridden")] == [0, 1, 1, 0]
    picture = rig.store.get(f"{STEM}.png")
    rig.opsd("plot", "tropopause", "2025-01-15T12:20", "--out", rig.folder / "plot.png")
    assert (rig.folder / "plot.png").read_bytes() == picture

    rig.deliver(seed=1)
    rig.run()
    assert rig.store.get(f"{STEM}.png") not in (None, picture)
    assert_grib_is_the_product(rig)

    rig.configure().opsd("withdraw", "tropopause", "--from", NOON, "--to", NOON + HOUR, "--reason", "wrong")
    assert forms(rig) == set() and rig.latest()["backfill"]
    span = "--from", NOON - 6 * HOUR, "--to", NOON + HOUR
    table = extracted(rig, "tropopause", *span, "--point", 30, 91, "--variable", "flight_level")
    assert table["unverified"].to_dict() == {"2025-01-15T08:00:00Z": 1}
    assert "has no" in rig.opsd("plot", "tropopause", NOON, status=1).err

    rig.configure(TROPOPAUSE + 'outputs = ["grib2"]').reprocess("--wait", start=NOON)
    assert forms(rig) == {"nc", "grib2"}
    rig.configure().reprocess("--only", "all", "--wait", start=NOON)
    assert forms(rig) == {"nc"}


def test_an_output_outlives_a_failing_store_and_expires_with_its_product(rig, monkeypatch):
    def put(store, key, *rest):
        if key.endswith(".grib2"):
            raise StoreError("full")
        real_put(store, key, *rest)

    real_put, table = FolderStore.put, TROPOPAUSE + 'outputs = ["grib2"]\n[retention]\nproduct_days = 30'
    rig.configure(table).deliver()
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "put", put)
        rig.run(status=None)
    assert rig.latest() is None
    rig.run()
    assert_grib_is_the_product(rig)
    assert rig.product().revision == 1
    rig.now += 24 * 40 * HOUR
    rig.deliver(rig.now.replace(minute=0))
    rig.run()
    rig.run()
    assert forms(rig) == set()


def test_a_lost_output_is_found_and_made_again(rig):
    rig.configure(TROPOPAUSE + 'outputs = ["grib2"]').deliver()
    rig.run()
    rig.opsd("check", "--deep")
    rig.store.delete(f"{STEM}.grib2")
    assert f"{STEM}.grib2 is missing" in rig.opsd("check", "--deep", status=1).out
    rig.reprocess("--wait")
    assert_grib_is_the_product(rig)


def test_a_suspect_image_shows_in_the_picture_and_the_series_and_gives_no_grib(rig):
    rig.configure(BOTH).deliver(NOON - HOUR)
    recalibrate(*rig.deliver(), 10)
    rig.run()
    assert forms(rig) == {"nc", "png"}
    clean = rig.product()
    del clean.attrs["suspect_image"]
    assert rig.store.get(f"{STEM}.png") != draw(clean)
    span = "--from", NOON - HOUR, "--to", NOON + HOUR
    table = extracted(rig, "tropopause", *span, "--point", 30, 91, "--variable", "flight_level")
    assert table["suspect"].tolist() == [0, 1]


def test_the_record_is_published_though_a_picture_fails(rig, monkeypatch):
    monkeypatch.setattr("opsd.processing.make.draw", lambda product: 1 / 0)
    rig.configure(BOTH).deliver()
    rig.run()
    assert forms(rig) == {"nc", "grib2"} and "no png" in rig.explain()["reason"]


def test_a_stations_withdrawn_hours_are_in_no_output(rig):
    assert "outputs" in rig.configure(stations.table() + 'outputs = ["grib2"]').opsd("check", status=2).err
    rig.configure(stations.table() + 'outputs = ["png"]')
    air = stations.write(rig, "2024-03-05", 96)
    rig.run()
    picture = rig.store.get("stations/A/2024/A_202403.png")
    span = "--from", "2024-03-06T00", "--to", "2024-03-06T03"
    rig.opsd("withdraw", "stations", *span, "--reason", "wrong")
    rig.run()
    assert rig.store.get("stations/A/2024/A_202403.png") not in (None, picture)
    table = extracted(rig, "stations", *span, "--variable", "Ta", "Ta_observed")
    assert table["Ta_observed"].isna().all()
    assert len(table) == 3 and not table["Ta"].isin(air).any() and table["Ta_filled_share"].all()
