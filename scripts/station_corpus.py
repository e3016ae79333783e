"""The public station series of the test data folder, as hourly values that were measured.

An hour counts only if all its samples do. Values that a network filled, or may have filled, are left out.
The product's quality control is not applied, so that scores can be set beside those of other methods.
"""

import gzip
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from opsd.contract.training import Sample
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.science.thermodynamics import saturation_vapour_pressure

# Wide enough for any weather, and narrow enough to drop every missing-value marker.
_POSSIBLE = {
    "Ta": (-60, 60), "RH": (0, 105), "WS": (0, 60), "SWC": (0, 100), "Ts": (-50, 80), "Rn": (-300, 1200),
    "WD": (0, 360), "P": (500, 1100), "Prec": (0, 150), "G0": (-300, 600), "H": (-400, 900),
    "LE": (-300, 1000), "SW": (-30, 1500),
}  # fmt: skip


def _ameriflux(folder: Path, file: str, skip: int, columns: dict[str, str]) -> pd.DataFrame:
    table = pd.read_csv(folder / file, skiprows=skip, usecols=["TIMESTAMP_END", *columns.values()])
    table.index = pd.to_datetime(table["TIMESTAMP_END"].astype(str), format="%Y%m%d%H%M")
    return pd.DataFrame({name: table[column] for name, column in columns.items()})


def _twitchell(folder: Path) -> pd.DataFrame:
    columns = {"Ta": "TA", "SWC": "SWC_1_1_1", "Ts": "TS_1_1_1", "Rn": "NETRAD", "P": "PA", "Prec": "P"}
    columns |= {"G0": "G", "SW": "SW_IN"} | {name: name for name in ("RH", "WS", "WD", "H", "LE")}
    table = _ameriflux(folder, "AMF_US-Tw3_BASE_HH_5-5.csv.gz", 3, columns)
    return table.assign(P=table["P"] * 10)


def _great_plains(folder: Path) -> pd.DataFrame:
    # The sonic temperature stands in for the air temperature that this file lacks.
    columns = {"Ta": "T_SONIC", "Rn": "NETRAD", "G0": "G", "SW": "SW_IN"}
    columns |= {name: name for name in ("WS", "SWC", "H", "LE")}
    columns = {name: f"{column}_1_1_1" for name, column in columns.items()}
    return _ameriflux(folder, "US-ARM_data_for_multiple_soil_vars.csv.gz", 2, columns)


def _reference_network(folder: Path, place: str) -> pd.DataFrame:
    files = sorted(folder.glob(f"CRNH0203-*{place}*.gz"))
    text = b"".join(gzip.decompress(file.read_bytes()) for file in files).replace(b",", b" ")
    names = (folder / "CRNH0203-headers.txt").read_text().splitlines()[1].split()
    rows = pd.read_csv(io.BytesIO(text), sep=r"\s+", names=names, dtype={"UTC_DATE": str, "UTC_TIME": str})
    rows.index = pd.to_datetime(rows["UTC_DATE"] + rows["UTC_TIME"], format="%Y%m%d%H%M")
    return pd.DataFrame(
        {
            "Ta": rows["T_HR_AVG"],
            "RH": rows["RH_HR_AVG"].where(rows["RH_HR_AVG_FLAG"] == 0),
            "SWC": rows["SOIL_MOISTURE_5"] * 100,
            "Ts": rows["SOIL_TEMP_5"],
            "Prec": rows["P_CALC"],
            "SW": rows["SOLARAD"].where(rows["SOLARAD_FLAG"] == 0),
        }
    )


def _humidity(deficit_hpa: pd.Series, celsius: pd.Series) -> pd.Series:
    celsius = celsius.where(celsius.between(*_POSSIBLE["Ta"]))
    return 100 * (1 - deficit_hpa.where(deficit_hpa >= 0) / saturation_vapour_pressure(celsius + 273.15))


def _metolius(folder: Path) -> pd.DataFrame:
    rows = pd.concat(pd.read_csv(file) for file in sorted(folder.glob("AMF_USMe2_*.gz")))
    rows.index = pd.date_range("2004-01-01 00:30", periods=len(rows), freq="30min")
    columns = {"Ta": "Ta", "VPD": "VPD", "Ts": "Ts", "SW": "Rg", "H": "H", "LE": "LE"}
    table = pd.DataFrame({k: rows[f"{v}_f"].where(rows[f"{v}_fqc"] == 0) for k, v in columns.items()})
    deficit = table.pop("VPD")
    return table.assign(RH=_humidity(deficit, table["Ta"]), Prec=rows["Precip"])


