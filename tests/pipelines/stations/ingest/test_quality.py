"""Faults put into real weather are caught, and real weather is not."""

import numpy as np
import pytest
from pydantic import ValidationError

from opsd.pipelines.stations.variables import TARGETS, Flag
from tests.pipelines.stations.station import Station, weather

ROWS = weather("2024-01-05 01:00", 480, "1h")


def rejected(folder, rows, **settings):
    hours = Station(folder, **settings).write(rows.to_csv()).hours()
    np.testing.assert_allclose(
        hours[[f"{name}_observed" for name in TARGETS]], rows[list(TARGETS)], rtol=1e-6
    )
    flags = {name: hours[f"{name}_flag"].to_numpy() & ~Flag.GAP.value for name in TARGETS}
    return {
        (name, int(hour)): Flag(int(own[hour])) for name, own in flags.items() for hour in np.flatnonzero(own)
    }


def changed(name, first, change):
    rows = ROWS.copy()
    rows.iloc[first : first + len(change), TARGETS.index(name)] += change
    return rows


@pytest.mark.parametrize(
    ("name", "size"), [("Ta", 12), ("Ta", -12), ("RH", -55), ("WS", 20), ("SWC", 15), ("Ts", 9), ("Rn", 800)]
)
def test_a_spike_is_rejected_and_kept(tmp_path, name, size):
    assert rejected(tmp_path, changed(name, 243, [size])) == {(name, 243): Flag.SPIKE}


def test_the_hour_between_two_spikes_is_sound(tmp_path):
    assert rejected(tmp_path, changed("Ta", 243, [20, 0, 20])) == {
        ("Ta", 243): Flag.SPIKE,
        ("Ta", 245): Flag.SPIKE,
    }


@pytest.mark.parametrize(
    ("name", "size", "first", "hours"),
    [("Ta", 20, 240, 5), ("Ts", -15, 200, 60), ("SWC", -20, 240, 9), ("Ta", -45, 478, 2)],
)
def test_a_spell_beyond_four_sigma_is_rejected(tmp_path, name, size, first, hours):
    expected = {(name, hour): Flag.OUTLIER for hour in range(first, first + hours)}
    assert rejected(tmp_path, changed(name, first, [size] * hours)) == expected


@pytest.mark.parametrize(
    ("name", "hours"), [("Ta", 12), ("RH", 24), ("WS", 12), ("Ts", 30), ("Rn", 12), ("Ta", 280)]
)
def test_a_stuck_sensor_is_rejected(tmp_path, name, hours):
    rows = ROWS.copy()
    rows.iloc[110 : 110 + hours, TARGETS.index(name)] = rows[name].iloc[110] + 0.001
    assert rejected(tmp_path, rows) == {(name, hour): Flag.STUCK for hour in range(110, 110 + hours)}


@pytest.mark.parametrize(
    ("name", "first", "change"),
    [
        ("WS", 240, [4, 10, 18, 25, 27, 22, 15, 9, 4]),
        ("WS", 478, [35, 38]),
        ("Ta", 240, -14 * np.exp(-np.arange(200) / 60)),
        ("Ta", 478, [-12, -14]),
        ("SWC", 240, 18 * np.exp(-np.arange(200) / 40)),
        ("SWC", 240, [20, 6, 3, 2, 1]),
        ("SWC", 479, [25]),
    ],
)
def test_storms_fronts_and_wetted_soil_survive(tmp_path, name, first, change):
    assert rejected(tmp_path, changed(name, first, change)) == {}


def test_fog_calm_and_freezing_soil_are_not_stuck(tmp_path):
    rows = ROWS.copy()
    rows.loc[rows.index[98:114], ["RH", "WS"]] = [100, 0]
    rows["Ts"] = np.maximum(rows.Ts - rows.Ts.quantile(0.6), 0)
    assert rejected(tmp_path, rows) == {}


def test_an_operator_excludes_a_dated_range(tmp_path):
    exclude = [{"variable": "WS", "from": "2024-01-06", "to": "2024-01-06T10:30+08:00", "reason": "iced"}]
    assert rejected(tmp_path, ROWS, exclude=exclude) == {("WS", hour): Flag.EXCLUDED for hour in (24, 25, 26)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"columns": {"Tair": "x"}}, "choose from Ta"),
        ({"columns": {"Ta": {"units": "m/s"}}}, "degC, K, degF"),
        ({"exclude": [{"from": "2024-02-01", "to": "2024-01-01"}]}, "earlier"),
        ({"exclude": [{"variable": "wind"}]}, "no variable"),
        ({"name": "../x"}, "pattern"),
    ],
)
def test_wrong_settings_are_named(settings, words):
    with pytest.raises(ValidationError, match=words):
        Station(**settings)
