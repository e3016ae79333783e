"""Summer time, false offsets, coarse rows and shifted clocks."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from opsd.pipelines.stations.variables import Flag
from tests.pipelines.stations.station import Station, assert_hours, hourly, weather

ROWS = weather("2024-01-20 01:00", 96, "1h")[["Ta", "RH"]]
ZURICH = {"utc_offset": None, "timezone": "Europe/Zurich"}


@pytest.mark.parametrize("start", ["2023-10-28 20:00", "2024-03-30 20:00"])
@pytest.mark.parametrize("step", ["1h", "20min"])
@pytest.mark.parametrize("arrival", ["whole", "newest first", "row by row"])
def test_a_named_zone_keeps_summer_time(tmp_path, start, step, arrival):
    rows = weather(pd.Timestamp(start) + pd.Timedelta(step), 30, step)[["Ta"]]
    local = rows.tz_localize("UTC").tz_convert("Europe/Zurich").tz_localize(None)
    lines = local[:: -1 if arrival == "newest first" else 1].to_csv().splitlines(keepends=True)
    station = Station(tmp_path, **ZURICH)
    for piece in ["".join(lines[:2]), *lines[2:]] if arrival == "row by row" else ["".join(lines)]:
        station.write(piece, mode="ab")
    assert_hours(station.hours(), hourly(rows))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"timezone": "Europe/Zurich"}, "either utc_offset or timezone"),
        ({"utc_offset": None, "timezone": "Europe/Zuerich"}, "no time zone"),
        ({"adjust": [{"scale": 2}]}, "need a `variable`"),
        ({"adjust": [{"variable": "Ta"}]}, "give `scale`"),
        ({"columns": {"Ta": {"accumulated": True}}}, "only Prec"),
    ],
)
def test_wrong_settings_are_named(settings, words):
    with pytest.raises(ValidationError, match=words):
        Station(**settings)


@pytest.mark.parametrize("suffix", ["Z", "+01:00"])
def test_a_false_offset_is_overridden(tmp_path, suffix):
    text = ROWS.shift(6, freq="h").to_csv(date_format=f"%Y-%m-%dT%H:%M:%S{suffix}")
    assert_hours(Station(tmp_path, utc_offset="+06:00", ignore_file_offset=True).write(text).hours(), ROWS)


def test_a_file_may_begin_in_the_repeated_hour(tmp_path):
    rows = weather("2023-10-28 22:20", 18, "20min")[["Ta"]]
    local = rows.tz_localize("UTC").tz_convert("Europe/Zurich").tz_localize(None)
    station = (
        Station(tmp_path, **ZURICH).write(local[:9].to_csv(), "a.csv").write(local[9:].to_csv(), "b.csv")
    )
    assert_hours(station.hours(), hourly(rows))


def test_unix_stamps_after_2030_are_read_one_by_one(tmp_path):
    rows = weather("2030-03-17 12:00", 60, "1h")[["Ta"]]
    lines = rows.set_axis(rows.index.as_unit("s").astype(int)).to_csv().splitlines(keepends=True)
    station = Station(tmp_path)
    station.now = datetime(2031, 1, 1, tzinfo=UTC)
    station.write("".join(lines[:4]))
    for line in lines[4:]:
        station.write(line, mode="ab")
    assert_hours(station.hours(), rows)


def test_three_hourly_rows_are_instants_and_their_sums_are_not_used(tmp_path):
    station = Station(tmp_path).write(ROWS[::3].assign(Prec=0.3).to_csv())
    hours = station.hours()
    assert_hours(hours.dropna(subset="Ta"), ROWS[::3])
    assert hours.Prec.isna().all()
    assert next(iter(station.products().values())).Ta.attrs["cell_methods"] == "time: point"


@pytest.mark.parametrize("before", [48, 0])
def test_daily_means_among_hours_are_not_used(tmp_path, before):
    days = pd.DataFrame({"Ta": 9.0, "RH": 70.0}, pd.date_range("2024-01-23", periods=4, name="time"))
    hours = pd.concat([ROWS[:before], ROWS[48:].shift(4, freq="D")])
    station = Station(tmp_path).write(pd.concat([hours, days]).sort_index().to_csv())
    assert_hours(station.hours().dropna(subset="Ta"), hours)
    assert "4 rows are a day apart" in station.notes[0]


@pytest.mark.parametrize("minutes", [60, 20 * 1440])
def test_the_operator_shifts_a_clock(tmp_path, minutes):
    late = ROWS[48:].shift(minutes, freq="min")
    adjust = [{"from": late.index[0], "shift_minutes": -minutes}]
    hours = Station(tmp_path, adjust=adjust).write(pd.concat([ROWS[:48], late]).to_csv()).hours()
    assert_hours(hours, ROWS)
    np.testing.assert_array_equal(hours.Ta_flag, [0] * 48 + [Flag.ADJUSTED] * 48)