def _hyltemossa(folder: Path) -> pd.DataFrame:
    years = []
    for file in sorted(folder.glob("SE-Htm_*.gz")):
        rows = pd.read_csv(file, skiprows=[1], encoding="latin-1")
        rows.index = pd.date_range(f"{file.name[7:11]}-01-01 00:30", periods=len(rows), freq="30min")
        measured = "_1_1_1" if "H_1_1_1" in rows else "_PI_1_1_1"
        columns = {"Ta": "TA", "Ts": "TS", "WS": "WS", "WD": "WD", "SW": "SW_IN"}
        table = pd.DataFrame({name: rows[f"{column}_1_1_1"] for name, column in columns.items()})
        humidity = _humidity(rows["VPD_PI_1_1_1"], table["Ta"])
        years.append(table.assign(RH=humidity, H=rows[f"H{measured}"], LE=rows[f"LE{measured}"]))
    return pd.concat(years)


def _rofental(folder: Path, place: str) -> pd.DataFrame:
    table = pd.read_csv(folder / f"rofental_{place}.csv.gz", index_col=0, parse_dates=True)
    table = table.set_axis(["Ta", "Prec", "SW", "RH", "WS"], axis=1)
    return table.assign(Ta=table["Ta"] - 273.15)


def _auchencorth(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "AU_MetData_2023.csv.gz", skiprows=209, nrows=17520, header=None, dtype=str)
    rows = rows.apply(pd.to_numeric, errors="coerce")
    rows.index = pd.date_range("2023-01-01 00:30", periods=len(rows), freq="30min")
    columns = {"Ta": 5, "RH": 7, "P": 9, "SW": 11, "Rn": 15, "Prec": 17, "Ts": 19, "G0": 21, "SWC": 23}
    table = pd.DataFrame({k: rows[v].where(rows[v + 1] <= 1) for k, v in (columns | {"WD": 29}).items()})
    return table.assign(P=table["P"] * 10)


@dataclass(frozen=True)
class Instance:
    latitude: float
    longitude: float
    elevation: float
    # Of the file's stamps, in hours.
    utc_offset: int
    read: Callable[[Path], pd.DataFrame]


SITES = {
    "US-Tw3": Instance(38.1152, -121.6469, -4, -8, _twitchell),
    "US-ARM": Instance(36.6058, -97.4888, 314, -6, _great_plains),
    "Tucson": Instance(32.2394, -111.1697, 833, 0, lambda folder: _reference_network(folder, "Tucson")),
    "Socorro": Instance(34.3558, -106.8858, 1477, 0, lambda folder: _reference_network(folder, "Socorro")),
    "US-Me2": Instance(44.4526, -121.5589, 1253, -8, _metolius),
    "SE-Htm": Instance(56.0976, 13.4190, 115, 1, _hyltemossa),
    "BellaVista": Instance(46.7826, 10.7925, 2805, 1, lambda folder: _rofental(folder, "bellavista")),
    "Proviantdepot": Instance(46.8285, 10.8275, 2659, 1, lambda folder: _rofental(folder, "proviantdepot")),
    "UK-AMo": Instance(55.7923, -3.2430, 267, 0, _auchencorth),
}


def read_station(name: str) -> xr.Dataset:
    """A station's whole record, laid out like a month scene."""
    site = SITES[name]
    table = site.read(Path(os.environ["OPSD_TEST_DATA"]) / "stations" / "series")
    table = table.apply(lambda values: values.where(values.between(*_POSSIBLE[values.name])))
    samples = pd.Timedelta("1h") // (table.index[1] - table.index[0])
    table.index -= pd.Timedelta(hours=site.utc_offset)
    if "WD" in table:
        angle = np.radians(table.pop("WD"))
        table = table.assign(east=np.sin(angle), north=np.cos(angle))
    hours = table.resample("1h", closed="right", label="right").sum(min_count=samples)
    hours[hours.columns.drop("Prec", errors="ignore")] /= samples
    if "east" in hours:
        hours["WD"] = np.degrees(np.arctan2(hours.pop("east"), hours.pop("north"))) % 360
    if "RH" in hours:
        hours["RH"] = hours["RH"].clip(upper=100)
    record = hours.astype("float32").rename_axis("time").to_xarray()
    return record.assign_attrs(
        station=name, latitude=site.latitude, longitude=site.longitude, elevation=site.elevation
    )


def _month_scene(record: xr.Dataset, month: pd.Period) -> xr.Dataset:
    margin = pd.Timedelta(hours=MARGIN_HOURS)
    time = pd.date_range(month.start_time - margin, (month + 1).start_time + margin, freq="h")[1:]
    return record.reindex(time=time).assign_attrs(slot=f"{month.start_time.isoformat()}Z")


def month_samples(record: xr.Dataset) -> list[Sample]:
    """A sample for each month that holds a day or more of measurements."""
    logged = record.to_dataframe().notna().any(axis=1)
    hours = logged.groupby((logged.index - pd.Timedelta("1h")).to_period("M")).sum()
    scenes = {month: partial(_month_scene, record, month) for month in hours.index[hours >= 24]}
    return [
        Sample(m.start_time.to_pydatetime().replace(tzinfo=UTC), load, load) for m, load in scenes.items()
    ]
