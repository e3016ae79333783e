"""`prepare`, `process` and `plot`, which need no daemon."""

from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from opsd.formats.netcdf import from_bytes
from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, TW3


@pytest.mark.parametrize(("pipeline", "table"), [("tropopause", TROPOPAUSE), ("profiles", PROFILES)])
def test_process_gives_the_daemons_product(rig, pipeline, table):
    paths = rig.configure(table).deliver(pipeline=pipeline)
    (made,) = rig.opsd("process", pipeline, *paths, "--out", rig.folder / "out").out.split()
    assert not (rig.folder / "state").exists()
    rig.run()
    xr.testing.assert_identical(from_bytes(Path(made).read_bytes()), rig.product(pipeline=pipeline))
    rig.opsd("prepare", pipeline, *paths, "--out", rig.folder / "scene.nc")
    for file in (made, rig.folder / "scene.nc"):
        rig.opsd("plot", file, "--out", rig.folder / "map.png")
        assert (rig.folder / "map.png").read_bytes().startswith(b"\x89PNG")


def test_a_station_file_gives_one_scene_and_a_product_for_each_month(rig):
    rows = pd.read_csv(files("opsd") / "simulate/data/US-Tw3_hourly.csv.gz", comment="#", nrows=1000)
    rows.to_csv(path := rig.inbox / "US-Tw3.csv", index=False)
    rig.configure(TW3).opsd("prepare", "stations", path, "--out", rig.folder / "scene.nc")
    made = rig.opsd("process", "stations", path, "--out", rig.folder / "out").out.split()
    rig.run()
    assert len(made) == len(rig.revisions("stations")) > 1
    scene = xr.load_dataset(rig.folder / "scene.nc")
    assert scene.indexes["time"].is_unique
    assert scene.Ta.count() == sum(xr.load_dataset(file).Ta_observed.count() for file in made)


def test_mistakes_name_the_file_and_write_nothing(rig):
    (first,), (second,), out = rig.deliver(), rig.deliver(NOON - HOUR), rig.folder / "scene.nc"
    assert "several hours" in rig.opsd("prepare", "tropopause", first, second, "--out", out, status=2).err
    assert "one of the inputs" in rig.opsd("prepare", "tropopause", first, "--out", first, status=2).err
    assert (
        "not that of a profiles input" in rig.opsd("prepare", "profiles", first, "--out", out, status=1).err
    )
    assert first.name in rig.opsd("plot", first, "--out", rig.folder / "map.png", status=1).err
    first.write_bytes(first.read_bytes()[:9999])
    assert first.name in rig.opsd("prepare", "tropopause", first, "--out", out, status=1).err
    assert not out.exists()
