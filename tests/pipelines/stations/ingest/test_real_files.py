"""Real files, against what pandas makes of them."""

import numpy as np
import pandas as pd
import pytest

from opsd.pipelines.stations.variables import TARGETS, Flag
from tests.pipelines.stations.station import Station, hourly

TOA5 = {"skiprows": [0, 2, 3], "na_values": ["NAN", 7999]}
BASE = {"comment": "#", "na_values": [-9999]}
BUSH = {
    "Ta": "TA_BU_1_1_1_Avg",
    "RH": "RH_BU_1_1_1_Avg",
    "WS": "WS_BU_1_1_1_Avg",
    "P": "PA_BU_1_1_2_Avg",
    "SW": "RG_BU_1_1_1_Avg",
}
COMPASS = {"Ta": "AirT_C_Avg", "RH": "RH", "WS": "WS_ms_S_WVT", "P": "BP_mbar", "SW": "SlrFD_W_Avg"}
FLUX = {"Ta": "TA", "RH": "RH", "WS": "WS", "Ts": "TS_1_1_1", "Rn": "NETRAD", "H": "H", "SW": "SW_IN"}
PLACES = {
    "AMF_US-CRT": {"latitude": 41.63, "longitude": -83.35, "elevation": 180},
    "BushCabin": {"latitude": 55.86, "longitude": -3.21, "elevation": 190},
    "Compass": {"latitude": 41.62, "longitude": -83.24, "elevation": 175},
}
HOBO = "%m/%d/%y %I:%M:%S %p"
# pandas's options, the stamps' column and format, hours ahead of UTC, and each variable's column or formula.
FILES = {
    "AMF_US-CRT_BASE_HH_2-5.csv": (
        BASE,
        1,
        "%Y%m%d%H%M",
        -5,
        FLUX | {"SWC": "SWC", "P": lambda t: t.PA * 10},
    ),
    "BushCabin_CR1000X_BUMON_30.dat.gz": (TOA5, 0, None, 0, BUSH),
    "BushCabin_CR1000X_BUMON_30_2026_01_05.dat.gz": (TOA5, 0, None, 0, BUSH),
    "Compass_CRC_W_301_ClimaVue50_15min_20220824143822.dat.gz": (TOA5, 0, None, -5, COMPASS),
    "Compass_CRC_W_301_ClimaVue50_15min_20230508000055_short.dat": (TOA5, 0, None, -5, COMPASS),
    "LSLE_weather_20180913.csv.gz": (
        {"skiprows": 1},
        1,
        HOBO,
        -4,
        {"Ta": lambda t: t.iloc[:, 10], "RH": lambda t: t.iloc[:, 11], "SWC": lambda t: t.iloc[:, 8] * 100},
    ),
    "U23-001_HOBOware.csv": (
        {"skiprows": 1},
        1,
        HOBO,
        -8,
        {"Ta": lambda t: (t.iloc[:, 2] - 32) / 1.8, "RH": lambda t: t.iloc[:, 3]},
    ),
    "UK-AMo_BM_20260126_L03_F02.dat": ({}, 0, "%Y%m%d%H%M%S", 0, {"Prec": lambda t: t.P_12_1_1 * len(t)}),
    "UK-AMo_BM_20260126_L04_F01.dat": (
        {},
        0,
        "%Y%m%d%H%M%S",
        0,
        {"Ts": "TS_8_1_1", "SWC": "SWC_8_1_1", "G0": "G_8_1_1"},
    ),
}


def read(path, options, stamp, spelling, ahead, columns):
    table = pd.read_csv(path, **options)
    table.index = pd.to_datetime(table.iloc[:, stamp].astype(str), format=spelling) - pd.Timedelta(
        hours=ahead
    )
    return pd.DataFrame(
        {name: table.loc[:, c] if isinstance(c, str) else c(table) for name, c in columns.items()}
    )


