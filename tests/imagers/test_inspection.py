"""Flat and striped images are refused, bad lines are left out, and real weather passes."""

import h5py
import numpy as np
import pytest

from opsd.errors import BadInputError, Refusal
from opsd.imagers import inspection
from opsd.imagers.agri import read_agri
from opsd.imagers.inspection import COLUMNS
from opsd.science.grids import regular_grid
from opsd.simulate import ami
from tests.imagers.granules import GRID, SECTOR, SLOT, assert_refused, kelvin, read
from tests.imagers.real_granules import FY4B_START, real_images, squares, wrap_fy4b

LINES, ACROSS = np.indices(SECTOR.view.shape)
NOISE = 0.1 * np.random.default_rng(0).standard_normal(LINES.shape)
WEATHER = kelvin(*SECTOR.view.to_degrees(LINES, ACROSS)) + NOISE
MIDDLE = len(LINES) // 2


def channel(folder, pixels, area=SECTOR):
    return ami.write_channel(folder, SLOT, "ir105", pixels, area)


@pytest.mark.parametrize(
    ("pixels", "words"),
    [
        (np.array(250.0), "ir105 is flat"),
        (np.where(ACROSS < 20, 250, WEATHER), "flat in part"),
        (np.where(LINES < MIDDLE, 250, WEATHER), "lines are constant"),
        (WEATHER + 5 * (LINES % 4 == 0), "striped"),
        (WEATHER + 5 * (ACROSS % 2), "striped"),
        (WEATHER + 20 * (LINES % 16 == 0), "striped"),
        (WEATHER + 20 * (LINES > MIDDLE), "seam"),
    ],
)
def test_what_is_not_weather_is_refused(tmp_path, pixels, words):
    assert_refused(channel(tmp_path, pixels), Refusal.IMPLAUSIBLE, words)


def test_a_large_box_of_nothing_but_noise_is_flat():
    kelvin, beside = 250 + 0.2 * np.random.default_rng(0).standard_normal((2, 320, COLUMNS))
    with pytest.raises(BadInputError, match="flat"):
        inspection.bad_lines("C12", kelvin, beside, width=760)


@pytest.mark.parametrize("line", [WEATHER - 25, 255])
def test_one_bad_line_costs_only_the_nodes_near_it(tmp_path, line):
    sound = read(channel(tmp_path, WEATHER))["ir105"].values
    lines, _ = SECTOR.view.to_pixels(*np.meshgrid(GRID.lat, GRID.lon, indexing="ij"))
    damaged = read(channel(tmp_path, np.where(LINES == MIDDLE, line, WEATHER)))["ir105"].values
    assert np.isnan(damaged[np.abs(lines - MIDDLE) < 1]).all()
    assert np.isfinite(damaged[np.abs(lines - MIDDLE) > 6]).all()
    np.testing.assert_array_equal(damaged, np.where(np.isnan(damaged), np.nan, sound))


def test_a_calm_sea_passes_in_a_small_box(tmp_path):
    """No structure at all, under the least noise that AMI has."""
    assert read(channel(tmp_path, 298 + 0.3 * NOISE))["ir105"].notnull().all()


def test_one_bad_detector_of_four_is_found_in_the_real_scene(tmp_path, real_data):
    path = wrap_fy4b(real_data, tmp_path)
    assert read_agri(path, regular_grid(30, 30.5, 90, 90.5, 0.5, 0.5), FY4B_START).notnull().all()
    with h5py.File(path, "r+") as file:
        image, table = file["Data/NOMChannel13"], file["Calibration/CALChannel13"][:]
        counts = image[::4]
        is_filled = counts < table.size
        colder = np.searchsorted(-table[1:], 4 - table[counts[is_filled]])
        counts[is_filled] = colder
        image[::4] = counts
    assert_refused(path, Refusal.IMPLAUSIBLE, "C13 is striped")


@pytest.mark.parametrize("side", [64, 128, 256, 350])
def test_every_part_of_the_real_scenes_passes_with_a_margin(real_data, side):
    """Run with -s for the margins: how many times further each measure could go before it is refused."""
    columns = np.linspace(0, side - 2, COLUMNS).astype(int)
    for satellite, (images, _) in real_images(real_data).items():
        nearness = []
        for name, image in images.items():
            for part in squares(image, side):
                pixels, beside = part[:, columns], part[:, columns + 1]
                assert not inspection.bad_lines(name, pixels, beside, side).any()
                rough, smooth = inspection.roughness(pixels, beside)
                flat = inspection.least_spread(side**2) / inspection.spread(pixels)
                step = np.abs(inspection.line_steps(pixels)).max() / inspection.greatest_step(side)
                nearness.append((flat, rough / inspection.most_roughness(smooth), step))
        margins = 1 / np.max(nearness, axis=0)
        print(f"{satellite}, {len(nearness)} of {side} pixels: flat, rough, step {margins.round(1)}")
        assert margins.min() > 1.2
