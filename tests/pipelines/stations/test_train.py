"""Splitting, artificial gaps, and fitting either kind of filler."""

from dataclasses import replace

import numpy as np
import pytest

from opsd.errors import OpsdError, UsageError
from opsd.pipelines.stations.filling.filler import WEIGHTS, load_filler
from opsd.pipelines.stations.filling.record import NAMES
from opsd.pipelines.stations.training import train
from opsd.pipelines.stations.training.artificial_gaps import exercises
from opsd.pipelines.stations.training.history import histories
from opsd.training.build import train_bundle
from scripts.station_corpus import month_samples, read_station
from tests.pipelines.stations.records import extract, job, record, samples

QUICK = {"gaps": 150, "validation_gaps": 100, "epochs": 2}
PAPER = {"kind": "transformer-cnn", "steps": 200, "embedding": 16, "trees": 20, "rows": 2100}
FEW = ["Ta", "Rn", "SW"]


def fit(out, work, months, **options):
    out.mkdir()
    return train.fit(*train.set_aside(months), out, job(work, **QUICK | options))


@pytest.mark.parametrize(("months", "sizes"), [(6, (3, 1, 2)), (60, (41, 7, 12))])
def test_the_last_months_are_held_out(months, sizes):
    parts = train.split(samples(months=months, names=["Ta"]))
    assert (len(parts.train), len(parts.validation), len(parts.test)) == sizes
    assert max(s.slot for s in [*parts.train, *parts.validation]) < min(s.slot for s in parts.test)
    assert len({sample.slot.month for sample in parts.validation}) == sizes[1]


def test_no_hour_leaks_through_a_scenes_margin():
    november, december, *_ = samples()
    (history,) = histories([november], [december])
    np.testing.assert_array_equal(history.known.values, record().values[:, : 61 * 24])
    assert np.isnan(history.training.values[:, 30 * 24 :]).all()
    assert history.validating.sum() == 31 * 24


def test_artificial_gaps_hide_eligible_hours_in_blocks_outages_and_open_ends():
    source = record()
    eligible = np.arange(len(source)) // 720 == 1
    drawn = list(exercises(source, eligible, 300, [0], thinning=0))
    for one in drawn:
        hours = one.hours + one.window.first_hour - source.first_hour
        assert eligible[hours].all()
        np.testing.assert_array_equal(one.truth, source.values[one.gap.target, hours])
        assert np.isnan(one.window.values[one.gap.target, one.gap.hours]).all()
    lengths = [len(one.gap.hours) for one in drawn]
    assert min(lengths) == 1 and max(lengths) > 240
    assert 0.2 < np.mean([np.isnan(one.window.values[:, one.gap.hours]).all() for one in drawn]) < 0.5
    assert 0.05 < np.mean([np.isnan(one.window.values[:, one.gap.stop :]).all() for one in drawn]) < 0.2


def test_a_seed_gives_the_same_bytes_and_a_second_run_reuses_the_gaps(tmp_path):
    def no_tasks(work, tasks):
        assert not tasks
        return iter(())

    months = samples(names=FEW)
    fit(tmp_path / "first", tmp_path / "work", months)
    fit(tmp_path / "afresh", tmp_path / "other work", months)
    fit(tmp_path / "reseeded", tmp_path / "work", months, seed=1)
    (tmp_path / "resumed").mkdir()
    resumed = replace(job(tmp_path / "work", **QUICK), map=no_tasks)
    train.fit(*train.set_aside(months), tmp_path / "resumed", resumed)
    first, afresh, again, reseeded = (
        (tmp_path / name / WEIGHTS).read_bytes() for name in ("first", "afresh", "resumed", "reseeded")
    )
    assert first == afresh == again != reseeded


def test_a_model_from_nothing_learns_and_two_stations_give_one_for_any(tmp_path):
    months = [*samples(months=6, names=FEW), *samples(months=6, names=["Ts", "G0"], station="Other")]
    options = QUICK | {"start": "nothing", "width": 16, "gaps": 400}
    manifest = train_bundle("stations", months, tmp_path / "out", job(tmp_path, **options)).bundle.manifest
    assert manifest.validity.station is None
    assert manifest.details["epoch"] > 0
    assert all(score["rmse"] < 0.6 * score["baseline_rmse"] for score in manifest.scores.values())
    assert set(manifest.details["ranges"]) == {*FEW, "Ts", "G0"}


def test_the_papers_model_is_trained_saved_and_served(tmp_path):
    months = samples(months=6, names=FEW)
    bundle = train_bundle("stations", months, tmp_path / "out", job(tmp_path, **QUICK | PAPER)).bundle
    assert bundle.manifest.details["drivers"]["Rn"][0] == "SW"
    scene = extract(names=FEW)
    truth = scene.Rn[2500:2530].copy()
    scene.Rn.values[2500:2530] = np.nan
    first, second = (load_filler(bundle).fill(scene, slice(2500, 2530)) for _ in range(2))
    assert first.identical(second) and (first.Rn_uncertainty > 0).all()
    assert np.sqrt(np.mean((first.Rn - truth) ** 2)) < 0.3 * truth.std()

    with pytest.raises(UsageError, match="is a transformer-cnn"):
        fit(tmp_path / "tuned", tmp_path, months, start=str(bundle.path))


def test_the_papers_model_refuses_two_stations(tmp_path):
    with pytest.raises(OpsdError, match="one station at a time"):
        fit(tmp_path / "out", tmp_path, [*samples(), *samples(station="Other")], **PAPER)


@pytest.mark.parametrize("options", [{}, PAPER])
def test_months_without_anything_to_fill_get_a_message(tmp_path, options):
    with pytest.raises(OpsdError, match=r"too few measurements|needs a variable to fill"):
        fit(tmp_path / "out", tmp_path, samples(names=["SW", "P"]), **options)


def test_the_corpus_agrees_with_the_extract(real_data):
    whole = read_station("US-Tw3")
    part = whole.sel(time=extract().time)
    for name in set(NAMES) - {"WD"}:
        # The extract is rounded to two decimals, and its pressure was in kPa.
        differences = np.abs(part[name] - extract()[name].clip(max=100 if name == "RH" else None))
        assert differences.count() > 1500 and differences.max() < (0.06 if name == "P" else 0.006)
    assert len(month_samples(whole.sel(time=slice("2017-01-01 01:00", "2018-01-01 00:00")))) == 12
