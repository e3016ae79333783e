import io

import numpy as np
import pytest
from scipy import stats

from opsd.contract.training import Split, TrainingJob
from opsd.errors import OpsdError, UsageError
from opsd.formats.netcdf import from_bytes, to_bytes
from opsd.pipelines.tropopause.evaluation.evaluate import compare, evaluate
from opsd.pipelines.tropopause.infer import infer
from opsd.pipelines.tropopause.settings import TropopauseSettings
from tests.pipelines.tropopause.archives import SETTINGS, altered, simulated

PAPER = ["Random forest", "ResUNet", "Att-ResUNet", "Att-ResUNet_DEM"]


@pytest.fixture(scope="module")
def split(archive):
    def drop_a_row(scene):
        scene["brightness_temperature"][0, 20] = np.nan

    return Split(archive[:8], archive[8:10], [altered(archive[10], "scene", drop_a_row), *archive[11:20]])


@pytest.fixture(scope="module")
def report(split, model, tmp_path_factory):
    options = {"width": 8, "depth": 1, "epochs": 1, "trees": 2}
    return evaluate(split, model, TrainingJob(SETTINGS, tmp_path_factory.mktemp("work"), options=options))


@pytest.fixture(scope="module")
def published(split, model):
    """Pressure as a reader of the files gets it, and its reference."""
    products = [from_bytes(to_bytes(infer(sample.scene(), model, SETTINGS))) for sample in split.test]
    references = [sample.reference() for sample in split.test]
    return [np.array([one["tropopause_pressure"] for one in each], float) for each in (products, references)]


def rows(report, title):
    (table,) = (table for table in report.tables if table.title.startswith(title))
    return {row[0]: row[1:] for row in table.rows}


def test_the_main_table_scores_the_published_values(report, published):
    ours, truth = published
    main = rows(report, "Tropopause pressure")
    errors, known = ours - truth, ~np.isnan(ours)
    correlations = [stats.pearsonr(a[k], b[k]).statistic for a, b, k in zip(ours, truth, known, strict=True)]
    expected = [
        np.nanmean(np.abs(errors), (1, 2)).mean(),
        np.sqrt(np.nanmean(errors**2, (1, 2))).mean(),
        np.mean(correlations),
        np.nanmean(errors, (1, 2)).mean(),
    ]
    assert list(main) == ["This model", "Climatology", *PAPER]
    assert main["This model"][:4] == pytest.approx(expected)
    assert "width 8, depth 1 and at most 1 epochs" in report.tables[0].note


def test_the_corridor_is_30n_from_90e(report, published):
    ours, truth = ((field[:, 9, 32:] - field[:, 7, 32:]).ravel() / 111.195 for field in published)
    mae, _, r, *_ = rows(report, "Meridional gradient along")["This model"]
    assert [mae, r] == pytest.approx(
        [np.abs(ours - truth).mean(), stats.pearsonr(ours, truth).statistic], rel=1e-4
    )


def test_margins_and_gains_follow_from_the_errors(report):
    main = rows(report, "Tropopause pressure")
    gain = 100 * (1 - main["This model"][0] / main["Random forest"][0])
    margin, low, high = rows(report, "Margins")["Random forest"][:3]
    assert margin == pytest.approx(gain) == rows(report, "Pressure, by scene")["This model"][4]
    assert low < margin < high


def test_masking_a_channel_costs_accuracy(report):
    importance = rows(report, "Importance")
    assert list(importance)[:7] == ["C09", "C10", "C11", "C12", "C13", "C14", "elevation"]
    assert importance["C09"][0] > 1
    assert max(relative for _, relative in importance.values()) == 1


def test_the_figures_draw(report):
    assert len(report.figures) == 13
    for caption, figure in report.figures.items():
        if "at each grid point" not in caption or caption.startswith("Pressure: R "):
            figure.savefig(io.BytesIO(), dpi=30)


def test_without_rivals_climatology_remains_and_an_hour_can_be_chosen(split, model, tmp_path):
    options = {"rivals": "false", "hour": "2031-01-09T17:30"}
    report = evaluate(Split([], [], split.test[:2]), model, TrainingJob(SETTINGS, tmp_path, options=options))
    assert list(rows(report, "Tropopause pressure")) == ["This model", "Climatology"]
    assert list(report.figures)[-1].startswith("2031-01-09T17:00Z, the chosen hour")


def test_an_hour_that_was_not_held_out_is_refused(split, model, tmp_path):
    with pytest.raises(UsageError, match="held-out"):
        evaluate(split, model, TrainingJob(SETTINGS, tmp_path, options={"hour": "2031-01-01T00:00"}))


def test_a_model_and_its_published_product_compare_alike(split, model):
    sample = split.test[0]
    product = from_bytes(to_bytes(infer(sample.scene(), model, SETTINGS)))
    fresh, stored = (
        compare(sample, model, SETTINGS, given)["tropopause_pressure"] for given in (None, product)
    )
    np.testing.assert_equal(vars(fresh), vars(stored))
    assert fresh.reference.shape == fresh.baseline.shape == (28 * 55,)


def test_a_model_is_scored_only_against_its_own_surface(model, tmp_path):
    troppv = simulated(1, 1, TropopauseSettings(label="merra2"))
    assert compare(troppv[0], model, SETTINGS) == {}
    with pytest.raises(OpsdError, match="2 PVU, but the references hold TROPPV"):
        evaluate(Split([], [], troppv), model, TrainingJob(SETTINGS, tmp_path))
