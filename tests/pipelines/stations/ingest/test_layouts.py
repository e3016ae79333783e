"""Each known layout gives the same weather, also when it has been saved again."""

import numpy as np
import pandas as pd
import pytest

from opsd.errors import BadInputError
from opsd.pipelines.stations.inspection import inspect_files
from opsd.pipelines.stations.variables import VARIABLES, Flag
from tests.pipelines.stations.layouts import HOURS, SAMPLES, SAVED_AGAIN
from tests.pipelines.stations.station import Station


def assert_gives(station, names):
    hours = station.hours()
    assert {name for name in VARIABLES if name in hours and hours[name].notna().any()} == set(names)
    assert list(hours.index) == list(HOURS.index)
    np.testing.assert_allclose(hours[list(names)], HOURS[list(names)], atol=0.02)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_layout_decides_what_its_columns_mean(tmp_path, sample):
    layout, text, names = SAMPLES[sample]
    assert_gives(Station(tmp_path).write(text), names)
    assert inspect_files([tmp_path / "log.csv"], "Test", None).tables[0].layout == layout


@pytest.mark.parametrize("way", SAVED_AGAIN)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_file_that_was_saved_again_gives_the_same_hours(tmp_path, sample, way):
    _, text, names = SAMPLES[sample]
    assert_gives(Station(tmp_path).write(SAVED_AGAIN[way](text)), names)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_layout_is_read_as_it_grows(tmp_path, sample):
    _, text, names = SAMPLES[sample]
    lines = text.splitlines(keepends=True)
    station = Station(tmp_path).write("".join(lines[:-12]))
    for line in lines[-12:]:
        station.write(line, mode="ab")
    assert_gives(station, names)


def test_kmas_winter_precipitation_covers_three_hours(tmp_path):
    rows = "".join(f"20240110{hour:02}00,108,-3,80,{1.5 if hour == 6 else -9}\n" for hour in range(1, 10))
    hours = Station(tmp_path).write("TM,STN,TA,HM,RN\n" + rows).hours()
    assert list(hours.Prec) == [0] * 5 + [1.5] + [0] * 3
    assert list(hours.Prec_flag) == [0] * 3 + [Flag.LUMPED] * 3 + [0] * 3
    assert hours.index[5] == pd.Timestamp("2024-01-09 21:00")


def test_a_smet_header_that_is_cut_is_refused(tmp_path):
    with pytest.raises(BadInputError, match=r"does not reach \[DATA\]"):
        Station(tmp_path).write(SAMPLES["smet"][1][:60])
