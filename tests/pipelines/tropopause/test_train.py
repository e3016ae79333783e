from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.contract.training import Sample, TrainingJob
from opsd.errors import OpsdError, UsageError
from opsd.learning.scores import coverage
from opsd.pipelines.tropopause import infer
from opsd.pipelines.tropopause.model.options import NAMES, read_options
from opsd.pipelines.tropopause.training import train
from opsd.times import HOUR, hours
from tests.pipelines.tropopause.archives import SETTINGS, START, TINY, altered, fit_bundle, fit_model


def split_slots(slots):
    split = train.split([Sample(slot, None, None) for slot in slots])
    return [[sample.slot for sample in part] for part in (split.train, split.validation, split.test)]


def test_six_winters_divide_as_in_the_paper():
    period = hours(datetime(2017, 12, 1, tzinfo=UTC), datetime(2023, 3, 1, tzinfo=UTC))
    winters = [hour for index, hour in enumerate(period) if hour.month in (12, 1, 2) and index % 997 > 25]
    years = [{slot.year + (slot.month == 12) for slot in part} for part in split_slots(winters)]
    assert years == [{2018, 2019, 2020, 2021}, {2022}, {2023}]


def test_one_year_validates_every_month_and_keeps_training_nearly_a_day_away():
    parts = split_slots(list(hours(START, START.replace(year=2032))))
    assert [len({slot.month for slot in part}) for part in parts] == [12, 12, 12]
    marked = sorted((slot, index > 0) for index, part in enumerate(parts) for slot in part)
    assert min(b[0] - a[0] for a, b in pairwise(marked) if a[1] != b[1]) > 22 * HOUR


@given(st.sets(st.integers(0, 30_000), min_size=train.MIN_SAMPLES, max_size=200))
def test_any_archive_gives_three_parts_in_time_order_within_each_month(offsets):
    parts = split_slots([START + offset * HOUR for offset in offsets])
    assert all(parts)
    for month in range(1, 13):
        slots = [slot for part in parts for slot in part if slot.month == month]
        assert slots == sorted(set(slots))


@pytest.mark.parametrize("kind", NAMES)
def test_each_of_the_papers_models_trains_loads_and_serves(archive, scene, tmp_path, kind):
    options = {"preset": "paper", "model": kind, "width": 8, "depth": 1, "epochs": 1, "trees": 2}
    bundle = fit_bundle(archive, tmp_path, options)
    model = infer.load_model(bundle)
    product = infer.infer(scene, model, SETTINGS)
    infer.validate(product)
    channels = ("C09", "C10", "C11", "C12", "C13", "C14")
    assert model.model.features == channels + ("elevation",) * (kind == "att_resunet_dem")
    assert product.attrs["method"] == NAMES[kind]
    assert {name.split(".")[1] for name in bundle.manifest.files} <= {"safetensors", "txt"}


@pytest.mark.parametrize("kind", ["random_forest", "att_resunet_dem"])
def test_a_model_learns_a_plain_relation(archive, tmp_path, kind):
    def relabel(sample):
        label = 200 + 5 * (sample.scene()["brightness_temperature"].values[0] - 235)
        return altered(sample, "reference", lambda r: np.copyto(r["tropopause_pressure"].values, label))

    easy = list(map(relabel, archive[:21]))
    plain = {"pretrained": False, "whitening": False, "context": False}
    model = fit_model(easy, tmp_path, model=kind, epochs=12, batch_size=4, **plain)
    truth = easy[20].reference()["tropopause_pressure"].values
    error = infer.infer(easy[20].scene(), model, SETTINGS)["tropopause_pressure"].values - truth
    assert np.abs(error).mean() < 0.4 * truth.std()


@pytest.mark.parametrize("learned", [False, True])
def test_intervals_cover_nine_tenths_of_the_validation_labels(archive, tmp_path, learned):
    model = fit_model(archive, tmp_path, learned_uncertainty=learned)
    products = [infer.infer(sample.scene(), model, SETTINGS) for sample in archive[16:20]]
    ours, sigma = ([p[f"tropopause_pressure{end}"] for p in products] for end in ("", "_uncertainty"))
    truth = [sample.reference()["tropopause_pressure"] for sample in archive[16:20]]
    assert coverage(ours, truth, 1.645 * np.array(sigma)) == pytest.approx(0.9, abs=0.005)
    assert np.array_equal(sigma[0], sigma[1]) != learned


@pytest.mark.parametrize("schedule", ["cosine", "plateau"])
def test_an_interrupted_fit_resumes_and_gives_the_same_bytes(archive, tmp_path, schedule):
    options, steps = TINY | {"epochs": 3, "schedule": schedule}, []

    def stop_in_third_epoch(stage, done, total):
        if (stage, done) == ("training", 5):
            raise KeyboardInterrupt

    def count(stage, done, total):
        steps.extend([(done, total)] * (stage == "training"))

    with pytest.raises(KeyboardInterrupt):
        fit_bundle(archive, tmp_path / "killed", options, progress=stop_in_third_epoch)
    resumed = fit_bundle(archive, tmp_path / "killed", options, progress=count)
    assert steps == [(5, 6), (6, 6)]
    assert resumed.digest == fit_bundle(archive, tmp_path / "undisturbed", options).digest


