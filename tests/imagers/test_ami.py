import json

import h5py
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from opsd.errors import Refusal
from opsd.imagers.ami import CALIBRATIONS, word_table
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.simulate import ami
from tests.imagers.granules import (
    GRID,
    NODES,
    SECTOR,
    SLOT,
    assert_refused,
    kelvin,
    read,
    set_attributes,
    write,
)
from tests.imagers.real_granules import GK2A_WINDOW, gk2a_errors


@pytest.fixture
def expected(real_data):
    return json.loads((real_data / "gk2a" / "expected.json").read_text())


def test_the_real_window_matches_the_reference_within_a_millikelvin_and_a_metre(real_data):
    kelvins, metres = gk2a_errors(real_data)
    assert kelvins.max() < 0.001
    assert metres.max() < 1


def test_the_real_window_serves_a_box_around_it_and_no_other(real_data):
    path = real_data / "gk2a" / GK2A_WINDOW
    part = read(path, ProfileSettings(south=15, north=17, west=177, east=179))
    assert np.argwhere(np.isfinite(part["ir105"].values)).tolist() == [[3, 2], [3, 3], [3, 4]]
    assert "opsd_simulated" not in part.attrs
    assert_refused(path, Refusal.COVERAGE, "latitude 15.8 and longitude 177.8", ProfileSettings())


def test_calibration_reproduces_kmas_table(real_data, expected):
    published = np.loadtxt(real_data / "gk2a" / "ir105_conversion.txt")[:, 1]
    used = np.flatnonzero(published > 150.001)[1:]
    np.testing.assert_allclose(word_table(CALIBRATIONS["ir105"])[used], published[used], atol=0.0002, rtol=0)
    for channel, pairs in expected["dn_to_bt"]["channels"].items():
        for pair in pairs:
            assert word_table(CALIBRATIONS[channel])[pair["dn"]] == pytest.approx(
                pair["bt_formula"], abs=0.0002
            )


@pytest.mark.parametrize("area", ["fd020ge", "ela020ge", "la020ge", "ea020lc", "ko020lc"])
def test_every_view_gives_the_field(tmp_path, area):
    area = ami.VIEWS[area]
    path = ami.write_channel(tmp_path, SLOT, "wv063", kelvin, area, window=area.window(GRID))
    np.testing.assert_allclose(read(path)["wv063"], kelvin(*NODES), atol=0.04, rtol=0)


@pytest.mark.filterwarnings("ignore")
def test_satpy_reads_the_same_pixels_at_the_same_places(tmp_path):
    from satpy import Scene

    area = ami.VIEWS["fd020ge"]
    window = area.window(GRID)
    noise = np.random.default_rng(0).uniform(230, 290, area.view.crop(window).shape)
    path = ami.write_channel(tmp_path, SLOT, "ir105", noise, area, window=window)
    theirs = Scene([str(path)], reader="ami_l1b", reader_kwargs={"calib_mode": "file"})
    theirs.load(["IR105"])
    columns, rows = theirs["IR105"].area.get_array_coordinates_from_lonlat(*NODES[::-1])
    expected = map_coordinates(
        theirs["IR105"][window].values, [rows - window[0].start, columns - window[1].start], order=1
    )
    # satpy inverts Planck's law at a rounded wavelength, which is worth 0.004 K here.
    np.testing.assert_allclose(read(path)["ir105"], expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("word", [6058 + 2**14, 2**15, 6058 + 3 * 2**14, 8190, 0])
def test_flagged_saturated_and_radiance_free_pixels_are_missing(tmp_path, word):
    path = write("ir105", tmp_path)
    row, column = (int(axis) for axis in SECTOR.view.to_pixels(36, 126))
    with h5py.File(path, "r+") as file:
        file["image_pixel_values"][row, column] = word
    assert np.argwhere(np.isnan(read(path)["ir105"].values)).tolist() == [[8, 8]]


def test_the_files_own_coefficients_are_used(tmp_path):
    path = set_attributes(write("ir105", tmp_path), "/", {"Teff_to_Tbb_c0": CALIBRATIONS["ir105"].c0 + 2})
    np.testing.assert_allclose(read(path)["ir105"], kelvin(*NODES) + 2, atol=0.03, rtol=0)


def test_table_3_1_moves_the_wavenumber_of_ir133(tmp_path):
    path = write("ir133", tmp_path)
    before = read(path)["ir133"]
    after = read(set_attributes(path, "/", {"calibration_table_version": "v.3.1_20191115"}))["ir133"]
    assert ((before - after > 0.05) & (before - after < 0.15)).all()


@pytest.mark.parametrize(
    ("header", "reason", "words"),
    [
        ({"sub_longitude": 128.2}, Refusal.IMPLAUSIBLE, "sub_longitude"),
        ({"coff": None}, Refusal.FOREIGN, "coff"),
        ({"cfac": None}, Refusal.FOREIGN, "cfac"),
        ({"lfac": 0.0}, Refusal.IMPLAUSIBLE, "lfac"),
        ({"DN_to_Radiance_Gain": None}, Refusal.FOREIGN, "DN_to_Radiance_Gain"),
        ({"DN_to_Radiance_Gain": 0.0}, Refusal.IMPLAUSIBLE, "DN_to_Radiance_Gain"),
    ],
)
def test_a_wrong_header_is_refused_by_name(tmp_path, header, reason, words):
    assert_refused(set_attributes(write("ir105", tmp_path), "/", header), reason, words)


def test_another_channels_name_is_refused(tmp_path):
    path = write("ir105", tmp_path)
    assert_refused(
        path.rename(path.with_name(path.name.replace("ir105", "ir112"))), Refusal.MISNAMED, "ir105"
    )


def test_a_lambert_file_is_dated_by_its_source(tmp_path):
    area = ami.VIEWS["ko020lc"]
    path = ami.write_channel(tmp_path, SLOT, "ir105", kelvin, area, window=area.window(GRID))
    assert_refused(
        path.rename(path.with_name(path.name.replace("0600.", "0700."))), Refusal.MISNAMED, "06:00"
    )
