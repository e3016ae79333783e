"""The product, with the bundled filler."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from opsd.cli.main import app
from opsd.errors import BadProductError
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.pipelines import find_pipeline
from opsd.pipelines.stations import infer, plot, prepare
from opsd.pipelines.stations.variables import Flag
from opsd.processing import make
from opsd.processing.keys import product_key
from opsd.registry.bundle import BUNDLED, open_bundle
from tests.pipelines.stations.station import DEMO, PLACE, Station, weather

ROWS = weather("2024-01-20 01:00", 480, "1h")


@pytest.fixture(scope="module")
def bundle():
    return open_bundle(BUNDLED / "stations")


@pytest.fixture(scope="module")
def model(bundle):
    return infer.load_model(bundle)


def without(first, end):
    rows = ROWS.copy()
    rows.iloc[first:end, 0] = np.nan
    return rows


def test_a_gap_across_two_months_is_filled_up_to_the_limit(tmp_path, model):
    station = Station(tmp_path, max_gap_hours=24).write(without(276, 300).to_csv())
    hours = station.hours(model)
    filled = hours[276:300]
    assert (filled.Ta_flag & ~Flag.DRIFT.value == Flag.FILLED.value).all()
    assert (np.abs(filled.Ta - ROWS.Ta[276:300]) < 4 * filled.Ta_uncertainty).all()
    assert hours.Ta_uncertainty.count() == 24
    np.testing.assert_array_equal(hours.Ta.drop(filled.index), ROWS.Ta.drop(filled.index).astype(np.float32))
    january = next(iter(station.products(model).values()))
    assert january.attrs["filled_share"] == pytest.approx(12 / (6 * 288))
    longer = station.configure(max_gap_hours=23).hours(model)[276:300]
    assert (longer.Ta_flag == Flag.GAP.value).all()


def test_fills_at_the_open_end_are_provisional_until_data_return(tmp_path, model):
    rows = without(400, 406)
    station = Station(tmp_path).write(rows[:406].to_csv())
    before = station.hours(model)
    assert before.index[-1] == rows.index[405]
    assert (before.Ta_flag[400:] == int(Flag.FILLED | Flag.PROVISIONAL)).all()
    after = station.write(rows[406:].to_csv(header=False), mode="ab").hours(model)
    assert (after.Ta_flag[400:406] == Flag.FILLED.value).all()
    assert after.Ta_uncertainty.iloc[405] < before.Ta_uncertainty.iloc[405]


def test_appended_rows_revise_only_the_months_they_affect(tmp_path, model):
    station = Station(tmp_path).write(ROWS[:-1].to_csv())
    before = [values_digest(product) for product in station.products(model).values()]
    station.write(ROWS[-1:].to_csv(header=False), mode="ab")
    after = [values_digest(product) for product in station.products(model).values()]
    assert [a == b for a, b in zip(before, after, strict=True)] == [True, False]


def test_without_a_model_gaps_stay_gaps(tmp_path):
    assert list(Station(tmp_path).write(without(5, 6).to_csv()).hours().Ta_flag[4:7]) == [0, Flag.GAP, 0]


def test_the_product_passes_the_strict_cf_check(tmp_path, bundle, check_cf):
    station = Station(utc_offset="-08:00", license="CC BY 4.0").read(DEMO)
    month = sorted(station.products())[2]
    scene = prepare.month_scene(month, station.scenes, station.settings)
    product = make.make_product(find_pipeline("stations"), scene, bundle, station.settings)
    assert product.attrs["license"] == "CC BY 4.0"
    assert [record["name"] for record in json.loads(product.attrs["inputs"])] == [DEMO.name]
    (tmp_path / "product.nc").write_bytes(data := to_bytes(product))
    check_cf(tmp_path / "product.nc")
    assert values_digest(from_bytes(data)) == values_digest(product)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("Ta", 99, "outside"), ("Ta", 1, "differs"), ("Ta_flag", 2, "gap flag"), ("Ta_flag", 1, "uncertainty")],
)
def test_a_product_that_makes_no_sense_is_not_published(tmp_path, name, value, words):
    product = next(iter(Station(tmp_path).write(ROWS.to_csv()).products().values()))
    product[name][-1] = value
    with pytest.raises(BadProductError, match=words):
        infer.validate(product)


def test_the_picture_tells_measured_rejected_and_filled_apart(tmp_path, model):
    rows = without(100, 110)
    rows.iloc[50, 0] = 304
    product = next(iter(Station(tmp_path).write(rows.to_csv()).products(model).values()))
    axes = plot.plot(product).axes[0]
    measured, _, filled, provisional, rejected = (np.isfinite(line.get_ydata()).sum() for line in axes.lines)
    # Each run of fills is drawn on to the measurements at its ends.
    assert (measured, filled, provisional, rejected) == (288 - 11, 11 + 4, 0, 1)
    assert axes.get_ylim()[1] < 40


def test_trends_finds_a_warming_in_the_published_products(tmp_path):
    station = Station(tmp_path)
    for year in range(6):
        rows = weather(f"{2018 + year}-01-01 01:00", 744, "1h")[["Ta"]].interpolate()
        station.write((rows + 0.5 * year).to_csv(), f"{year}.csv")
    for month, product in station.products().items():
        path = tmp_path / "store" / product_key("stations", "Test", month)
        path.parent.mkdir(parents=True)
        path.write_bytes(to_bytes(product))
    table = "\n".join(f"{key} = {json.dumps(value)}" for key, value in PLACE.items() if key != "name")
    (tmp_path / "opsd.toml").write_text(f'store = "store"\n[stations.Test]\n{table}')
    command = ["trends", "Test", "--config", str(tmp_path / "opsd.toml")]
    (air,) = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["variables"]
    assert (air["hours"], air["months"], air["filled_share"]) == (6 * 744, 6, 0)
    assert air["paper"]["slope"] == pytest.approx(0.5, abs=0.01)
    assert air["corrected"]["slope"] == pytest.approx(0.5)
    assert CliRunner().invoke(app, command).stdout.count("increasing") == 2
    assert "too short" in CliRunner().invoke(app, [*command, "--from", "2022-01-01"]).stdout
