import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr

from opsd.errors import Refusal
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.science.grids import PRESSURE_LEVELS, profile_grid
from opsd.simulate import ami
from tests.imagers.granules import (
    GRID,
    NODES,
    SECTOR,
    SLOT,
    assert_refused,
    atmosphere,
    read,
    replace_variable,
    set_attributes,
    stored,
    write,
    write_profiles,
)

NAMES = {"air_temperature": "T_profile", "mixing_ratio": "Q_profile", "relative_humidity": "RH_profile"}


@pytest.fixture
def path(tmp_path):
    return write_profiles(tmp_path)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return read(write_profiles(tmp_path_factory.mktemp("usual")))


@pytest.mark.parametrize("area", ["fd060ge", "ko020lc"])
def test_profiles_reach_the_grid_and_the_27_levels(tmp_path, area):
    area = ami.VIEWS[area]
    storage = ami.STORAGE | {"chunksizes": (100, 100, 18)}
    part = read(write_profiles(tmp_path, area, window=area.window(GRID), storage=storage))
    for name, field in zip(NAMES, atmosphere(PRESSURE_LEVELS), strict=True):
        np.testing.assert_allclose(part[name], field(*NODES), atol=0.02, rtol=0)
    assert part.coverage == 1


def test_levels_may_run_either_way(tmp_path, usual):
    xr.testing.assert_equal(read(write_profiles(tmp_path, levels=ami.AAP_LEVELS[::-1])), usual)


def test_the_level_axis_may_come_first(path, usual):
    for name in NAMES.values():
        replace_variable(path, name, data=np.moveaxis(stored(path, name), 2, 0))
    xr.testing.assert_equal(read(path), usual)


@pytest.mark.parametrize(
    ("variable", "spellings"),
    [
        ("T_profile", ["Kelvin", "deg_K", "°K", "[K]", "degrees K"]),
        ("Q_profile", ["g kg-1", "g kg^-1", "g·kg⁻¹", "g.kg-1", "(g/Kg)", "g per kg", "1e-3"]),
        ("RH_profile", ["Percent", "％", "%RH", "[%]"]),  # noqa: RUF001
        ("pressure_levels", ["millibars", "hectopascal", "[hPa]"]),
    ],
)
def test_any_ordinary_spelling_of_a_unit_is_taken(path, usual, variable, spellings):
    for units in spellings:
        set_attributes(path, variable, {"units": units})
        xr.testing.assert_equal(read(path), usual)


def test_packing_and_units_come_from_the_file(path, usual):
    set_attributes(path, "T_profile", {"units": "degC", "add_offset": -273.15})
    set_attributes(path, "Q_profile", {"units": "kg kg**-1", "scale_factor": 5e-7})
    set_attributes(path, "pressure_levels", {"units": "Pa", "scale_factor": 0.01})
    replace_variable(path, "RH_profile", data=stored(path, "RH_profile") / 1e4)
    set_attributes(path, "RH_profile", {"units": "1", "scale_factor": None, "add_offset": None})
    xr.testing.assert_allclose(read(path), usual, atol=1e-3)


@pytest.mark.parametrize("word", [65535, 65524])
def test_levels_below_ground_stay_missing(path, usual, word):
    with h5py.File(path, "r+") as file:
        file["T_profile"][:, :, 43:] = word
    temperature = read(path)["air_temperature"].values
    above = ami.AAP_LEVELS[42] >= PRESSURE_LEVELS
    assert np.isnan(temperature[~above]).all()
    np.testing.assert_allclose(temperature[above], usual["air_temperature"][above], atol=0.02, rtol=0)


def test_one_impossible_value_is_dropped(path):
    row, column = (int(axis) for axis in SECTOR.view.to_pixels(36, 126))
    with h5py.File(path, "r+") as file:
        file["T_profile"][row, column, 37] = 100
    missing = np.argwhere(np.isnan(read(path)["air_temperature"].values))
    assert [(PRESSURE_LEVELS[level], y, x) for level, y, x in missing] == [(500, 8, 8), (450, 8, 8)]


