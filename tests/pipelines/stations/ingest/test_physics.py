"""Ice, snow, the sun and twins; and the operator's last word."""

import json

import numpy as np
import pandas as pd
import pytest

from opsd.pipelines.stations.variables import Flag
from opsd.science.sun import top_of_atmosphere
from tests.pipelines.stations import mountains, scoring
from tests.pipelines.stations.station import PLACE, Station, weather

MILD = weather("2024-02-08 01:00", 240, "1h")[["Ta", "RH", "WS"]].shift(8, freq="h")
MILD = MILD.assign(WS=MILD.WS + 2, RH=MILD.RH.clip(upper=75) - np.arange(240) % 2)
FROST = MILD.assign(Ta=MILD.Ta - 30)
_SECONDS = MILD.index.as_unit("s").astype(int).to_numpy() - 1800
SUN = pd.Series(0.7 * top_of_atmosphere(_SECONDS, PLACE["latitude"], PLACE["longitude"]), MILD.index)
RADIATION = FROST.assign(SW=SUN, SW_OUT=0.6 * SUN, LW_IN=230 + FROST.Ta, LW_OUT=290 + 3 * FROST.Ta)
# From nine to three on the fifth day.
NOON = list(range(105, 111))


def changed(rows, name, hours, values):
    rows = rows.copy()
    rows.loc[rows.index[list(hours)], name] = values
    return rows


def flagged(folder, rows, name, **settings):
    flags = (
        Station(folder, **settings).write(rows.to_csv()).hours()[f"{name}_flag"].to_numpy() & ~Flag.GAP.value
    )
    return {int(hour): Flag(int(flags[hour])) for hour in np.flatnonzero(flags)}


def period(first, end, **more):
    return {"from": MILD.index[first - 1], "to": MILD.index[end - 1], **more}


@pytest.mark.parametrize(
    ("time", "latitude", "longitude", "zenith", "distance"),
    [("2003-10-17T19:30:30", 39.742476, -105.1786, 50.1116, 0.99654)],
)
def test_the_sun_is_where_nrels_worked_example_has_it(time, latitude, longitude, zenith, distance):
    seconds = np.array([time], "datetime64[s]").astype(int)
    expected = 1361 / distance**2 * np.cos(np.radians(zenith))
    assert top_of_atmosphere(seconds, latitude, longitude)[0] == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize(("rows", "flag"), [(FROST, Flag.ICED), (MILD, Flag.STUCK)])
def test_a_gale_survives_the_stop_that_follows_it(tmp_path, rows, flag):
    rows = changed(rows, "WS", range(100, 132), [16, 18, 19, 17, 18, 19, 17] + [0] * 25)
    assert flagged(tmp_path, rows, "WS") == dict.fromkeys(range(107, 132), flag)


@pytest.mark.parametrize(
    ("rows", "hours", "is_iced"),
    [(FROST, 8, True), (FROST, 4, False), (FROST.assign(RH=FROST.RH + 25), 4, True), (MILD, 20, False)],
)
def test_cups_at_rest_are_iced_only_in_frost(tmp_path, rows, hours, is_iced):
    stop = range(100, 100 + hours)
    assert flagged(tmp_path, changed(rows, "WS", stop, 0), "WS") == dict.fromkeys(
        stop if is_iced else (), Flag.ICED
    )


def test_cups_may_rest_at_their_offset(tmp_path):
    stop = range(100, 110)
    assert flagged(tmp_path, changed(FROST, "WS", stop, 0.447), "WS") == dict.fromkeys(stop, Flag.ICED)


@pytest.mark.parametrize(
    ("name", "hours", "value"), [("WD", range(240), 0), ("SW", NOON, 0), ("Prec", NOON, 99.9)]
)
def test_a_dead_sensor_is_stuck(tmp_path, name, hours, value):
    rows = changed(MILD.assign(WD=0.0, SW=SUN, Prec=0.0), name, hours, value)
    assert flagged(tmp_path, rows, name) == dict.fromkeys(hours, Flag.STUCK)