def assert_unchanged(hours, rows, least_share):
    for name, expected in hourly(rows).reindex(hours.index).items():
        accepted = hours[name].notna()
        # An hour with a fault in it is the mean of its other samples.
        clean = accepted & (hourly(rows[name].lt(0) & (name == "SWC")).reindex(hours.index) == 0)
        np.testing.assert_allclose(hours[name][clean], expected[clean], rtol=1e-6, atol=2e-5)
        assert accepted.sum() >= least_share * hourly(rows)[name].count(), name


def test_no_sample_file_is_left_out(real_data):
    assert {path.name for path in (real_data / "stations/formats").iterdir()} == set(FILES)


@pytest.mark.parametrize("name", FILES)
def test_a_real_file_reads_as_pandas_reads_it(real_data, name):
    path = real_data / "stations/formats" / name
    place = next((place for start, place in PLACES.items() if name.startswith(start)), {})
    hours = Station(utc_offset=f"{FILES[name][3]:+03}:00", **place).read(path).hours()
    # Half of the AmeriFlux excerpt's hours with wind are incomplete, and so is a six-row file's first.
    assert_unchanged(hours, read(path, *FILES[name]), 0.3 if "CRT" in name or "short" in name else 0.94)


def test_a_hobo_sensor_is_named_by_its_serial_number(real_data):
    name = "LSLE_weather_20180913.csv.gz"
    path = real_data / "stations/formats" / name
    hours = Station(columns={"Ts": "20353474"}).read(path).hours()
    assert_unchanged(hours, read(path, *FILES[name][:4], {"Ts": lambda t: t.iloc[:, 3]}), 0.99)


def test_bush_cabins_faults_are_caught(real_data):
    paths = sorted((real_data / "stations/formats").glob("BushCabin*"))
    hours = Station(**PLACES["BushCabin"]).read(*paths).hours()
    # The station's weather transmitter is a second witness, and failed only with the whole mast's power.
    columns = BUSH | {"witness": "TA_BU_1_1_3_Avg"}
    rows = pd.concat(read(path, TOA5, 0, None, 0, columns) for path in paths).sort_index()
    faulty = hourly(((rows.Ta - rows.witness).abs() > 3) | (rows.Ta < -20)).reindex(hours.index) > 0
    assert faulty.sum() == 200
    assert hours.loc[faulty, ["Ta", "RH"]].isna().all(axis=None)
    assert hours.Ta_observed.max() > 280
    assert (hours.Ta_flag[faulty] & (Flag.OUT_OF_RANGE | Flag.OUTLIER).value).all()
    assert not (hours.Ta_flag[~faulty] & ~(Flag.GAP | Flag.TOO_FEW_SAMPLES).value).any()
    assert hours.RH.max() <= 105
    assert hours.SW[hourly(rows.SW > 1600).reindex(hours.index) > 0].isna().all()
    assert hours.Prec.isna()[hours.index > "2026-01-06"].all()


def test_hyltemossas_faults_are_caught(real_data):
    path = real_data / "stations/series/SE-Htm_2015_vs20190510.csv.gz"
    hours = Station(latitude=56.1, longitude=13.42).read(path).hours()
    table = pd.read_csv(path, skiprows=[1], na_values=[-9999], encoding="latin-1")
    air = table.TA_1_1_1.set_axis(pd.to_datetime(table.date + " " + table.time, dayfirst=True))
    assert (air < -60).sum() == 485
    assert list(hours.Ta.isna()) == list(hourly(~(air > -60)) > 0)


def test_twitchells_measurements_come_out_unchanged_and_few_are_rejected(real_data):
    path = real_data / "stations/series/AMF_US-Tw3_BASE_HH_5-5.csv.gz"
    hours = Station(utc_offset="-08:00").read(path).hours()
    assert_unchanged(hours, read(path, BASE, 1, "%Y%m%d%H%M", -8, FLUX | {"SWC": "SWC_1_1_1"}), 0.97)
    for name in TARGETS:
        rejected = hours[f"{name}_flag"] & (Flag.SPIKE | Flag.OUTLIER | Flag.STUCK).value > 0
        assert rejected.sum() < 0.001 * hours[name].count()
