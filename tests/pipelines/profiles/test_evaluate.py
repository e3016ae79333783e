import io
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from opsd.contract.training import Split
from opsd.formats.netcdf import from_bytes, to_bytes
from opsd.pipelines.profiles.columns import VARIABLES
from opsd.pipelines.profiles.evaluation.evaluate import compare, evaluate
from opsd.pipelines.profiles.infer import infer
from opsd.pipelines.profiles.training import train
from opsd.pipelines.profiles.training.matchups import match
from opsd.training.error_sums import tally
from opsd.training.gate import contest
from tests.pipelines.profiles.archive import SETTINGS, WARM_BIAS, archive, edited, job_in


@pytest.fixture(scope="module")
def report(models, tmp_path_factory):
    job = job_in(tmp_path_factory.mktemp("report"), rival=True, points_per_hour=1000)
    return evaluate(train.split(archive()), models["lightgbm"], job)


def cell(report, title, row, column):
    (table,) = (table for table in report.tables if table.title == title)
    (found,) = (cells for cells in table.rows if tuple(cells[: len(row)]) == row)
    return found[table.columns.index(column)]


@pytest.mark.parametrize("kind", ["lightgbm", "network"])
def test_evaluation_and_the_product_give_the_same_numbers(models, kind):
    sample = archive()[-1]
    product = from_bytes(to_bytes(infer(sample.scene(), models[kind], SETTINGS)))
    direct, published = compare(sample, models[kind], SETTINGS), compare(sample, None, SETTINGS, product)
    for name, least in (dict.fromkeys(VARIABLES, 8000) | {"tpw": 350, "cape": 50}).items():
        assert direct[name].reference.size > least
        np.testing.assert_equal(vars(direct[name]), vars(published[name]))
    assert direct["cape"].reference.min() > 100


def test_a_stable_hour_has_no_say_on_cape(models):
    def nearly_stable(reference):
        reference["mixing_ratio"][:, 1:] /= 10
        return reference

    sample = edited(archive()[-1], reference=nearly_stable)
    assert np.isfinite(match(sample, 1000).reference_diagnostics()["cape"]).any()
    assert compare(sample, models["network"], SETTINGS)["cape"].reference.size == 0


def test_the_gate_refuses_better_profiles_with_worse_cape():
    def tallied(sample):
        product = infer(sample.scene(), None, SETTINGS)
        product["air_temperature"] -= WARM_BIAS
        product["cape"] += 10_000
        return tally(compare(sample, None, SETTINGS, product))

    verdict = contest("the baseline", [tallied(sample) for sample in archive()[-8:]], days=4)
    assert verdict.variables["air_temperature"].high < 1 < verdict.variables["cape"].low
    assert verdict.objection


def test_the_tables_agree_with_a_plain_calculation_on_the_products(report, models):
    test = train.split(archive()).test
    products = xr.concat([infer(s.scene(), models["lightgbm"], SETTINGS) for s in test], "time")
    truth = xr.concat([s.reference()[[*VARIABLES, "surface_pressure"]] for s in test], "time")
    errors = (products[list(VARIABLES)] - truth).where(truth["pressure"] <= truth["surface_pressure"])
    low = errors.sel(pressure=slice(1000, 850))

    cloudy = low["mixing_ratio"].where(products["cloud_mask"] == 1)
    found = cell(report, report.tables[0].title, ("850-1000", "LightGBM"), "Q (g/kg) cloudy")
    assert found == pytest.approx(float((cloudy**2).mean() ** 0.5), rel=1e-4)
    title = "Before and after LightGBM, against ERA5, by level (hPa)"
    bias = float(errors["relative_humidity"].sel(pressure=500).mean())
    assert cell(report, title, ("500",), "RH (%) bias after") == pytest.approx(bias, rel=1e-4)


def test_the_report_finds_the_planted_bias_and_its_removal(report):
    for against in ("ERA5", "radiosondes"):
        title = f"Bias and RMSE against {against} by layer"
        assert cell(report, title, ("all", "unrefined"), "T (K) bias") == pytest.approx(WARM_BIAS, abs=0.3)
        for model in ("LightGBM", "network"):
            assert abs(cell(report, title, ("all", model), "T (K) bias")) < 0.4
            intervals = f"Change in RMSE against {against}, with 95 % intervals"
            low, change, high = (
                cell(report, intervals, ("all", model), f"T (K) {x}") for x in ("low", "change", "high")
            )
            before, after = (
                cell(report, title, ("all", name), "T (K) RMSE") for name in ("unrefined", model)
            )
            assert low < change < high < 0
            assert change == pytest.approx(after - before)
    title = "TPW and CAPE as published, against ERA5"
    before, after = (
        cell(report, title, ("sea", name), "TPW (mm) bias") for name in ("unrefined", "LightGBM")
    )
    assert before < -5 and abs(after) < abs(before) / 3


def test_the_report_has_every_breakdown(report):
    titles = [table.title for table in report.tables]
    for key in ("level (hPa)", "sky", "surface", "year", "season", "local solar hour"):
        assert sum(title.endswith(f"by {key}") for title in titles) == 2
    assert sum(title.endswith("by station") for title in titles) == 1
    assert sum("SHAP" in title for title in titles) == 3
    assert all(len(row) == len(table.columns) for table in report.tables for row in table.rows)
    # 00 and 12 UTC at 120 E.
    title = "Before and after LightGBM, against ERA5, by local solar hour"
    assert [row[0] for row in report.tables[titles.index(title)].rows] == ["8", "20"]
    assert len(report.figures) == 9


def test_the_error_maps_of_a_small_box_have_no_empty_cells(report):
    cells = report.figures["Where TPW and CAPE err against ERA5"].axes[0].collections[0].get_array()
    assert cells.shape == (17, 21) and cells.count() == cells.size


def test_one_hour_without_radiosondes_still_gives_a_report(models, tmp_path):
    sample = edited(archive()[-1], reference=lambda reference: reference[list(VARIABLES)])
    report = evaluate(Split([], [], [sample]), models["network"], job_in(tmp_path, rival=True))
    assert not any("radiosondes" in table.title or "SHAP" in table.title for table in report.tables)
    assert cell(report, "Change in RMSE against ERA5, with 95 % intervals", ("all",), "T (K) low") is None
    next(iter(report.figures.values())).savefig(io.BytesIO(), dpi=20)


def test_a_sounding_is_matched_to_its_nearest_node_and_only_within_the_grid():
    reference = archive()[0].reference().isel(sonde=[0, 0])
    moved = reference.assign_coords(sonde_lat=("sonde", [23.1, 40]), sonde_lon=("sonde", [119.4, 119.4]))
    found = match(replace(archive()[0], reference=lambda: moved), 0, soundings=5)
    assert (found.lat.tolist(), found.lon.tolist()) == ([23], [119.5])
    np.testing.assert_array_equal(found.sounding[0, :, 0], reference["sonde_air_temperature"][0])
