import json

import numpy as np
import pytest
from pyproj import Geod

from opsd.imagers.agri import disk_view
from opsd.simulate.ami import VIEWS
from tests.imagers.real_granules import NSMC_TABLE


@pytest.mark.parametrize(("longitude", "expected"), [(104.7, NSMC_TABLE[2:4]), (105.0, NSMC_TABLE[4:])])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (183, 0), (300, 517)])
def test_agri_pixels_match_the_published_formula(longitude, expected, top, left):
    view = disk_view(longitude).crop((slice(top, 1275), slice(left, 2748)))
    np.testing.assert_allclose(
        view.to_pixels(*NSMC_TABLE[:2]), expected - [[top], [left]], atol=0.001, rtol=0
    )


@pytest.mark.parametrize(
    ("area", "block", "points"),
    [
        ("fd020ge", "fd020ge_ir105_202609281200_published", "pixels"),
        ("ela020ge", "ela020ge_kma_latlon", "pixels"),
        ("la020ge", "la020ge_202507190534_header_corner", "pixels"),
        ("ko020lc", "ko020lc", "kma_corners"),
        ("ea020lc", "ea020lc", "pixels"),
    ],
)
def test_ami_pixels_lie_where_kma_says(real_data, area, block, points):
    for pixel in json.loads((real_data / "gk2a" / "expected.json").read_text())[block][points]:
        lat, lon = VIEWS[area].view.to_degrees(pixel["row"], pixel["col"])
        assert Geod(ellps="WGS84").inv(lon, lat, pixel["lon"], pixel["lat"])[2] < 15


def test_space_and_the_far_side_have_no_position():
    view = disk_view(104.7)
    assert np.isnan(view.to_degrees(0, 0)).all()
    assert not np.isfinite(view.to_pixels(30, -75)).any()
