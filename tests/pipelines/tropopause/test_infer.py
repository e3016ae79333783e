import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from opsd.errors import BadProductError
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.learning.scores import coverage, scores
from opsd.pipelines import find_pipeline
from opsd.pipelines.tropopause.infer import Flag, has, infer, load_model, validate
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.processing.make import make_product
from opsd.registry.bundle import BadBundleError
from tests.imagers.granules import SLOT, read, write_agri
from tests.pipelines.tropopause.archives import SETTINGS, simulated

FIELDS = ["tropopause_pressure", "tropopause_pressure_uncertainty", "meridional_gradient", "flight_level"]


class Constant:
    def __init__(self, z_score):
        self.z_score = z_score

    def estimate(self, features):
        return np.full_like(features[:, 0], self.z_score), np.zeros_like(features[:, 0])


def giving(model, pressure):
    return replace(model, estimator=Constant(model.statistics.targets(np.float32(pressure))))


def test_the_product_passes_the_cf_check_and_survives_writing(scene, bundle, tmp_path, check_cf):
    scene["brightness_temperature"][2, 5, 5] = np.nan
    scene.attrs["slot"] = "2031-01-01T00:00:00Z"
    product = make_product(find_pipeline("tropopause"), scene, bundle, SETTINGS)
    data = to_bytes(product)
    (tmp_path / "product.nc").write_bytes(data)
    check_cf(tmp_path / "product.nc")
    assert values_digest(from_bytes(data)) == values_digest(product)
    assert set(product.data_vars) == {*FIELDS, "quality_flag"}
    assert product.attrs["label"] == "simulated"
    assert "PVU" not in repr(product.attrs)


def test_the_bundled_model_has_skill_and_honest_intervals_in_unseen_weather_of_every_month(bundle, model):
    year = simulated(96, 91)
    products = [infer(sample.scene(), model, SETTINGS) for sample in year]
    ours, sigma, flags = (np.array([p[name] for p in products]) for name in [*FIELDS[:2], "quality_flag"])
    truth = np.array([sample.reference()["tropopause_pressure"] for sample in year])
    usual = model.statistics.climatology(np.array([product["time"].values for product in products]))
    assert bundle.manifest.validity.months == tuple(range(1, 13))
    assert bundle.manifest.validity.simulated
    assert scores(ours, truth).mae < 0.7 * scores(usual, truth).mae
    assert 0.85 < coverage(ours, truth, 1.645 * sigma) < 0.95
    assert has(flags, Flag.DRIFT).mean() < 0.001


@pytest.mark.parametrize(("pressure", "level"), [(300.9, 300), (187.5, 400), (116.0, 500)])
def test_flight_levels_are_those_of_the_icao_table(scene, model, pressure, level):
    product = infer(scene, giving(model, pressure), SETTINGS)
    np.testing.assert_allclose(product["flight_level"], level, atol=0.15)
    np.testing.assert_array_equal(product["meridional_gradient"], 0)


@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_a_cell_that_lacks_one_channel_gets_no_value_and_its_neighbours_a_flag(scene, model, gap):
    whole = infer(scene, model, SETTINGS)
    scene["brightness_temperature"][3, 10, 20] = gap
    product = infer(scene, model, SETTINGS)
    validate(product)
    flags = product["quality_flag"].values
    assert all(np.isnan(product[name][10, 20]) for name in FIELDS)
    assert np.argwhere(has(flags, Flag.MISSING_INPUT)).tolist() == [[10, 20]]
    assert has(flags[10, 16:25], Flag.NEAR_MISSING_INPUT).tolist() == [0, 1, 1, 1, 0, 1, 1, 1, 0]
    assert product.attrs["coverage"] == pytest.approx(1594 / 1595)
    moved = np.abs(product["tropopause_pressure"] - whole["tropopause_pressure"]).values[flags == 0]
    assert moved.max() < 5


def test_a_scene_without_a_whole_cell_is_refused(scene, model):
    scene["brightness_temperature"][0] = np.nan
    with pytest.raises(BadProductError, match="no cell"):
        infer(scene, model, SETTINGS)