def test_a_failing_gauges_possible_amounts_are_rejected_too(tmp_path):
    rows = changed(MILD.assign(Prec=0.0), "Prec", [20, 100, 101, 102, 103], [4, 900, 3000, 120, 700])
    expected = dict.fromkeys((100, 101, 103), Flag.OUT_OF_RANGE) | {102: Flag.PROBE_FAULT}
    assert flagged(tmp_path, rows, "Prec") == expected


def test_a_twin_tells_ice_from_calm(tmp_path):
    rows = changed(FROST.assign(WS_2=FROST.WS + 1), "WS", [50, *range(100, 110)], [0] + [0.1, 0.2] * 5)
    assert flagged(tmp_path, changed(rows, "WS_2", range(100, 110), [0.1, 0.3] * 5), "WS") == {50: Flag.ICED}


def test_in_frost_the_slower_twin_is_iced(tmp_path):
    rows = changed(FROST.assign(WS_2=FROST.WS), "WS_2", range(100, 114), [14] * 10 + [0] * 4)
    rows = changed(rows, "WS", range(100, 114), [0, 0, 0, 1, 2, 3, 2, 9, 8, 9, 20, 15, 13, 14])
    assert flagged(tmp_path, rows, "WS") == dict.fromkeys(range(100, 110), Flag.ICED)


