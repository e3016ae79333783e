import shutil
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from metpy.calc import pressure_to_height_std
from metpy.units import units
from pyorbital.orbital import get_observer_look

from opsd.errors import BadProductError
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.pipelines import find_pipeline
from opsd.pipelines.tropopause.infer import Flag, has, infer, load_model, validate
from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.processing.make import make_product
from opsd.registry.bundle import BadBundleError, Validity
from tests.imagers.granules import SLOT, read, write_agri
from tests.pipelines.tropopause.archives import SETTINGS, fit_bundle, simulated

FIELDS = ["tropopause_pressure", "tropopause_pressure_uncertainty", "meridional_gradient", "flight_level"]


def giving(loaded, pressure):
    class Constant(PretrainedModel):
        def predict(self, imagery):
            return np.full((2, 1, *imagery.grid.shape), pressure, np.float32)

    return replace(loaded, model=Constant(**vars(loaded.model)))


def test_the_product_passes_the_cf_check_and_survives_writing(scene, bundle, tmp_path, check_cf):
    scene["brightness_temperature"][2, 5, 5] = np.nan
    scene.attrs["slot"] = "2031-01-01T00:00:00Z"
    product = make_product(find_pipeline("tropopause"), scene, bundle, SETTINGS)
    data = to_bytes(product)
    (tmp_path / "product.nc").write_bytes(data)
    check_cf(tmp_path / "product.nc")
    assert values_digest(from_bytes(data)) == values_digest(product)
    aviation = "flight_level_lower", "flight_level_upper", "steep_gradient"
    parts = "tropopause_pressure_imager", "tropopause_pressure_forecast"
    assert set(product.data_vars) == {*FIELDS, *aviation, *parts, "quality_flag"}
    assert product.attrs["label"] == "GFS 2-PVU surface"


def test_only_the_bundled_models_products_are_unverified(scene, model, site_model):
    bundled, own = (infer(scene, loaded, SETTINGS) for loaded in (model, site_model))
    assert has(bundled["quality_flag"].values, Flag.UNVERIFIED).all()
    assert "computed" in bundled.attrs["verification"]
    assert not has(own["quality_flag"].values, Flag.UNVERIFIED).any()
    assert "verification" not in own.attrs


def test_a_month_beyond_a_models_own_is_flagged_and_less_certain(scene, site_model):
    december = site_model.manifest.model_copy(update={"validity": Validity(months=(12,))})
    at_home, beyond = (
        infer(scene, m, SETTINGS) for m in (site_model, replace(site_model, manifest=december))
    )
    assert not has(at_home["quality_flag"].values, Flag.UNSEEN_MONTH).any()
    assert has(beyond["quality_flag"].values, Flag.UNSEEN_MONTH).all()
    assert (beyond[FIELDS[1]] > at_home[FIELDS[1]]).all()


def test_a_node_that_is_seen_too_obliquely_has_no_value_and_does_not_count(scene, model):
    scene.attrs["sub_satellite_longitude"] = 133.0
    product = infer(scene, model, SETTINGS)
    validate(product)
    lon, lat = np.meshgrid(scene["lon"], scene["lat"])
    _, elevation = get_observer_look(133.0, 0.0, 35786.0, datetime(2031, 1, 1), lon, lat, 0.0)
    oblique = has(product["quality_flag"].values, Flag.TOO_OBLIQUE)
    assert oblique[elevation < 19.9].all()
    assert not oblique[elevation > 20.1].any()
    assert 0.1 < oblique.mean() < 0.4
    np.testing.assert_array_equal(np.isnan(product["tropopause_pressure"]), oblique)
    assert product.attrs["coverage"] == 1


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
    moved = np.abs(product["tropopause_pressure"] - whole["tropopause_pressure"]).values[
        flags == Flag.UNVERIFIED
    ]
    assert moved.max() < 5


def test_a_scene_without_a_whole_cell_is_refused(scene, model):
    scene["brightness_temperature"][0] = np.nan
    with pytest.raises(BadProductError, match="no cell"):
        infer(scene, model, SETTINGS)


def test_another_satellites_channels_are_refused(site_model):
    with pytest.raises(BadProductError, match="C15"):
        infer(simulated(1, 1, satellite="FY-4B")[0].scene(), site_model, SETTINGS)


def test_no_model_names_the_command_that_makes_one(scene):
    with pytest.raises(BadProductError, match="opsd train tropopause"):
        infer(scene, None, SETTINGS)


@pytest.mark.parametrize(("channel", "kelvin"), [(4, 15), (slice(None), 80)])
def test_a_sites_model_flags_a_miscalibrated_scene_as_drift(scene, site_model, channel, kelvin):
    assert infer(scene, site_model, SETTINGS).attrs["drift_share"] == 0
    scene["brightness_temperature"][channel] += kelvin
    product = infer(scene, site_model, SETTINGS)
    assert product.attrs["drift_share"] == has(product["quality_flag"].values, Flag.DRIFT).mean() > 0.9


def test_screening_flags_the_cells_that_it_replaces_and_only_when_on(scene, site_model):
    def screening(is_on):
        options = site_model.model.options.model_copy(update={"screening": is_on})
        return replace(site_model, model=replace(site_model.model, options=options))

    on, off = screening(True), screening(False)
    scene["brightness_temperature"][:] = site_model.model.statistics.fences[2]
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


@pytest.fixture(scope="module")
def site_bundle(archive, tmp_path_factory):
    return fit_bundle(archive, tmp_path_factory.mktemp("bundle"))


@pytest.mark.parametrize("name", ["network.safetensors", "statistics.safetensors", "pretrained.safetensors"])
def test_cut_weights_are_refused(site_bundle, tmp_path, name):
    copy = shutil.copytree(site_bundle.path, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes()[:5000])
    with pytest.raises(BadBundleError, match=site_bundle.id):
        load_model(replace(site_bundle, path=copy))


def test_a_bundle_with_another_feature_order_is_refused(site_bundle):
    manifest = site_bundle.manifest
    details = manifest.details | {"features": manifest.details["features"][::-1]}
    with pytest.raises(BadBundleError, match="its inputs are"):
        load_model(replace(site_bundle, manifest=manifest.model_copy(update={"details": details})))


def test_the_flight_levels_interval_and_the_steep_zones_follow_from_the_pressure(scene, model):
    product = infer(scene, model, SETTINGS)
    pressure, sigma = (product[f"tropopause_pressure{end}"].values for end in ("", "_uncertainty"))
    for name, end in (("lower", pressure + 1.645 * sigma), ("upper", pressure - 1.645 * sigma)):
        # MetPy's standard atmosphere has no stratosphere.
        low = end > 227
        feet = pressure_to_height_std(end[low] * units.hPa).m_as("ft")
        assert low.any() and product[f"flight_level_{name}"].values[low] == pytest.approx(feet / 100, abs=0.5)
    steep = product["steep_gradient"] == 1
    assert steep.any() and steep.equals(abs(product["meridional_gradient"]) > 0.15)
