import json

import numpy as np
import pytest
from pyproj import Geod

from opsd.formats.agri import disk_view
from opsd.simulate.ami import VIEWS

# NSMC's formula: latitude, longitude, then line and column from 104.7E and from 105.0E.
AGRI_TABLE = np.array(
    [
        [26, 70, 713.282, 595.310, 713.618, 589.823],
        [26, 104, 692.304, 1356.289, 692.314, 1348.913],
        [40, 70, 423.100, 721.334, 423.498, 716.680],
        [40, 104, 398.524, 1359.152, 398.535, 1353.004],
        [29.76, 99.62, 607.054, 1253.710, 607.118, 1246.666],
    ]
).T


@pytest.mark.parametrize(("longitude", "expected"), [(104.7, AGRI_TABLE[2:4]), (105.0, AGRI_TABLE[4:])])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (183, 0), (300, 517)])
def test_agri_pixels_match_the_published_formula(longitude, expected, top, left):
    view = disk_view(longitude).crop((slice(top, 1275), slice(left, 2748)))
    np.testing.assert_allclose(
        view.to_pixels(*AGRI_TABLE[:2]), expected - [[top], [left]], atol=0.001, rtol=0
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
