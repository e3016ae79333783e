import pickle
from datetime import UTC, datetime, timedelta

import lightgbm
import numpy as np
import pytest
import xarray as xr

from opsd.contract.training import Sample
from opsd.errors import OpsdError
from opsd.pipelines.profiles.infer import infer, load_model
from opsd.pipelines.profiles.model.trees import read_text
from opsd.pipelines.profiles.pipeline import PIPELINE
from opsd.pipelines.profiles.training import chunks, fit_trees, train
from opsd.pipelines.profiles.training.matchups import gather
from opsd.pipelines.profiles.training.options import Options
from opsd.pipelines.profiles.training.selection import choose_weights
from opsd.processing.make import traits_of
from opsd.times import hours
from opsd.training.build import validity_of
from tests.pipelines.profiles.archive import SETTINGS, archive, edited, fit_bundle


def days(part):
    return sorted({(sample.slot.month, sample.slot.day) for sample in part})


def unloadable(slots):
    return [Sample(slot, pytest.fail, pytest.fail) for slot in slots]


def test_the_split_is_the_papers_with_validation_among_the_training_days():
    split = train.split(unloadable(hours(datetime(2023, 2, 1, tzinfo=UTC), datetime(2023, 3, 6, tzinfo=UTC))))
    assert days(split.train) == [(2, day) for day in range(1, 17)] + [(3, day) for day in range(1, 5)]
    assert days(split.validation) == [(2, 17), (2, 18), (2, 19), (2, 20), (3, 5)]
    assert days(split.test) == [(2, day) for day in range(21, 29)]


def test_one_day_a_month_still_leaves_days_to_validate():
    split = train.split(unloadable(datetime(2023, month, 15, tzinfo=UTC) for month in range(1, 6)))
    assert days(split.validation) == [(3, 15)]


@pytest.mark.parametrize("first_day", [1, 10, 18, 22])
@pytest.mark.parametrize("length", [8, 10, 14])
def test_most_of_a_short_archive_trains_and_the_gate_has_its_four_days(first_day, length):
    start = datetime(2023, 7, first_day, tzinfo=UTC)
    split = train.split(unloadable(hours(start, start + timedelta(days=length))))
    assert len(split.train) > 12 * length and split.validation and len(days(split.test)) >= 4
    assert len({sample.slot for part in vars(split).values() for sample in part}) == 24 * length


def test_with_no_option_validation_chooses_the_kind(bundles, tmp_path):
    assert fit_bundle(tmp_path / "a", model=None, trees=1, learning_rate=0.01).manifest.kind == "network"
    chosen = fit_bundle(tmp_path / "b", model=None, trees=20, epochs=1, width=1)
    assert chosen.manifest.kind == "lightgbm" and "network.safetensors" not in chosen.manifest.files


def test_a_model_serves_only_its_own_first_guess_and_a_forecasts_needs_no_cloud_mask(tmp_path):
    def as_forecast(scene):
        scene["surface_pressure"] = xr.full_like(scene["cloud_mask"], 1005)
        scene["cloud_mask"][:] = np.nan
        return scene.assign_attrs(first_guess="forecast", forecast_run="2023-07-01T00:00:00Z")

    hours = [edited(sample, as_forecast) for sample in archive()]
    product = infer(hours[-1].scene(), load_model(fit_bundle(tmp_path, hours, model="network")), SETTINGS)
    assert product.attrs["refined_share"] == 1 and product["air_temperature_adjustment"].mean() < -2
    kinds = [traits_of(one[-1].scene(), one[-1].slot) for one in (archive(), hours)]
    for trained in kinds:
        validity = validity_of(PIPELINE, [trained])
        assert [validity.covers(kind) for kind in kinds] == [kind is trained for kind in kinds]


def test_the_presets():
    paper = {"num_leaves": 1024, "learning_rate": 0.05, "trees": 500, "min_data_in_leaf": 5000, "patience": 0}
    assert Options(preset="paper").boosting(1000) == paper
    assert Options().boosting(46_000_000) == paper | {"patience": 20}
    assert Options().boosting(200_000)["num_leaves"] < 50
    assert Options(preset="paper", trees=7).boosting(1000)["trees"] == 7


class KilledError(Exception):
    pass


