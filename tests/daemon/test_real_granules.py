"""Real FY-4B and GK2A scenes, through the daemon and the bundled model, into a bucket."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from opsd.contract.product import has
from opsd.formats.netcdf import from_bytes
from opsd.imagers.ami import read_view
from opsd.pipelines.tropopause.infer import Flag
from opsd.times import HOUR
from tests.daemon.rig import TROPOPAUSE
from tests.imagers.real_granules import (
    FY4B_START,
    TYPHOON_BOX,
    TYPHOON_HOUR,
    fy4b_expected,
    restamp_gk2a,
    wrap_fy4b,
)
from tests.servers import new_bucket

OVER_THE_TYPHOON = TROPOPAUSE + "".join(f"{side} = {value}\n" for side, value in TYPHOON_BOX.items())


def assert_whole_and_unverified(product):
    flags = product.quality_flag.values
    assert np.isfinite(product.tropopause_pressure).all()
    assert has(flags, Flag.UNVERIFIED).all()
    assert (flags == Flag.UNVERIFIED).mean() > 0.98
    assert "opsd_simulated" not in product.attrs


def test_the_real_fy4b_scene_gives_a_product(rig, real_data, s3_endpoint, check_cf):
    path = wrap_fy4b(real_data, rig.inbox)
    rig.now = FY4B_START + HOUR / 3
    rig.configure(store=new_bucket(s3_endpoint), simulated=False).run()
    scene = from_bytes(rig.store.get("scenes/tropopause/2025/02/26/tropopause_20250226T0700Z.nc"))
    expected = fy4b_expected(real_data, scene.lat.values, scene.lon.values)
    np.testing.assert_allclose(scene.brightness_temperature, expected, atol=0.05, rtol=0)
    product = rig.product(FY4B_START)
    assert_whole_and_unverified(product)
    # In GFS's winter states the surface lies at 150 to 400 hPa over northern Tibet, and higher to the south.
    north, south = (product.tropopause_pressure.sel(lat=lat).mean() for lat in (38, 26))
    assert south < north
    assert 150 < north < 400

    rig.opsd("prepare", "tropopause", path, "--out", rig.folder / "scene.nc")
    xr.testing.assert_equal(xr.load_dataset(rig.folder / "scene.nc"), scene)
    rig.opsd("process", "tropopause", path, "--out", rig.folder / "out")
    (written,) = (rig.folder / "out").glob("*.nc")
    xr.testing.assert_equal(from_bytes(Path(written).read_bytes()), product)
    check_cf(written)


def test_the_original_gk2a_files_give_a_product_once_all_are_there(rig, real_data, s3_endpoint):
    *early, last = restamp_gk2a(real_data, rig.folder)
    rig.now = TYPHOON_HOUR + HOUR / 4
    rig.configure(OVER_THE_TYPHOON, store=new_bucket(s3_endpoint), simulated=False)
    for path in early:
        path.rename(rig.inbox / path.name)
    rig.run()
    assert rig.revisions() == {}
    assert "wv073" in rig.explain(TYPHOON_HOUR)["reason"]

    last.rename(rig.inbox / last.name)
    rig.run()
    product = rig.product(TYPHOON_HOUR)
    assert_whole_and_unverified(product)
    assert (product.satellite, product.scan, product.lon[-1]) == ("GK2A", "LA", 150.625)
    # The tropical tropopause.
    assert 85 < product.tropopause_pressure.median() < 150


@pytest.mark.parametrize(("place", "pixel"), [("upperleft", 0), ("center", 249.5), ("lowerright", 499)])
def test_each_gk2a_file_lies_where_its_header_says(real_data, place, pixel):
    paths = list((real_data / "gk2a" / "original_la").glob("*.nc"))
    assert len(paths) == 10
    for path in paths:
        with h5py.File(path) as file:
            lat, lon = (np.degrees(file.attrs[f"image_{place}_{axis}"]) for axis in ("latitude", "longitude"))
            found = read_view(file, (500, 500)).to_pixels(lat, lon)
        assert np.abs(np.subtract(found, pixel)).max() < 1
