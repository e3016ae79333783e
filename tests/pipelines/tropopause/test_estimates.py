"""Which estimate is the main one, and what the site's scores change."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from opsd.contract.scenes import SUSPECT
from opsd.contract.training import Comparison
from opsd.pipelines.tropopause.evaluation.evaluate import compare
from opsd.pipelines.tropopause.infer import Flag, has, infer, validate
from opsd.pipelines.tropopause.settings import CLIMATOLOGY, FORECAST, IMAGER, TROPPV
from opsd.registry.site_scores import ImagerScores, SiteScores
from opsd.training.error_sums import pooled, tally
from opsd.training.standing import outcomes, updated
from tests.pipelines.tropopause.archives import GRID, SETTINGS, START


@pytest.fixture
def both(scene):
    forecast = ("lat", "lon"), np.full(GRID.shape, 222, np.float32)
    return scene.assign({FORECAST: forecast}).assign_attrs(forecast_run="2030-12-31T18:00:00Z")


def scored(days, errors, scores=None, baseline=40, first_day=0):
    """`errors` gives each estimate's true error in hPa, or a function of the day; each states 10."""
    random, hours = np.random.default_rng(0), {}
    for day in range(first_day, first_day + days):
        compared = {}
        for name, error in errors.items():
            ours, theirs = random.normal(size=(2, 2000))
            size = error(day) if callable(error) else error
            compared[name] = Comparison(0 * ours, size * ours, baseline * theirs, np.full(2000, 10))
        hours[START + timedelta(days=day)] = outcomes(compared)
    return updated(scores or ImagerScores(satellite="FY-4A", grid=GRID.name, simulated=True), hours)


def served(scene, model, scores=None):
    product = infer(scene, replace(model, scores=SiteScores(imagers=(scores,) if scores else ())), SETTINGS)
    validate(product)
    return product


def test_the_forecast_comes_first_and_the_imager_fills_its_holes(scene, both, model):
    both[FORECAST][0, 0] = np.nan
    both["brightness_temperature"][:, -1, -1] = np.nan
    product = served(both, model)
    main = product["tropopause_pressure"].values
    assert (product.attrs["estimate"], product.attrs["forecast_run"]) == ("forecast", "2030-12-31T18:00:00Z")
    assert main[0, 0] == product[IMAGER][0, 0] and (main.flat[1:] == 222).all()
    assert np.isnan(product[IMAGER][-1, -1])
    assert np.argwhere(has(product["quality_flag"].values, Flag.FORECAST_ONLY)).tolist() == [[28, 54]]
    alone = served(scene, model)
    assert alone.attrs["estimate"] == "imager" and alone[FORECAST].isnull().all()
    np.testing.assert_array_equal(alone[IMAGER], alone["tropopause_pressure"])


def test_a_forecast_of_one_corner_makes_no_false_front_and_does_not_name_the_product(scene, both, model):
    both[FORECAST][:26] = both[FORECAST][:, :50] = np.nan
    product, alone = served(both, model), served(scene, model)
    corner = np.isfinite(both[FORECAST].values)
    assert product.attrs["estimate"] == "imager"
    np.testing.assert_array_equal(has(product["quality_flag"].values, Flag.OTHER_ESTIMATE), corner)
    ours, theirs = (one["meridional_gradient"].values for one in (product, alone))
    np.testing.assert_array_equal(ours[~corner], theirs[~corner])
    assert np.nanmax(np.abs(ours[corner])) == 0


def test_a_model_of_another_surface_never_takes_the_forecast(both, model):
    product = served(both, replace(model, manifest=model.manifest.model_copy(update={"surface": TROPPV})))
    assert (
        product.attrs["estimate"] == "imager"
        and product[FORECAST].isnull().all()
        and "forecast_run" not in product.attrs
    )


def test_the_sites_scores_choose_the_main_estimate_and_size_its_interval(scene, both, model):
    errors = {IMAGER: 20, FORECAST: 30, CLIMATOLOGY: 40}
    assert served(both, model, scored(4, errors)).attrs["estimate"] == "forecast"
    product = served(both, model, scored(5, errors))
    assert product.attrs["estimate"] == "imager"
    name = "tropopause_pressure_uncertainty"
    assert (product[name] / served(scene, model)[name]).median() == pytest.approx(2, rel=0.03)
    assert served(both.assign({SUSPECT: "frozen"}), model, scored(5, errors)).attrs["estimate"] == "forecast"


def test_a_model_that_loses_to_climatology_stops_being_the_main_variable(scene, model):
    product = served(scene, model, scored(14, {IMAGER: 50, CLIMATOLOGY: 40}))
    assert product.attrs["estimate"] == "climatology"
    flags = product["quality_flag"].values
    assert has(flags, Flag.CLIMATOLOGY).all() and has(flags, Flag.UNVERIFIED).all()


def test_a_model_that_has_given_way_is_still_scored_against_its_baseline(archive, model):
    scene = archive[0].scene()
    product = served(scene, model, scored(14, {IMAGER: 50, CLIMATOLOGY: 40}))
    truth = (
        archive[0].reference().copy(data={"tropopause_pressure": product["tropopause_pressure"].values + 1})
    )
    sample = replace(archive[0], reference=lambda: truth)
    skill = pooled([tally(compare(sample, model, SETTINGS, product))])
    assert skill["tropopause_pressure"]["rmse"] == pytest.approx(1, abs=0.01)
    assert skill[IMAGER]["rmse"] > skill[IMAGER]["baseline_rmse"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("scores", "is_lifted"),
    [
        (scored(14, {IMAGER: 25}), True),
        (scored(13, {IMAGER: 25}), False),
        (scored(14, {IMAGER: lambda day: 15 if day < 7 else 25}), False),
        (scored(14, {IMAGER: 25}, first_day=31), False),
        (scored(14, {IMAGER: 25}).model_copy(update={"satellite": "GK2A"}), False),
        (scored(14, {IMAGER: 25}).model_copy(update={"simulated": False}), False),
        (scored(30, {IMAGER: 50}, scored(31, {IMAGER: 25}), first_day=16), True),
    ],
    ids=["14 days", "13 days", "unsteady", "February", "another imager", "other input", "window moved on"],
)
def test_unverified_lifts_by_imager_and_month(scene, model, scores, is_lifted):
    product = served(scene, model, scores)
    assert has(product["quality_flag"].values, Flag.UNVERIFIED).any() != is_lifted
    assert ("verification" in product.attrs) != is_lifted
