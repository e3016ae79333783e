"""`opsd inspect` tells every column's fate, and its settings make a file readable."""

import json
import tomllib

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from opsd.cli.main import app
from tests.pipelines.stations.station import Station, assert_hours, weather

ROWS = weather("2024-02-03 01:00", 72, "1h")
SUN = ROWS.Rn.clip(0)
STRANGE = pd.DataFrame(
    {
        "Ambient Temperature": ROWS.Ta,
        "rel_hum": ROWS.RH / 100,
        "WS": ROWS.WS,
        "WS_Max": ROWS.WS * 2,
        "SWUpper": SUN,
        "SWLower": SUN / 5,
        "Rain": 50 + np.arange(72) // 24,
        "CO2": 400 + ROWS.Ts,
    }
)


def inspect(*words):
    return CliRunner().invoke(app, ["inspect", *map(str, words)])


def strange_file(folder):
    both = pd.concat([STRANGE.assign(station="A"), (STRANGE + 1).assign(station="B")])
    both.to_csv(folder / "log.csv", date_format="%d/%m/%Y %H:%M")
    return folder / "log.csv"


def test_every_column_has_a_fate(tmp_path):
    (table,) = json.loads(inspect(strange_file(tmp_path), "--json").stdout)["tables"]
    assert (table["rows"], table["step_seconds"], table["first"]) == (72, 3600, "2024-02-03T01:00:00")
    assert [(column["fate"], column["variable"]) for column in table["columns"]] == [
        ("unused", "Ta"),
        ("refused", "RH"),
        ("assumed", "WS"),
        ("ignored", ""),
        ("unused", "SW"),
        ("unused", "SW_OUT"),
        ("refused", "Prec"),
        ("unused", ""),
        ("ignored", ""),
    ]


def test_the_printed_settings_give_the_right_hours(tmp_path):
    printed = inspect(strange_file(tmp_path), "--station", "A").stdout.partition("# Settings to paste")[2]
    settings = tomllib.loads(printed)["stations"]["A"]
    hours = Station(longitude=0, **settings).read(tmp_path / "log.csv").hours()
    assert_hours(hours, ROWS[["Ta", "RH", "WS"]].assign(SW=SUN, SW_OUT=SUN / 5))
    assert hours.Prec.sum() == 2


def test_what_is_refused_as_one_variable_is_proposed_as_another(tmp_path):
    showers = np.where(np.arange(72) % 9, 0, 1.5)
    for rain in ("P", "Rn"):
        ROWS[["Ta"]].assign(G=SUN, **{rain: showers}).to_csv(tmp_path / "log.csv")
        printed = inspect(tmp_path / "log.csv").stdout.partition("# Settings to paste")[2]
        columns = tomllib.loads(printed)["stations"]["NAME"]["columns"]
        assert {variable: own["column"] for variable, own in columns.items()} == {"SW": "G", "Prec": rain}


def test_a_configured_station_is_checked_against_its_place(tmp_path):
    ROWS.assign(P=1010 + ROWS.Ta / 10).to_csv(tmp_path / "log.csv")
    place = 'latitude = 28\nlongitude = 0\nelevation = 5000\nutc_offset = "+00:00"'
    (tmp_path / "opsd.toml").write_text(f"[stations.A]\n{place}")
    assert "sea level" not in inspect(tmp_path / "log.csv").stdout
    assert "sea level" in inspect(tmp_path / "log.csv", "--config", tmp_path / "opsd.toml").stdout


def test_a_refused_file_does_not_hide_the_others(tmp_path):
    (tmp_path / "empty.csv").touch()
    result = inspect(tmp_path / "empty.csv", strange_file(tmp_path))
    assert "empty.csv: is empty" in str(result.exception)
    assert "SWUpper" in result.stdout
