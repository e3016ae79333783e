"""The bundled model, on real measurements and on the lattices that it was trained on."""

from dataclasses import replace

import numpy as np
import pytest

from opsd.pipelines.tropopause.fields import grid_of, terrain_fields, zenith
from opsd.pipelines.tropopause.infer import infer, validate
from opsd.pipelines.tropopause.pretrained.inputs import Patch
from opsd.pipelines.tropopause.pretrained.network import LEVELS, summarise
from opsd.pipelines.tropopause.settings import TropopauseSettings
from scripts.pretraining.real_scenes import bias_shifts, flagged_shares, read_real
from tests.pipelines.tropopause.archives import simulated


@pytest.fixture(scope="module")
def real(real_data):
    return {imagery.satellite: imagery for imagery in read_real(real_data)}


def test_no_pattern_of_1_k_biases_moves_the_real_map_by_5_hpa(model, real):
    shifts = bias_shifts(real["FY-4B"], model.model)
    assert len(shifts) == 2**7
    assert shifts.max() < 5


@pytest.mark.parametrize("satellite", ["FY-4A", "FY-4B", "GK2A"])
def test_real_measurements_are_not_flagged_until_a_channel_is_10_k_out(model, real, satellite):
    as_measured, *warmed = flagged_shares(real[satellite][::10], model.model)
    assert as_measured < 0.02
    assert np.median(warmed) > 0.4


def test_a_scene_is_seen_at_the_scale_of_training(model, real):
    """The product follows what the network says of every fifth row and fourth column alone."""
    imagery, pretrained = real["FY-4B"], model.model
    smooth = replace(
        imagery, brightness=imagery.brightness[..., 2::5, 2::4].repeat(5, 2).repeat(4, 3)[..., :29, :55]
    )
    kelvin, lat = imagery.brightness[0, :, 2::5, 2::4], imagery.grid.lat[2::5]
    angles, elevation = (
        f[2::5, 2::4] for f in (zenith(imagery.grid, 105.0), terrain_fields(imagery.grid)[0])
    )
    patch = Patch("FY-4B", kelvin, angles, elevation, lat, season=56 / 365)
    coarse, _ = pretrained.estimate(pretrained.network.estimate(pretrained.features(patch)[None]))
    fine, _ = pretrained.predict(smooth)
    assert np.abs(fine[:, 2::5, 2::4] - coarse).mean() < 0.5 * np.abs(coarse - coarse.mean()).mean()


@pytest.mark.parametrize(("chance_of_high", "expected"), [(0.7, 100), (0.3, 280)])
def test_of_two_possible_tropopauses_the_estimate_is_the_likelier(chance_of_high, expected):
    above = np.select([LEVELS < 100, LEVELS < 280], [1e-4, chance_of_high], 1 - 1e-4)
    pressure, spread = summarise(np.log(above / (1 - above), dtype=np.float32)[None, :, None, None]).ravel()
    assert pressure == pytest.approx(expected, abs=12)
    assert spread == pytest.approx(180 * 0.3**0.5, rel=0.15)


@pytest.mark.parametrize("box", [(15, 17.5, 60, 62.5), (30.2, 33, 100.1, 103), (15, 65, 60, 180)])
def test_any_box_gets_a_product(model, box):
    settings = TropopauseSettings(**dict(zip(("south", "north", "west", "east"), box, strict=True)))
    product = infer(simulated(1, 1, settings)[0].scene(), model, settings)
    validate(product)
    assert product["tropopause_pressure"].shape == grid_of(settings).shape
    assert product.attrs["coverage"] == 1