def test_another_satellites_channels_are_refused(model):
    with pytest.raises(BadProductError, match="C15"):
        infer(simulated(1, 1, satellite="FY-4B")[0].scene(), model, SETTINGS)


def test_no_model_names_the_command_that_makes_one(scene):
    with pytest.raises(BadProductError, match="opsd train tropopause"):
        infer(scene, None, SETTINGS)


@pytest.mark.parametrize(("channel", "kelvin"), [(4, 15), (slice(None), 80)])
def test_a_miscalibrated_scene_is_flagged_as_drift(scene, model, channel, kelvin):
    assert infer(scene, model, SETTINGS).attrs["drift_share"] == 0
    scene["brightness_temperature"][channel] += kelvin
    product = infer(scene, model, SETTINGS)
    assert product.attrs["drift_share"] == has(product["quality_flag"].values, Flag.DRIFT).mean() > 0.9


def test_screening_flags_the_cells_that_it_replaces_and_only_when_on(scene, model):
    on, off = (
        replace(model, options=model.options.model_copy(update={"screening": s})) for s in (True, False)
    )
    scene["brightness_temperature"][:] = model.statistics.fences[2]
    usual = infer(scene, on, SETTINGS)
    scene["brightness_temperature"][0, 4, 7] = 185
    screened = infer(scene, on, SETTINGS)
    assert np.argwhere(has(screened["quality_flag"].values, Flag.SCREENED)).tolist() == [[4, 7]]
    np.testing.assert_array_equal(screened["tropopause_pressure"], usual["tropopause_pressure"])
    assert not has(infer(scene, off, SETTINGS)["quality_flag"].values, Flag.SCREENED).any()


@pytest.mark.parametrize(
    ("scan", "start_minute", "wanted_minute", "flagged"),
    [
        ("DISK", 0, 0, False),
        ("REGC", -6, 0, True),
        ("DISK", 15, 0, True),
        ("REGC", 30, 30, False),
        ("REGC", 34, 30, True),
    ],
)
def test_a_product_has_the_wanted_time_and_flags_a_scan_that_stands_in(
    tmp_path, model, scan, start_minute, wanted_minute, flagged
):
    settings = TropopauseSettings(scan_minute=wanted_minute)
    path = write_agri(tmp_path, start=SLOT + timedelta(minutes=start_minute), scan=scan)
    product = infer(read(path, settings), model, settings)
    assert (has(product["quality_flag"].values, Flag.FALLBACK_SCAN) == flagged).all()
    assert product.attrs["scan"] == scan
    assert product["time"] == np.datetime64(f"2025-01-15T06:{wanted_minute:02}")


@pytest.mark.parametrize("pressure", [5, 1100, np.nan])
def test_an_impossible_field_is_never_valid(scene, model, pressure):
    with pytest.raises(BadProductError, match="tropopause_pressure"):
        validate(infer(scene, giving(model, pressure), SETTINGS))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("quality_flag", 1, "no input"),
        ("meridional_gradient", np.nan, "lacks a value"),
        ("tropopause_pressure", 20, "leaves"),
        ("tropopause_pressure_uncertainty", 0, "not positive"),
    ],
)
def test_validation_finds_one_wrong_cell(scene, model, name, value, message):
    product = infer(scene, model, SETTINGS)
    product[name][3, 3] = value
    with pytest.raises(BadProductError, match=message):
        validate(product)


@pytest.mark.parametrize("name", ["network.safetensors", "statistics.safetensors"])
def test_cut_weights_are_refused(bundle, tmp_path, name):
    copy = shutil.copytree(bundle.path, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes()[:5000])
    with pytest.raises(BadBundleError, match=bundle.id):
        load_model(replace(bundle, path=copy))


def test_a_bundle_with_another_feature_order_is_refused(bundle):
    details = bundle.manifest.details | {"features": bundle.manifest.details["features"][::-1]}
    with pytest.raises(BadBundleError, match="its inputs are"):
        load_model(replace(bundle, manifest=bundle.manifest.model_copy(update={"details": details})))