def test_a_checkpoint_of_other_data_or_another_seed_is_not_resumed(archive, tmp_path):
    bundles = [
        fit_bundle(data, tmp_path, seed=seed) for data, seed in ((archive, 0), (archive, 1), (archive[1:], 0))
    ]
    assert len({bundle.manifest.files["network.safetensors"] for bundle in bundles}) == 3


def test_a_sites_model_starts_as_the_bundled_one_and_a_few_weeks_beat_it(archive, bundle, model, tmp_path):
    archive = archive[::2] + archive[1::2]

    def errors(loaded):
        products = [infer.infer(sample.scene(), loaded, SETTINGS) for sample in archive[22:]]
        truth = [sample.reference()["tropopause_pressure"] for sample in archive[22:]]
        return np.array([product["tropopause_pressure"] for product in products]) - np.array(truth)

    bundled = errors(model)
    barely_trained = errors(fit_model(archive, tmp_path / "barely", learning_rate=1e-9))
    assert np.std(barely_trained - bundled) < 0.1
    trained = fit_bundle(archive, tmp_path, TINY | {"epochs": 8, "batch_size": 4})
    assert np.abs(errors(infer.load_model(trained))).mean() < np.abs(bundled).mean()
    assert trained.manifest.files["pretrained.safetensors"] == bundle.manifest.files["pretrained.safetensors"]


def test_held_out_scenes_are_never_loaded(archive, tmp_path):
    held_out = {sample.slot for sample in train.split(archive).test}
    split = train.split(
        [replace(s, scene=None, reference=None) if s.slot in held_out else s for s in archive]
    )
    train.fit(split.train, split.validation, tmp_path, TrainingJob(SETTINGS, tmp_path / "work", options=TINY))
    assert len(held_out) == 6


def test_normalisation_and_screening_come_from_the_training_period_alone(archive, tmp_path):
    def warm(scene):
        scene["brightness_temperature"] += 30

    changed = archive[:16] + [altered(sample, "scene", warm) for sample in archive[16:20]]
    first, second = (fit_model(data, tmp_path).model.statistics for data in (archive, changed))
    np.testing.assert_equal(vars(first), vars(second))


def test_validation_keeps_an_addition_only_if_its_trial_is_better(archive, tmp_path):
    options = TINY | {"relief": "auto", "screening": "auto", "trial_epochs": 1}
    details = fit_bundle(archive, tmp_path, options).manifest.details
    plain, *trials = details["trials"]
    assert [trial["addition"] for trial in trials] == ["relief", "screening"]
    best = plain["mae"] * plain["gradient_mae"]
    for trial in trials:
        score = trial["mae"] * trial["gradient_mae"]
        assert details["options"][trial["addition"]] == trial["kept"] == (score < best)
        best = min(best, score)
    assert ("roughness" in details["features"]) == trials[0]["kept"]


def test_gaps_in_scenes_and_labels_do_not_reach_the_weights(archive, scene, tmp_path):
    def blank(name, cells):
        return lambda dataset: dataset[name].values.__setitem__(cells, np.nan)

    gappy = [altered(s, "reference", blank("tropopause_pressure", (3, slice(9)))) for s in archive[:20]]
    gappy[0] = altered(gappy[0], "scene", blank("brightness_temperature", (1, slice(2))))
    gappy[1] = altered(gappy[1], "scene", blank("brightness_temperature", 0))
    gappy[2] = altered(gappy[2], "reference", blank("tropopause_pressure", ...))
    model = fit_model(gappy, tmp_path)
    infer.validate(infer.infer(scene, model, SETTINGS))
    assert all(np.isfinite(array).all() for array in vars(model.model.statistics).values())


@pytest.mark.parametrize("changed", [slice(5, 6), slice(16, 20)])
def test_two_kinds_of_label_never_mix(archive, tmp_path, changed):
    mixed = archive[:20]
    mixed[changed] = [altered(s, "reference", lambda r: r.attrs.update(label="ERA5")) for s in mixed[changed]]
    with pytest.raises(OpsdError, match="one reanalysis"):
        fit_bundle(mixed, tmp_path)


def test_the_paper_preset_has_the_papers_settings_and_yields_to_single_options():
    options = read_options({"preset": "paper", "epochs": "3"})
    assert (options.batch_size, options.learning_rate, options.patience, options.epochs) == (
        128,
        0.001,
        15,
        3,
    )
    assert (options.screening, options.gradient_loss, options.schedule) == (True, False, "plateau")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epoch": 3}, "choose from .*epochs"),
        ({"width": 0}, "width"),
        ({"preset": "best"}, "paper"),
        ({"hour": "noon"}, "ISO"),
    ],
)
def test_a_wrong_option_is_named(given, message):
    with pytest.raises(UsageError, match=message):
        read_options(given)
