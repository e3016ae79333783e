import gzip
import shutil
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import xarray as xr

from opsd.errors import BadProductError
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.columns import SHAPE, VARIABLES, level_features, scene_columns
from opsd.pipelines.profiles.infer import infer, load_model, validate
from opsd.pipelines.profiles.model.trees import read_text
from opsd.pipelines.profiles.product import Flag
from opsd.processing.make import make_product
from opsd.registry.bundle import BadBundleError, seal_bundle
from opsd.science.terrain import terrain
from tests.pipelines.profiles.archive import SETTINGS, WARM_BIAS, archive
from tests.pipelines.profiles.test_consistency import metpy_humidity

KINDS = [None, "lightgbm", "network"]


def has(product, flag):
    return (product["quality_flag"].values & flag) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_file_is_consistent_and_holds_what_was_computed(held_out_scene, models, kind):
    product = infer(held_out_scene, models[kind], SETTINGS)
    stored = from_bytes(to_bytes(product))
    validate(stored)
    assert values_digest(stored) == values_digest(product)
    assert stored.attrs["refinement"] == (kind or "none")
    assert stored["relative_humidity_refined"].any() == bool(kind)
    temperature, mixing_ratio, humidity = (stored[name].values for name in VARIABLES)
    expected = metpy_humidity(stored["pressure"].values[:, None, None], temperature, mixing_ratio)
    np.testing.assert_allclose(humidity, expected, atol=0.1)


def test_products_pass_the_strict_cf_check(held_out_scene, bundles, check_cf, tmp_path):
    scene = held_out_scene.assign_attrs(slot="2023-07-24T12:00:00Z")
    path = tmp_path / "profiles.nc"
    path.write_bytes(to_bytes(make_product(find_pipeline("profiles"), scene, bundles["lightgbm"], SETTINGS)))
    check_cf(path)


def test_nothing_is_published_below_the_ground(held_out_scene):
    product = infer(held_out_scene, None, SETTINGS)
    elevation = terrain(product["lat"], product["lon"])["elevation"]
    peak, sea = product.isel(elevation.argmax(...)), product.sel(lat=22, lon=123)
    assert elevation.max() > 2000
    assert peak["air_temperature"].sel(pressure=slice(1000, 825)).isnull().all()
    assert peak["air_temperature"].sel(pressure=slice(700, 100)).notnull().all()
    assert sea["air_temperature"].notnull().all()

    held_out_scene["mixing_ratio"] = held_out_scene["mixing_ratio"].where(
        product["mixing_ratio"].notnull(), 40
    )
    xr.testing.assert_equal(infer(held_out_scene, None, SETTINGS), product)


def test_without_a_model_the_retrieval_is_published(held_out_scene):
    product = infer(held_out_scene, None, SETTINGS)
    assert abs(product["air_temperature"] - held_out_scene["air_temperature"]).max() < 0.006
    assert has(product, Flag.UNREFINED).all()
    xr.testing.assert_equal(product["cape"], product["cape_unrefined"])
    assert product["tpw"].notnull().all()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_product_holds_the_state_before_refinement(held_out_scene, models, kind):
    before, after = (infer(held_out_scene, models[name], SETTINGS) for name in (None, kind))
    assert float(after["air_temperature_adjustment"].mean()) == pytest.approx(-WARM_BIAS, abs=0.5)
    for name in ("air_temperature", "relative_humidity"):
        np.testing.assert_allclose(after[name] - after[f"{name}_adjustment"], before[name], atol=1e-4)
    np.testing.assert_array_equal(after["cape_unrefined"], before["cape"])
    assert (after["tpw"] > before["tpw"]).all()


