"""A name is a hypothesis that the values must bear out, and what is not used is told."""

import numpy as np
import pandas as pd
import pytest

from opsd.errors import BadInputError
from opsd.pipelines.stations.variables import Flag
from tests.pipelines.stations.station import Station, assert_hours, hourly, weather

ROWS = weather("2024-01-20 01:00", 72, "1h")
AIR = ROWS[["Ta", "RH"]]
HOUR = np.arange(72)
SHOWERS = np.where(HOUR % 24 == 5, 2.5, 0)
BEARINGS = HOUR * 37 % 360


@pytest.mark.parametrize(
    ("columns", "variable", "flag", "words"),
    [
        ({"RN": np.where(SHOWERS, SHOWERS, -9)}, "Rn", Flag.IMPLAUSIBLE, "no daily course"),
        ({"HS": 80 + HOUR / 10}, "H", Flag.IMPLAUSIBLE, "no daily course"),
        ({"Rn": ROWS.Rn, "LE": -ROWS.Rn / 2}, "LE", Flag.WRONG_UNIT, 'units = "reversed W/m2"'),
        ({"Rain": 120 + SHOWERS.cumsum()}, "Prec", Flag.IMPLAUSIBLE, "accumulated = true"),
        ({"Rain": np.where(HOUR % 24 >= 5, 2.5, 0)}, "Prec", Flag.IMPLAUSIBLE, "accumulated = true"),
        ({"Rain": np.convolve(HOUR % 17 == 0, [3.0] * 9, "same")}, "Prec", Flag.IMPLAUSIBLE, "one amount"),
        ({"DR": BEARINGS}, "SW", Flag.IMPLAUSIBLE, "does not go dark"),
        ({"WD": BEARINGS // 10}, "WD", Flag.WRONG_UNIT, 'units = "10 degrees"'),
        ({"WD": np.radians(BEARINGS)}, "WD", Flag.WRONG_UNIT, 'units = "radians"'),
        ({"SW": ROWS.Rn.clip(0) * 0.0072}, "SW", Flag.WRONG_UNIT, 'units = "MJ/m2"'),
        ({"snow_depth": 5 + HOUR // 24}, "snow_depth", Flag.WRONG_UNIT, 'units = "cm"'),
        ({"Pressure": 600 + HOUR / 10}, "P", Flag.IMPLAUSIBLE, "where 0 m has 1013"),
        ({"Temp": ROWS.Ta + 25}, "Ta", Flag.WRONG_UNIT, 'units = "degF"'),
        ({"Temp (F)": ROWS.Ta + 25, "wind speed": ROWS.WS}, "WS", Flag.WRONG_UNIT, 'units = "mph"'),
    ],
)
def test_what_the_values_do_not_bear_out_is_not_published(tmp_path, columns, variable, flag, words):
    station = Station(tmp_path).write(ROWS[["RH"]].assign(**columns).to_csv())
    hours = station.hours()
    assert hours[variable].isna().all()
    assert (hours[f"{variable}_flag"] == int(Flag.GAP | flag)).all()
    assert any(words in note for note in station.notes)


def test_sea_level_pressure_is_not_published_on_a_mountain(tmp_path):
    text = AIR.assign(Pressure=1010 + HOUR / 10).to_csv()
    station = Station(tmp_path, elevation=5000).write(text)
    assert station.hours().P.isna().all()
    assert "reduced to sea level" in station.notes[0]
    assert station.configure(elevation=20).hours().P.notna().all()


def test_the_dew_point_proves_fahrenheit(tmp_path):
    # At half saturation, the dew point of -10 degC is -18.5 degC.
    rows = pd.DataFrame({"temp": 14 + HOUR % 2 / 10, "dewp": -1.3, "humidity": 50}, ROWS.index)
    (product,) = Station(tmp_path).write(rows.to_csv()).products().values()
    assert product.Ta.min() == pytest.approx(-10)
    assert product.Ta.attrs["assumed_units"].startswith("degF")


def test_an_unused_column_is_told_once(tmp_path):
    rows = AIR.assign(T107=ROWS.Ts, BattV=12 + HOUR / 99, Ta_Max=ROWS.Ta + 1)
    station = Station(tmp_path).write(rows[:30].to_csv(), "a.csv").write(rows[30:].to_csv(), "b.csv")
    (note,) = station.notes
    assert "not used: T107;" in note
    assert not Station(tmp_path, ignore_columns=["T107"], utc_offset="-08:00").write(rows.to_csv()).notes


@pytest.mark.parametrize(
    ("text", "settings", "cause", "setting"),
    [
        (AIR.to_csv(header=False), {"time_column": "when"}, "'when', which is in none", "set time_column"),
        (AIR.add_prefix("x").to_csv(), {"columns": {"Ta": "y"}}, "none of those under", "what to put"),
        ("time,SW_IN [lux]\n2024-01-01 01:00,3\n", {}, "unit 'lux'", "time_column"),
        (
            AIR.assign(site=list("AB") * 36).to_csv(),
            {"where": {"stn": "A"}},
            "stn, which is not",
            "set where",
        ),
        (AIR.assign(site="B").to_csv(), {"where": {"site": "A"}}, "only those of B", "set where"),
    ],
)
def test_a_refusal_does_not_advise_what_is_set(tmp_path, text, settings, cause, setting):
    with pytest.raises(BadInputError, match=cause) as refusal:
        Station(tmp_path, **settings).write(text)
    assert setting not in str(refusal.value)


@pytest.mark.parametrize("column", ["station", "origin"])
def test_several_stations_need_where(tmp_path, column):
    text = pd.concat([AIR.assign(**{column: "A"}), (AIR - 9).assign(**{column: "B"})]).sort_index().to_csv()
    with pytest.raises(BadInputError, match=f'where = {{ "{column}" = "A" }}'):
        Station(tmp_path).write(text)
    assert_hours(Station(tmp_path, where={column: "A"}).write(text).hours(), AIR)


def test_a_number_may_tell_stations_apart(tmp_path):
    with pytest.raises(BadInputError, match="'logger': 1234, 5678"):
        Station(tmp_path).write(pd.concat([AIR.assign(logger=1234), (AIR - 9).assign(logger=5678)]).to_csv())


def test_a_clock_of_twelve_hours_needs_am_and_pm(tmp_path):
    with pytest.raises(BadInputError, match="no AM or PM"):
        Station(tmp_path).write(AIR.to_csv(date_format="%Y-%m-%d %I:%M"))


def test_another_station_cannot_be_appended(tmp_path):
    station = Station(tmp_path).write(AIR[:9].assign(STN=108).to_csv())
    with pytest.raises(BadInputError, match="108, 112"):
        station.write(AIR[9:].assign(STN=112).to_csv(header=False), mode="ab")


def test_another_depth_stands_in_with_a_flag(tmp_path):
    station = Station(tmp_path).write(AIR[:30].assign(SWC_2=ROWS.SWC).to_csv(), "a.csv")
    hours = station.write(AIR[30:].assign(SWC_1=ROWS.SWC - 18, SWC_2=ROWS.SWC).to_csv(), "b.csv").hours()
    assert list(hours.SWC_flag) == [Flag.STAND_IN] * 30 + [0] * 42
    assert_hours(station.configure(columns={"SWC": "SWC_2"}).hours(), ROWS[["SWC"]])


def test_calm_samples_have_no_direction(tmp_path):
    rows = weather("2024-01-20 00:10", 12, "10min").assign(WS=[0] * 4 + [6, 6] + [0] * 6)
    hours = Station(tmp_path).write(rows.assign(WD=[0] * 4 + [180, 182] + [0] * 6).to_csv()).hours()
    np.testing.assert_allclose(hours.WD, [181, np.nan])
    assert list(hours.WD_flag) == [0, Flag.GAP | Flag.CALM]


def test_directions_may_be_signed_or_compass_points(tmp_path):
    signed = Station(tmp_path).write(AIR.assign(WD=(BEARINGS + 180) % 360 - 180).to_csv()).hours()
    np.testing.assert_allclose(signed.WD, BEARINGS, atol=1e-4)
    points = Station(tmp_path).write(AIR[:3].assign(WD=["NW", "nne", "S"], RH=[50, "E", 60]).to_csv()).hours()
    np.testing.assert_allclose(points[["WD", "RH"]].T, [[315, 22.5, 180], [50, np.nan, 60]])


def test_a_running_total_is_differenced(tmp_path):
    total = [120, 120, 121, 120.98, 121, 121.5, 0, 0.2, 0.2, 40, 9, 9.4]
    rows = AIR[:13].drop(AIR.index[9]).assign(Rain=total)
    hours = Station(tmp_path, columns={"Prec": {"accumulated": True}}).write(rows.to_csv()).hours()
    unknown = np.nan
    expected = [unknown, 0, 1, 0, 0, 0.5, 0, 0.2, 0, unknown, unknown, unknown, 0.4]
    np.testing.assert_allclose(hours.Prec, expected, atol=1e-4)


def test_a_total_that_restarts_every_hour_is_seen_and_differenced(tmp_path):
    rows = weather("2024-01-20 00:10", 144, "10min")[["Ta"]]
    rain = np.random.default_rng(0).choice([0, 0.2, 0.6], (24, 6)) * (np.arange(24) % 2)[:, None]
    station = Station(tmp_path).write(rows.assign(Rain=rain.cumsum(axis=1).ravel()).to_csv())
    assert station.hours().Prec.isna().all()
    hours = station.configure(columns={"Prec": {"accumulated": True}}).hours()
    np.testing.assert_allclose(hours.Prec, rain.sum(axis=1), atol=1e-4)


def test_a_gauge_that_drops_out_has_not_been_reset(tmp_path):
    total = np.where(np.isin(HOUR, (30, 31)), 0, 200 + SHOWERS.cumsum())
    hours = (
        Station(tmp_path, columns={"Prec": {"accumulated": True}})
        .write(AIR.assign(Rain=total).to_csv())
        .hours()
    )
    np.testing.assert_allclose(hours.Prec, np.where(np.isin(HOUR, (0, 30, 31)), np.nan, SHOWERS))


@pytest.mark.parametrize("imperial", [HOUR >= 40, HOUR < 40])
def test_a_turn_to_fahrenheit_inside_a_file_is_refused(tmp_path, imperial):
    station = Station(tmp_path).write(
        AIR.assign(Ta=np.where(imperial, AIR.Ta * 1.8 + 14, AIR.Ta - 10)).to_csv()
    )
    np.testing.assert_array_equal(station.hours().Ta.isna(), imperial)
    assert "turns to Fahrenheit" in station.notes[0]


def test_a_wild_sample_is_left_out_of_the_mean(tmp_path):
    rows = weather("2024-01-20 00:10", 18, "10min")[["Ta"]]
    hours = Station(tmp_path).write(rows.assign(Ta=np.where(HOUR[:18] == 8, -39.9, rows.Ta)).to_csv()).hours()
    assert_hours(hours, hourly(rows.drop(rows.index[8])))


def test_a_calm_and_a_trace_are_zero(tmp_path):
    hours = Station(tmp_path).write(AIR[:3].assign(WS=[2, "Calm", 1], Prec=["T", 1, "x"]).to_csv()).hours()
    np.testing.assert_allclose(hours[["WS", "Prec"]].T, [[2, 0, 1], [0, 1, np.nan]])


def test_a_weighing_gauges_noise_is_not_rain(tmp_path):
    noise = np.tile([-0.02, 0.02, -0.04, 0.04], 18)
    hours = Station(tmp_path).write(AIR.assign(Prec=noise + np.where(HOUR == 7, 3, 0)).to_csv()).hours()
    np.testing.assert_allclose(hours.Prec, np.where(HOUR == 7, 3, 0), atol=1e-4)


@pytest.mark.parametrize(("statistic", "method"), [("Smp", "time: point"), ("Avg", "time: mean")])
def test_a_sample_is_told_from_a_mean(tmp_path, statistic, method):
    text = f"TOA5,S\nTIMESTAMP,AirTC\nTS,C\n,{statistic}\n" + AIR.Ta.to_csv(header=False)
    (product,) = Station(tmp_path).write(text).products().values()
    assert product.Ta.attrs["cell_methods"] == method