@pytest.mark.parametrize(
    ("place", "changes", "reason", "words"),
    [
        ("T_profile", {"scale_factor": None}, Refusal.FOREIGN, "'scale_factor' of T_profile"),
        ("Q_profile", {"units": None}, Refusal.FOREIGN, "'units' of Q_profile"),
        ("Q_profile", {"units": "ppmv"}, Refusal.AMBIGUOUS, "ppmv"),
        ("T_profile", {"scale_factor": 0.1}, Refusal.IMPLAUSIBLE, "T_profile is outside"),
        ("Q_profile", {"units": "kg/kg"}, Refusal.IMPLAUSIBLE, "Q_profile is outside"),
        ("Q_profile", {"scale_factor": 5e-7}, Refusal.IMPLAUSIBLE, "RH_profile averages"),
        ("RH_profile", {"scale_factor": 1e-4}, Refusal.IMPLAUSIBLE, "RH_profile averages"),
        ("pressure_levels", {"scale_factor": None}, Refusal.IMPLAUSIBLE, "scale_factor"),
        ("pressure_levels", {"units": "Pa"}, Refusal.IMPLAUSIBLE, "pressure_levels"),
        ("gk2a_imager_projection", {"line_offset": None}, Refusal.FOREIGN, "line_offset"),
    ],
)
def test_what_is_lacking_or_senseless_is_refused_by_name(path, place, changes, reason, words):
    assert_refused(set_attributes(path, place, changes), reason, words)


def test_levels_listed_upside_down_are_refused(tmp_path):
    path = ami.write_profiles(tmp_path, SLOT, PRESSURE_LEVELS[::-1], *atmosphere(PRESSURE_LEVELS), SECTOR)
    assert_refused(path, Refusal.IMPLAUSIBLE, "order of pressure_levels")


def test_levels_must_match_the_profiles(path):
    replace_variable(path, "pressure_levels", data=stored(path, "pressure_levels")[1:])
    assert_refused(path, Refusal.AMBIGUOUS, "53 pressure_levels")


def test_a_file_over_part_of_the_grid_serves_that_part(path, usual):
    part = read(path, ProfileSettings(south=30, north=42, west=120, east=133))
    assert 0.1 < part.coverage < 0.2
    xr.testing.assert_equal(part.isel(lat=slice(16, 33), lon=slice(16, 37)), usual)


def test_memory_follows_the_chunk_and_not_the_image(tmp_path):
    area, box = ami.VIEWS["ea020lc"], ProfileSettings(south=30, north=45, west=115, east=135)
    columns = (field(np.zeros((1, 1)), np.zeros((1, 1))) for field in atmosphere(ami.AAP_LEVELS))
    rows, across = area.window(profile_grid(30, 45, 115, 135))
    window = slice(rows.start, rows.start + 200), slice(across.start + 200, across.start + 400)
    storage = ami.STORAGE | {"chunksizes": (130, 150, 54)}
    path = ami.write_profiles(tmp_path, SLOT, ami.AAP_LEVELS, *columns, area, window=window, storage=storage)
    read(path, box)
    tracemalloc.start()
    try:
        read(path, box)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # One variable is 842 MB, and 88 MB within the box.
    assert peak < 30e6


@pytest.mark.parametrize(("code", "expected"), [(0, 1), (1, 1), (2, 0), (3, np.nan), (255, np.nan)])
def test_zero_is_cloud_in_kmas_mask(tmp_path, code, expected):
    path = write("cld", tmp_path)
    with h5py.File(path, "r+") as file:
        file["CLD"][:30] = code
    np.testing.assert_array_equal(read(path)["cld"][-3:], np.full((3, 21), expected))


@pytest.mark.parametrize("area", ["ela020ge", "ko020lc"])
def test_the_cloud_mask_is_placed_in_both_projections(tmp_path, area):
    area = ami.VIEWS[area]

    def cloudy(lat, lon):
        return (lat > 36.1) ^ (lon > 126.1)

    path = ami.write_cloud_mask(tmp_path, SLOT, cloudy, area, window=area.window(GRID))
    np.testing.assert_array_equal(read(path)["cld"], cloudy(*NODES))