def test_the_trees_give_lightgbms_own_corrections(held_out_scene, models):
    columns, model = scene_columns(held_out_scene), models["lightgbm"]
    corrections = model.corrector.corrections(columns, np.ones(SHAPE, bool), 1)
    for variable, level in [(0, 12), (1, 15), (2, 20)]:
        booster = lightgbm.Booster(model_str=read_text(model.path, variable, level))
        expected = booster.predict(level_features(columns.profiles[:, level], columns.surface))
        np.testing.assert_allclose(corrections[variable, level], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_only_columns_that_lack_an_input_stay_unrefined(held_out_scene, models, kind):
    whole, unrefined = (infer(held_out_scene, models[name], SETTINGS) for name in (kind, None))
    held_out_scene["brightness_temperature"][3, 0] = np.nan
    held_out_scene["cloud_mask"][1] = np.nan
    held_out_scene["air_temperature"][:, 2] = np.nan
    product = infer(held_out_scene, models[kind], SETTINGS)

    validate(product)
    expected = [
        Flag.UNREFINED | Flag.CHANNEL_MISSING,
        Flag.UNREFINED | Flag.CLOUD_MASK_MISSING,
        Flag.NO_PROFILE,
    ]
    assert (expected == product["quality_flag"].values[:3].T).all()
    for name in (*VARIABLES, "tpw", "cape"):
        np.testing.assert_array_equal(product[name][..., :2, :], unrefined[name][..., :2, :])
        assert product[name][..., 2, :].isnull().all()
        np.testing.assert_array_equal(product[name][..., 3:, :], whole[name][..., 3:, :])
    assert product.attrs["coverage"] == pytest.approx(16 / 17)
    assert product.attrs["refined_share"] == pytest.approx(14 / 16)


def test_an_hour_without_a_channel_is_marked_unrefined(held_out_scene, models):
    held_out_scene["brightness_temperature"][0] = np.nan
    product = infer(held_out_scene, models["lightgbm"], SETTINGS)
    assert product.attrs["refinement"] == "none"
    xr.testing.assert_equal(product, infer(held_out_scene, None, SETTINGS))


def test_a_gap_in_a_profile_is_flagged_and_gives_no_tpw(held_out_scene, models):
    held_out_scene["mixing_ratio"][10:14, 0, -1] = np.nan
    held_out_scene["mixing_ratio"][:10, 0, -2] = np.nan
    product = infer(held_out_scene, models["network"], SETTINGS)
    validate(product)
    assert np.argwhere(has(product, Flag.INCOMPLETE_PROFILE)).tolist() == [[0, 19], [0, 20]]
    assert product["tpw"][0, -2:].isnull().all()
    assert product["cape"][0, -2:].isnull().all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_few_absurd_retrievals_leave_flagged_gaps_and_the_hour_is_published(held_out_scene, models, kind):
    temperature, mixing_ratio = held_out_scene["air_temperature"], held_out_scene["mixing_ratio"]
    temperature[-1, 0, 0], temperature[5, 0, 1], mixing_ratio[5, 0, 2] = 345, 155, 59
    temperature[:12, 0, 3], mixing_ratio[:12, 0, 3] = 315, 44
    product = infer(held_out_scene, models[kind], SETTINGS)
    validate(product)
    assert np.argwhere(has(product, Flag.INCOMPLETE_PROFILE)).tolist() == [[0, 0], [0, 1], [0, 2], [0, 3]]
    assert product["cape"][0, :4].isnull().all()


def test_inputs_far_from_the_training_data_are_flagged_and_counted(models):
    scene = archive()[0].scene().copy(deep=True)
    assert infer(scene, models["lightgbm"], SETTINGS).attrs["drift_share"] == 0
    scene["brightness_temperature"][1, 0] = 320
    scene["air_temperature"][15, 1] -= 30
    product = infer(scene, models["lightgbm"], SETTINGS)
    assert has(product, Flag.DRIFT)[:2].all()
    assert product.attrs["drift_share"] == pytest.approx(2 / 17)


def test_a_model_refines_only_where_it_was_trained(held_out_scene, models):
    product = infer(held_out_scene.assign_coords(lon=held_out_scene["lon"] + 4), models["lightgbm"], SETTINGS)
    outside = np.broadcast_to(product["lon"].values > 123, (17, 21))
    np.testing.assert_array_equal(has(product, Flag.OUTSIDE_MODEL_DOMAIN), outside)
    np.testing.assert_array_equal(
        (product["air_temperature_adjustment"].fillna(0) == 0).all("pressure"), outside
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("air_temperature", lambda values: values * np.nan, "no column"),
        ("air_temperature", lambda values: values - 273.15, "air_temperature reaches"),
        ("mixing_ratio", lambda values: -values, "mixing_ratio reaches"),
        ("relative_humidity", lambda values: values * 0.9, "disagrees"),
        ("surface_pressure", lambda values: values - 50, "below the ground"),
    ],
)
def test_validation_refuses_what_is_not_physical(held_out_scene, name, change, message):
    product = infer(held_out_scene, None, SETTINGS)
    with pytest.raises(BadProductError, match=message):
        validate(product.assign({name: change(product[name])}))


@pytest.mark.parametrize(
    ("kind", "file", "content", "changes"),
    [
        ("lightgbm", "mixing_ratio_0500.txt.gz", b"plain", {}),
        ("lightgbm", "mixing_ratio_0500.txt.gz", gzip.compress(b"tree\n")[:-9], {}),
        ("lightgbm", "mixing_ratio_0500.txt.gz", gzip.compress(b"tree\n", mtime=0), {}),
        ("lightgbm", "mixing_ratio_0500.forest", b"", {}),
        ("network", "network.safetensors", b"\0" * 64, {}),
        ("network", "other", b"", {"features": ["elevation"]}),
        ("network", "other", b"", {"weights": [[2] * 27] * 3}),
        ("network", "other", b"", {"envelope": {}}),
    ],
    ids=range(8),
)
def test_a_bundle_that_does_not_fit_is_refused(bundles, tmp_path, kind, file, content, changes):
    folder, manifest = shutil.copytree(bundles[kind].path, tmp_path / "copy"), bundles[kind].manifest
    (folder / file).write_bytes(content)
    with pytest.raises(BadBundleError, match="cannot be loaded"):
        load_model(seal_bundle(folder, manifest.model_copy(update={"details": manifest.details | changes})))


def test_serving_imports_neither_torch_nor_lightgbm(bundles):
    script = (
        "import pathlib, sys; from opsd.pipelines.profiles import infer; from opsd.registry import bundle\n"
        "for path in sys.argv[1:]: infer.load_model(bundle.open_bundle(pathlib.Path(path)))\n"
        "sys.exit(len({'torch', 'lightgbm'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, *(b.path for b in bundles.values())], check=True)
