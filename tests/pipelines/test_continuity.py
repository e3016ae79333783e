"""Frozen and jumping imagery is suspect, and weather is not."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from opsd.pipelines.continuity import Glimpse, glimpse, movement, suspicion
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.simulate.scenes import samples
from opsd.times import HOUR
from tests.imagers.real_granules import real_images, squares

START = datetime(2025, 1, 15, tzinfo=UTC)
C12 = np.eye(6)[3]


@cache
def day():
    return [
        glimpse(sample.scene()) for sample in samples("tropopause", [START + n * HOUR for n in range(30)])
    ]


def shifted(scene, kelvin):
    return replace(scene, kelvin=scene.kelvin + np.reshape(kelvin, (-1, 1, 1)))


def suspect_hours(scenes):
    return [hour for hour, scene in enumerate(scenes) if suspicion(scene, scenes[max(hour - 12, 0) : hour])]


def with_fault(hours, kelvin):
    return [shifted(scene, kelvin) if hour in hours else scene for hour, scene in enumerate(day())]


@pytest.mark.parametrize(
    "kelvin", [10 * C12, -10 * C12, 10 * np.eye(6)[5], -8 * np.eye(6)[0], 8, [0, 0, 30, 30, 30, 0]]
)
@pytest.mark.parametrize("hours", [[14], [14, 15, 16, 17], [4, 9, 14]])
def test_the_bad_hours_are_suspect_and_the_sound_ones_after_them_are_not(hours, kelvin):
    assert suspect_hours(with_fault(hours, kelvin)) == hours


def test_a_lasting_recalibration_is_suspect_for_seven_hours():
    scenes = with_fault(range(14, 30), 10 * C12)
    assert suspect_hours(scenes) == list(range(14, 21))
    assert suspicion(scenes[14], scenes[:14]).startswith("jumped: C12 by up to")


def test_a_missing_hour_or_channel_hides_no_jump():
    *before, last, _, bad = with_fault([14], 10 * C12)[:15]
    assert "C12" in suspicion(bad, [*before, shifted(last, [np.nan, 0, 0, 0, 0, 0])])


def test_a_stuck_feed_is_suspect_for_as_long_as_it_is_stuck():
    scenes = [
        replace(scene, kelvin=day()[4].kelvin) if 4 < hour < 22 else scene for hour, scene in enumerate(day())
    ]
    assert suspect_hours(scenes) == list(range(5, 22))
    assert suspicion(scenes[9], scenes[:9]) == "frozen: all channels as in the scan of 2025-01-15T04:00Z"


def test_half_of_one_channel_may_be_frozen():
    kelvin = day()[11].kelvin.copy()
    kelvin[1, :15] = day()[0].kelvin[1, :15]
    assert suspicion(replace(day()[11], kelvin=kelvin), day()[:11]).startswith("frozen: C10 as in")


def test_another_satellite_is_no_jump():
    (other,) = samples("tropopause", [START + 5 * HOUR], satellite="FY-4B")
    assert suspicion(glimpse(other.scene()), day()[:5]) == ""


@pytest.mark.parametrize("side", [0.25, 2, 10])
def test_simulated_days_pass_in_small_boxes(side):
    box = ProfileSettings(south=30, north=30 + side, west=100, east=100 + side)
    slots = [START + hour * HOUR for hour in range(26)]
    assert suspect_hours([glimpse(sample.scene()) for sample in samples("profiles", slots, 0, box)]) == []


def margins(pairs):
    """How many times further the channels could have moved: together with others, and alone."""
    nearness = [np.abs(moved) / limits for moved, limits in (movement(*pair) for pair in pairs)]
    return 1 / np.max(nearness, axis=(0, 2))


def test_a_real_year_at_one_point_passes(real_data):
    """Run with -s for the margins. Rows that are three or more hours apart are taken as one hour apart."""
    rows = pd.read_csv(real_data / "fy4/fy4a_one_point_2021.csv.gz").filter(regex=r"^C\d")
    place = np.array([29.4]), np.array([80.8])
    year = [
        Glimpse(np.datetime64(hour, "h"), "FY-4A", "", tuple(rows), *place, kelvin[:, None, None])
        for hour, kelvin in enumerate(rows.values)
    ]
    found = margins(pairwise(year))
    print(f"{len(year) - 1} changes: {found.round(1)}")
    assert found.min() > 1.2


@pytest.mark.parametrize("side_km", [100, 200, 400, 800])
def test_real_scenes_pass_when_they_move_by_200_km_in_an_hour(real_data, side_km):
    """Run with -s for the margins. No two real scans of one place were at hand."""
    for satellite, (images, km) in real_images(real_data).items():
        side, shift, kelvin = round(side_km / km), round(200 / km), np.array(list(images.values()))
        nodes = np.linspace(0, side - 1, 10).astype(int)
        axes = [nodes * km / 111] * 2

        def glimpses(
            pixels, hour, nodes=nodes, axes=axes, side=side, channels=tuple(images), satellite=satellite
        ):
            parts = (part[:, nodes][:, :, nodes] for part in squares(pixels, side))
            return [Glimpse(np.datetime64(hour, "h"), satellite, "", channels, *axes, part) for part in parts]

        moves = (kelvin[:, shift:], kelvin[:, :-shift]), (kelvin[..., shift:], kelvin[..., :-shift])
        pairs = [pair for old, new in moves for pair in zip(glimpses(old, 0), glimpses(new, 1), strict=True)]
        print(f"{satellite}, {len(pairs)} boxes of {side_km} km: {(found := margins(pairs)).round(1)}")
        assert found.min() > 1.2
        assert not any(suspicion(new, [old]) for old, new in pairs[::10])
