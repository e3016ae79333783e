"""Scoring on artificial gaps, and `opsd train` and `opsd evaluate` from a logger's file."""

import json

import numpy as np
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from opsd.cli.main import app
from opsd.contract.training import Split
from opsd.pipelines.stations.evaluation import evaluate
from opsd.pipelines.stations.evaluation.hidden_gaps import hidden_hours
from opsd.pipelines.stations.paper import rivals
from opsd.pipelines.stations.training.options import RIVALS
from tests.pipelines.stations.records import SETTINGS, bundled, extract, job, samples

FEW = ["Ta", "Rn", "SW"]
SMALL = {"steps": 20, "embedding": 8, "trees": 20, "rows": 1400}
SITE = """
state_dir = "state"
[stations.Test]
sources = ["log.csv"]
latitude = 38.1
longitude = -121.6
elevation = 0
utc_offset = "+00:00"
"""


def test_every_model_gets_the_same_hidden_hours_and_none_sees_them():
    month = samples(names=FEW)[1]
    ours, none = (hidden_hours(month.scene(), month.slot, model, SETTINGS) for model in (bundled(), None))
    assert ours.drop(columns=["value", "sigma"]).equals(none.drop(columns=["value", "sigma"]))
    np.testing.assert_allclose(none.value, none.line)
    assert set(ours.length) == {1, 6, 24, 168}

    spoilt = month.scene().copy(deep=True)
    spoilt.Ta.loc[ours.time[ours.variable == "Ta"].unique()] = 50
    again = hidden_hours(spoilt, month.slot, bundled(), SETTINGS)
    own = (ours.variable == "Ta").to_numpy()
    assert (again.truth[own] == 50).all()
    np.testing.assert_array_equal(again.value[own], ours.value[own])


def test_the_reports_scores_are_scikit_learns(tmp_path):
    month = samples(names=FEW)[1]
    report = evaluate.evaluate(Split((), (), [month]), bundled(), job(tmp_path, rivals="none"))
    hours = hidden_hours(month.scene(), month.slot, bundled(), SETTINGS).query("variable == 'Rn' and outage")
    peers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    tables = {table.title: table for table in report.tables}
    for measure, peer in zip(("RMSE", "MAE", "R2"), peers, strict=True):
        ours = tables[f"{measure}, all variables missing"].rows[0]
        assert ours[2] == pytest.approx(peer(hours.truth, hours.value), rel=1e-5)


def test_a_rival_that_cannot_take_part_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(rivals, "find_spec", lambda name: None)
    months = samples(names=FEW)
    parts = Split(months[:2], months[2:3], months[3:])
    table = evaluate.evaluate(parts, bundled(), job(tmp_path, rivals="KNN,XGBoost", **SMALL)).tables[0]
    assert [row[0] for row in table.rows][3:] == ["KNN"]
    assert "Not compared: XGBoost; it needs the xgboost extra" in table.note
    alone = evaluate.evaluate(Split((), (), months[3:4]), bundled(), job(tmp_path)).tables[0]
    assert "Transformer-CNN; there are no other months to fit them to" in alone.note
    assert "Ta is air temperature" in alone.note


@pytest.fixture
def opsd(tmp_path):
    extract(months=6, names=FEW).to_dataframe().to_csv(tmp_path / "log.csv")
    (tmp_path / "opsd.toml").write_text(SITE)

    def run(command, *more, **options):
        pairs = [word for key, value in options.items() for word in ("--set", f"{key}={value}")]
        span = "--from", "2017-11-01", "--to", "2018-05-01"
        places = "--config", str(tmp_path / "opsd.toml"), "--out", str(tmp_path / "report")
        return CliRunner().invoke(app, [command, "stations", *span, *places, *pairs, *more])

    return run


def test_a_station_is_trained_and_set_beside_the_papers_eight_models(opsd, tmp_path):
    trained = opsd("train", "--json", "--activate", gaps=200, validation_gaps=200, epochs=1)
    # So little training cannot beat the bundled model beyond chance.
    assert "does not beat stations-" in str(trained.exception), trained.output
    model = json.loads(trained.stdout)
    assert not model["activated"]

    result = opsd("evaluate", "--json", "--model", model["model"], **SMALL)
    assert result.exit_code == 0, result.output
    summary = json.loads(result.stdout)
    assert (summary["model"], summary["samples"]) == (model["model"], 2)
    errors = {name: rest for name, *rest in summary["tables"][0]["rows"]}
    assert list(errors) == ["This model", "Straight line", "Mean diurnal course", *RIVALS]
    assert min(errors, key=lambda name: errors[name][0]) == "This model"
    assert errors["RF"][1] < 0.5 * errors["Straight line"][1]
    assert (tmp_path / "report" / f"{model['model']}-Test.html").read_text().count("<img") == 6


@pytest.mark.parametrize("option", [{"rivals": "BERT"}, {"gaps": 10**9}, {"layers": 3}])
def test_a_wrong_option_is_named(opsd, option):
    result = opsd("train", **option)
    assert result.exit_code != 0
    assert f"option {next(iter(option))}" in result.output + str(result.exception)