# The network takes seven steps an epoch, so its eleventh epoch ends with step 77.
@pytest.mark.parametrize(("kind", "step", "kept"), [("lightgbm", 40, 40), ("network", 80, 77)])
def test_a_killed_run_resumes_to_the_same_bytes_whatever_the_held_out_days_hold(
    bundles, tmp_path, kind, step, kept
):
    def kill(stage, done, total):
        if stage.startswith("fitting") and done == step:
            raise KilledError

    def by_value(function, tasks):
        return (function(pickle.loads(pickle.dumps(task))) for task in tasks)

    split = train.split(archive())
    seen = [*split.train, *split.validation, *unloadable(sample.slot for sample in split.test)]
    with pytest.raises(KilledError):
        fit_bundle(tmp_path, seen, model=kind, progress=kill, map=by_value)
    steps = []
    resumed = fit_bundle(
        tmp_path, seen, model=kind, progress=lambda *report: steps.append(report), map=by_value
    )
    assert next(done for stage, done, _ in steps if stage.startswith("fitting")) == kept + 1
    assert resumed.digest == bundles[kind].digest


def test_work_left_by_other_options_is_not_reused(tmp_path):
    first = fit_bundle(tmp_path, model="network", epochs=1).manifest.files
    assert fit_bundle(tmp_path, model="network", epochs=1, width=8).manifest.files != first


def test_a_large_archive_is_binned_in_chunks_and_large_models_are_mapped(bundles, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_COLUMNS", 600)
    monkeypatch.setattr(fit_trees, "_BINNING_ROWS", 500)
    monkeypatch.setattr(fit_trees, "_PACKED_FROM_BYTES", 0)
    bundle = fit_bundle(tmp_path)
    assert len(list(bundle.path.glob("*.forest"))) == 81
    tree = lightgbm.Booster(model_str=read_text(bundle.path, 0, 20)).dump_model()["tree_info"][0]
    assert tree["tree_structure"]["internal_count"] == bundle.manifest.details["training_columns"] == 1600
    scene = archive()[-1].scene()
    ours, whole = (infer(scene, load_model(b), SETTINGS) for b in (bundle, bundles["lightgbm"]))
    assert abs(ours["air_temperature"] - whole["air_temperature"]).mean() < 0.2


@pytest.mark.parametrize("kind", ["lightgbm", "network"])
def test_levels_that_are_always_below_the_ground_stay_unrefined(tmp_path, kind):
    def raised(reference):
        return reference.assign(surface_pressure=reference["surface_pressure"].clip(max=260))

    bundle = fit_bundle(tmp_path, [edited(sample, reference=raised) for sample in archive()], model=kind)
    refined = load_model(bundle).weights.any(axis=0)
    assert not refined[:20].any() and refined[20:].any()


def test_an_archive_without_a_channel_is_refused_with_the_cause(tmp_path):
    def blind(scene):
        scene["brightness_temperature"][2] = np.nan
        return scene

    with pytest.raises(OpsdError, match="all ten channels"):
        fit_bundle(tmp_path, [edited(sample, blind) for sample in archive()])


@pytest.fixture(scope="module")
def validation():
    return gather(archive()[:12], 1200, 100, 0, lambda done, total: None)


def test_corrections_that_are_noise_are_not_applied(validation):
    errors = np.nan_to_num(validation.reference - validation.profiles)
    noise = errors.std(axis=-1, keepdims=True) * np.random.default_rng(0).standard_normal(errors.shape)
    assert choose_weights(validation, errors, 10**6)[0][0].all()
    assert not choose_weights(validation, np.float32(3 * noise), 10**6)[0].any()


def test_radiosondes_veto_a_gain_against_era5_when_there_are_enough(validation):
    errors = np.nan_to_num(validation.reference - validation.profiles)
    doubted = validation.take(np.arange(len(validation)))
    doubted.sounding[0, 3, doubted.is_sounding] = doubted.profiles[0, 3, doubted.is_sounding]
    weights, heard = choose_weights(doubted, errors, 5)
    assert heard[0, 3] and weights[0, 2:5].tolist() == [1, 0, 1]
    weights, heard = choose_weights(doubted, errors, len(doubted))
    assert not heard.any() and weights[0, 3] == 1