def test_a_snow_sensors_lost_echoes_are_rejected_and_snowfall_is_not(tmp_path):
    depth = 0.8 + np.cumsum(np.where(np.arange(240) // 10 == 5, 0.08, 0.001))
    rows = changed(FROST.assign(snow_depth=depth), "snow_depth", [20, *range(150, 170)], 2.5)
    assert set(flagged(tmp_path, rows, "snow_depth")) == {20, *range(150, 170)}


def test_a_barometer_that_leaps_is_rejected_and_a_typhoon_is_not(tmp_path):
    rows = MILD.assign(P=1005 + np.sin(np.arange(240)) - 70 * np.exp(-np.abs(np.arange(240) - 60) / 4))
    rows = changed(rows, "P", range(150, 154), [500, 905, 960, 980])
    assert set(flagged(tmp_path, rows, "P")) == set(range(150, 154))


def test_a_vane_that_stops_in_frost_is_iced(tmp_path):
    rows = changed(FROST.assign(WD=np.arange(240) * 7 % 360), "WD", range(100, 108), 123)
    assert flagged(tmp_path, rows, "WD") == dict.fromkeys(range(100, 108), Flag.ICED)
    assert flagged(tmp_path, rows.assign(WD=rows.WD // 45 * 45), "WD") == {}


def test_the_twin_that_jumps_is_the_faulty_one(tmp_path):
    rows, spell = MILD.assign(Ta_2=MILD.Ta + 0.3), range(96, 101)
    off = MILD.Ta.iloc[spell] + 5
    assert flagged(tmp_path, changed(rows, "Ta", spell, off), "Ta") == dict.fromkeys(spell, Flag.AGAINST_TWIN)
    assert flagged(tmp_path, changed(rows, "Ta_2", spell, off), "Ta") == {}


@pytest.mark.parametrize("name", ["SW", "Rn"])
@pytest.mark.parametrize("extra", [{}, {"NETRAD": 0.3 * SUN + FROST.Ta}])
def test_snow_on_the_pyranometer_takes_net_radiation_with_it(tmp_path, name, extra):
    rows = changed(RADIATION.assign(**extra), "SW", NOON, 0.3 * SUN.iloc[NOON])
    assert flagged(tmp_path, rows, name) == dict.fromkeys(NOON, Flag.COVERED)


@pytest.mark.parametrize(
    ("rows", "share", "is_covered"), [(FROST, 0.1, True), (FROST, 0.3, False), (MILD, 0.1, False)]
)
def test_darkness_at_noon_is_snow_only_in_frost(tmp_path, rows, share, is_covered):
    rows = changed(rows.assign(SW=SUN), "SW", NOON, share * SUN.iloc[NOON])
    assert flagged(tmp_path, rows, "SW") == dict.fromkeys(NOON if is_covered else (), Flag.COVERED)


def test_sunshine_at_night_shows_a_wrong_clock(tmp_path):
    station = Station(tmp_path).write(RADIATION.shift(6, freq="h").to_csv(date_format="%Y-%m-%dT%H:%MZ"))
    hours = station.hours()
    assert hours[["SW", "SW_OUT", "Rn"]].isna().all(axis=None)
    assert (hours.Ta_flag == Flag.CLOCK_SUSPECT.value).all()
    assert "6.0 hours too late" in station.notes[0]
    assert "ignore_file_offset" in station.notes[0]
    assert not station.configure(utc_offset="+06:00", ignore_file_offset=True).hours().SW_flag.any()


def test_a_clock_that_jumps_inside_a_file_is_told(tmp_path):
    station = Station(tmp_path).write(
        pd.concat([RADIATION[:168], RADIATION[168:].shift(3, freq="h")]).to_csv()
    )
    assert "shines at night" in station.notes[0]


def test_one_bright_night_hour_is_no_wrong_clock(tmp_path):
    assert flagged(tmp_path, changed(RADIATION, "SW", [96], 400), "SW") == {96: Flag.AGAINST_SUN}


def test_pressure_has_flags_too(tmp_path):
    rows = changed(MILD.assign(P=1010.0 + np.arange(240) % 7), "P", range(100, 172), 1012.5)
    expected = dict.fromkeys(range(100, 172), Flag.STUCK) | {200: Flag.OUT_OF_RANGE}
    assert flagged(tmp_path, changed(rows, "P", [200], 700), "P") == expected


@pytest.mark.parametrize("logger_sums", [False, True])
def test_a_sum_bears_what_the_operator_says_of_its_parts(tmp_path, logger_sums):
    net = RADIATION.SW - RADIATION.SW_OUT + RADIATION.LW_IN - RADIATION.LW_OUT
    rows = RADIATION.assign(NETRAD=net) if logger_sums else RADIATION
    settings = {
        "exclude": [period(20, 23, variable="LW_IN")],
        "adjust": [period(105, 107, variable="SW", scale=1.1, offset=-2, reason="calibration")],
    }
    expected = dict.fromkeys(range(20, 23), Flag.EXCLUDED) | dict.fromkeys((105, 106), Flag.ADJUSTED)
    assert flagged(tmp_path, rows, "Rn", **settings) == expected
    station = Station(tmp_path, **settings).write(rows.to_csv())
    assert station.hours().Rn.iloc[105] == pytest.approx(net.iloc[105] + 0.1 * SUN.iloc[105] - 2, abs=0.01)
    (product,) = station.products().values()
    recorded = json.loads(product.attrs["operator_changes"])
    assert [(change["kind"], change.get("scale")) for change in recorded] == [
        ("exclude", None),
        ("adjust", 1.1),
    ]


def test_the_operator_accepts_what_was_rejected(tmp_path):
    rows = changed(changed(FROST, "WS", range(100, 110), 0), "WS", [112], 99)
    settings = {"accept": [period(90, 120, variable="WS")], "exclude": [period(109, 110)]}
    hours = Station(tmp_path, **settings).write(rows.to_csv()).hours()
    assert list(hours.WS.iloc[100:109]) == [0] * 9
    assert list(hours.WS_flag.iloc[99:109]) == [0] + [Flag.ICED | Flag.ACCEPTED] * 9
    assert hours.WS.iloc[[109, 112]].isna().all()


def test_real_mountains_lose_their_faults_and_keep_their_storms(real_data):
    total = pd.DataFrame(map(scoring.scores, mountains.load(real_data).values())).sum()
    assert (total["iced hours"], total["covered hours"]) == (745, 480)
    assert total["iced rejected"] + total["covered rejected"] > 0.9 * (745 + 480)
    assert total["iced caught"] > 0.95 * total["iced put in"]
    assert total["sound rejected"] < 0.002 * total["sound"]
    assert total["storms hit"] == 0
