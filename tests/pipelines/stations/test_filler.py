"""The default filler: its parts against outside formulas, and the bundled model on real hours."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from opsd.learning.scores import Z90
from opsd.pipelines.stations.filling.calibration import Calibration, Trials, kind_of
from opsd.pipelines.stations.filling.filler import WEIGHTS, Filler, load_filler
from opsd.pipelines.stations.filling.kriging import krige
from opsd.pipelines.stations.filling.record import (
    NAMES,
    Gap,
    Record,
    mean_diurnal_course,
    missing_runs,
    straight_line,
)
from opsd.pipelines.stations.variables import TARGETS, VARIABLES
from opsd.registry.bundle import BUNDLED, BadBundleError, open_bundle, seal_bundle
from tests.pipelines.stations.records import bundled, extract, record

NAN = np.nan
EVERYTHING = slice(None)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def hide(scene, start, stop, names=None):
    for name in names or scene.data_vars:
        scene[name].values[start:stop] = NAN
    return scene


def fill(scene, start, stop, **limits):
    return bundled().fill(scene, slice(start, stop), **limits)


def trials(source, name, length, outage, count=40):
    """Truth, fill, sigma, line and course, over seeded gaps in hours that were all measured."""
    target, rows = TARGETS.index(name), []
    for start in np.random.default_rng(length).integers(200, len(source) - 400, count).tolist():
        window, gap = source.window(Gap(target, start, start + length))
        values = window.values[target]
        if not np.isnan(values[gap.start - 1 : gap.stop + 1]).any():
            truth = values[gap.hours]
            window.values[EVERYTHING if outage else target, gap.hours] = NAN
            baselines = (method(values, gap.hours) for method in (straight_line, mean_diurnal_course))
            rows.append([truth, *next(bundled().fill_gaps(window, [gap])), *baselines])
    return np.hstack(rows)


def test_runs_and_baselines_on_a_worked_example():
    values = np.array([NAN, 1, NAN, NAN, 7, NAN])
    assert missing_runs(values) == [(0, 1), (2, 4), (5, 6)]
    assert straight_line(values, np.array([0, 2, 3, 5])).tolist() == [1, 3, 5, 7]
    days = np.repeat(np.arange(20.0) ** 2, 24)
    days[240] = NAN
    expected = np.mean([day**2 for day in range(3, 18) if day != 10])
    assert mean_diurnal_course(days, np.array([240])) == pytest.approx(expected)


def test_the_hour_angle_is_zero_at_local_noon():
    # The hour that ends at 12:00 UTC has its middle at noon at 7.5 E.
    hour_angle, _ = Record(np.zeros((len(NAMES), 1)), 12, 50, 7.5).solar_angles()
    assert hour_angle == pytest.approx(0)


def test_kriging_finds_the_exact_bridge_of_an_autoregressive_series():
    keep, noise = np.exp(-1 / 20), np.random.default_rng(0).normal(size=1400)
    series = np.zeros(1400)
    for t in range(1, 1400):
        series[t] = keep * series[t - 1] + noise[t]
    weights = np.ones(1400)
    weights[700] = 0
    value, sigma = krige(series, weights, np.array([700]))
    assert value[0] == pytest.approx(keep / (1 + keep**2) * (series[699] + series[701]), abs=0.15)
    assert sigma[0] == pytest.approx((1 + keep**2) ** -0.5, rel=0.1)


@pytest.mark.parametrize(("outage", "most"), [(False, 0.6), (True, 0.95)])
def test_fills_beat_interpolation_and_their_intervals_hold(outage, most):
    source, ratios, covered = record(), [], []
    for name in ("Ta", "RH", "WS", "Ts", "Rn"):
        for length in (1, 6, 24):
            truth, value, sigma, line, course = trials(source, name, length, outage)
            ratios.append(rms(value - truth) / min(rms(line - truth), rms(course - truth)))
            covered.append(np.mean(np.abs(value - truth) <= Z90 * sigma))
    assert np.exp(np.log(ratios).mean()) < most
    assert 0.85 <= np.mean(covered) <= 0.95


@pytest.mark.parametrize("outage", [False, True])
def test_soil_water_is_no_worse_than_a_straight_line(outage):
    truth, value, _, line, _ = trials(record(), "SWC", 24, outage, count=120)
    assert rms(value - truth) <= 1.05 * rms(line - truth)


def test_a_lone_thermometer_is_enough():
    truth, value, _, line, course = trials(record(names=["Ta"]), "Ta", 6, False)
    assert rms(value - truth) < 0.8 * min(rms(line - truth), rms(course - truth))


def test_only_missing_hours_of_the_stations_own_variables_are_filled():
    filled = fill(hide(extract(names=["Ta", "WS", "SW"]), 2500, 2505, ["Ta"]), 2498, 2508)
    assert set(filled) == {name + end for name in ("Ta", "WS") for end in ("", "_uncertainty", "_drift")}
    assert np.flatnonzero(filled.Ta.notnull()).tolist() == [2, 3, 4, 5, 6]
    assert (filled.Ta_uncertainty[2:7] > 0).all() and not filled.Ta_drift.any()


def test_a_fill_does_not_depend_on_which_hours_are_asked_for():
    scene = hide(extract(), 2500, 2530)
    assert fill(scene, 2400, 2600).isel(time=slice(110, 115)).identical(fill(scene, 2510, 2515))


def test_a_gap_past_the_limit_stays_and_an_open_end_is_filled_up_to_it():
    scene = hide(extract(), 2500, 2525, ["Ta"])
    assert [int(fill(scene, 2490, 2540, max_gap_hours=n).Ta.count()) for n in (0, 24, 25)] == [0, 0, 25]
    open_end = fill(hide(scene, 2500, None), 2490, 2540, max_gap_hours=24)
    assert np.flatnonzero(open_end.Ta.notnull()).tolist() == list(range(10, 34))
    assert open_end.Ta_uncertainty[33] > 2 * open_end.Ta_uncertainty[10]


def test_a_sensor_that_just_failed_is_not_taken_for_an_outage():
    class Spy:
        def estimate(self, record, gaps):
            asked.extend((gap, kind_of(record, gap)) for gap in gaps)
            return bundled().method.estimate(record, gaps)

    asked = []
    scene = hide(hide(extract(names=["Ta", "Ts"]), 2503, None), 2500, None, ["Ta"])
    Filler(Spy()).fill(scene, slice(2500, 2503))
    assert asked == [(Gap(0, 2500, 2503), 4)]


def test_under_a_day_of_measurements_gives_no_fill():
    scenes = [hide(hide(extract(), 0, 2500 - hours), 2500, None) for hours in (23, 24)]
    assert [int(fill(scene, 2500, 2502).Ta.count()) for scene in scenes] == [0, 2]


def test_a_driver_that_goes_wild_in_the_gap_is_flagged_and_does_not_drag_the_fill():
    truth = extract().Ta[2500:2512]
    scene = hide(extract(), 2500, 2512, ["Ta"])
    scene.G0.values[2500:2512] = 590
    filled = fill(scene, 2500, 2512)
    assert filled.Ta_drift.all()
    assert np.abs(filled.Ta - truth).max() < 10


@given(
    names=st.sets(st.sampled_from(NAMES)),
    name=st.sampled_from(TARGETS),
    context=st.tuples(st.integers(0, 400), st.sampled_from([40, 300])).flatmap(st.permutations),
    length=st.integers(1, 336),
    level=st.sampled_from([None, "low", "high"]),
    latitude=st.sampled_from([-90, -33, 0, 78]),
)
def test_any_station_gets_finite_fills_within_the_limits(names, name, context, length, level, latitude):
    start = 1000 + context[0]
    scene = extract(names=sorted({name, *names})).interpolate_na("time").assign_attrs(latitude=latitude)
    for own in scene.data_vars if level else ():
        scene[own].values[:] = getattr(VARIABLES[own], level)
    hide(hide(hide(scene, 0, 1000), start + length + context[1], None), start, start + length, [name])
    filled = fill(scene, start, start + length)
    assert ((filled[name] >= VARIABLES[name].low) & (filled[name] <= VARIABLES[name].high)).all()
    assert (filled[f"{name}_uncertainty"] > 0).all()


@pytest.mark.parametrize(("skill", "share"), [(1, 1), (0.5, 0.5), (0, 0)])
def test_calibration_finds_the_share_and_the_width(skill, share):
    offered, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    zeros = np.zeros(len(noise), int)
    made = Trials(zeros, zeros, np.arange(len(noise)), skill * offered + 0.3 * noise, zeros)
    fitted = Calibration.fit(made, offered, np.full(len(noise), 0.1), blend=True)
    # Kinds of gap that had no trials borrow from the rest; other variables are left as they were.
    np.testing.assert_allclose(fitted.share[0], share, atol=0.02)
    np.testing.assert_allclose(fitted.factor[0], 3, rtol=0.03)
    assert (fitted.share[1:] == 1).all() and (fitted.factor[1:] == 1).all()


@pytest.mark.parametrize(
    ("spoil", "details", "cause"),
    [
        (lambda tensors: tensors["last.bias"].fill(NAN), {}, "not finite"),
        (lambda tensors: tensors["calibration.factor"].fill(NAN), {}, "not finite"),
        (lambda tensors: tensors.update({"calibration.share": np.ones(3)}), {}, "calibration"),
        (lambda tensors: tensors.pop("second.weight"), {}, "second.weight"),
        (lambda tensors: None, {"feature_version": 999}, "cannot serve"),
    ],
)
def test_an_unfit_bundle_is_refused_with_its_cause(tmp_path, spoil, details, cause):
    folder = shutil.copytree(BUNDLED / "stations", tmp_path / "bundle")
    tensors, manifest = load_file(folder / WEIGHTS), open_bundle(folder).manifest
    spoil(tensors)
    save_file(tensors, folder / WEIGHTS)
    bundle = seal_bundle(folder, manifest.model_copy(update={"details": manifest.details | details}))
    with pytest.raises(BadBundleError, match=cause):
        load_filler(bundle)


def test_the_bundled_model_has_not_seen_these_hours():
    bundle = open_bundle(BUNDLED / "stations")
    bundle.verify()
    assert max(last for _, last in bundle.manifest.seen["US-Tw3"]).year == 2016
    assert len(bundle.manifest.seen) == 9 and bundle.manifest.validity.station is None


def test_serving_imports_no_training_library():
    code = (
        "import sys; from opsd.pipelines.stations import infer; from opsd.registry.bundle import *;"
        "infer.load_model(open_bundle(BUNDLED / 'stations'));"
        "print([name for name in ('torch', 'sklearn', 'xgboost') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
