"""Real GFS columns and soundings, and their CAPE, CIN and TPW by opsd and by MetPy."""

import gzip
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from metpy import calc
from metpy.units import units

from opsd.science import thermodynamics as thermo
from opsd.science.convection import cape_cin, precipitable_water
from opsd.science.grids import PRESSURE_LEVELS
from opsd.science.stability import analyse_soundings

HIGH_GROUND = 850  # hPa
STRONG = 2500  # J/kg


class Column(NamedTuple):
    pressure: np.ndarray
    temperature: np.ndarray
    mixing_ratio: np.ndarray
    surface_pressure: float


def gfs_columns(folder, pattern="gfs_*.nc"):
    """Every land or sea column from 60N to 40S, on the product's levels, in three kinds."""
    columns, strong = [], []
    for path in sorted(folder.glob(f"reference/atmos/{pattern}")):
        with xr.open_dataset(path) as state:
            box = state[["t", "r", "sp", "cape"]].isel(time=0).sel(lat=slice(60, -40), level=slice(1000, 100))
            box = box.interp(level=PRESSURE_LEVELS).stack(column=("lat", "lon"), create_index=False)
        temperature, humidity = (box[name].transpose("column", "level").values for name in "tr")
        vapour = thermo.mixing_ratio_from_relative_humidity(
            PRESSURE_LEVELS, temperature, humidity.clip(0.1, 100)
        )
        surface = (box.sp.values / 100).tolist()
        columns += [
            Column(PRESSURE_LEVELS, *values) for values in zip(temperature, vapour, surface, strict=True)
        ]
        strong += (box.cape.values > STRONG).tolist()
    return {
        "GFS, any": columns,
        "GFS, strongly unstable": [column for column, chosen in zip(columns, strong, strict=True) if chosen],
        "GFS, high ground": [column for column in columns if column.surface_pressure < HIGH_GROUND],
    }


def soundings(folder):
    """Ascents as reported, on their own levels, that have temperature and humidity up to 300 hPa."""
    folder = folder / "reference/sondes"
    asia = pd.read_csv(folder / "temp_asia_20081208T12.csv").groupby("wmo")[["p_hPa", "t_K", "td_K"]]
    return {
        "soundings, Asia": _columns(table.to_numpy() for _, table in asia),
        "soundings, Vienna": _columns(_igra_tables(folder / "AUM00011035-data.txt.gz")),
        "soundings, Wyoming archive": _columns(map(wyoming_table, sorted(folder.glob("wyoming_*")))),
    }


def _igra_tables(path):
    for ascent in gzip.decompress(path.read_bytes()).decode().split("#")[1:]:
        rows = np.array(
            [[float(row[9:15]), float(row[22:27]), float(row[34:39])] for row in ascent.splitlines()[1:]]
        )
        pascals, tenths, depression = np.where(rows <= -8888, np.nan, rows).T
        yield np.stack([pascals / 100, tenths / 10 + 273.15, (tenths - depression) / 10 + 273.15], axis=1)


def wyoming_table(path):
    rows = re.findall(r"^([ \d]{5}\.\d).{7}([- \d]{5}\.\d)([- \d]{5}\.\d)", path.read_text(), re.MULTILINE)
    return np.array(rows, float) + np.array([0, 273.15, 273.15])


def _columns(tables):
    """From rows of pressure, temperature and dewpoint."""
    columns = []
    for table in tables:
        table = table[np.isfinite(table).all(axis=1) & (table[:, 0] >= 100)]
        pressure, temperature, dewpoint = table[np.unique(-table[:, 0], return_index=True)[1]].T
        if len(pressure) >= 5 and pressure[-1] <= 300:
            vapour = thermo.mixing_ratio_from_dewpoint(pressure, dewpoint)
            columns.append(Column(pressure, temperature, vapour, pressure[0]))
    return columns


def _dewpoint(pressure, mixing_ratio):
    """Refined, since MetPy's dewpoint is not the exact inverse of its saturation vapour pressure."""
    vapour = calc.vapor_pressure(pressure * units.hPa, mixing_ratio * units("g/kg"))
    dewpoint = calc.dewpoint(vapour)
    for _ in range(2):
        dewpoint = dewpoint + (
            calc.dewpoint(vapour) - calc.dewpoint(calc.saturation_vapor_pressure(dewpoint))
        )
    return dewpoint


def _from_the_ground(column):
    """Pressure, temperature, and the mixing ratios of the parcel and of TPW, as the product has them."""
    above = column.pressure <= column.surface_pressure
    pressure, temperature, vapour = (values[above] for values in column[:3])
    water = vapour
    if column.surface_pressure > pressure[0] + 0.001:
        ground = temperature[0] * (column.surface_pressure / pressure[0]) ** 0.19026
        humidity = thermo.relative_humidity_from_mixing_ratio(pressure[0], temperature[0], vapour[0])
        at_ground = thermo.mixing_ratio_from_relative_humidity(column.surface_pressure, ground, humidity)
        pressure, temperature = np.append(column.surface_pressure, pressure), np.append(ground, temperature)
        water, vapour = np.append(vapour[0], vapour), np.append(at_ground, vapour)
    return pressure, temperature, vapour, water


def by_metpy(column):
    """CAPE, CIN and TPW."""
    pressure, temperature, vapour, water = _from_the_ground(column)
    levels = pressure * units.hPa
    cape, cin = calc.surface_based_cape_cin(levels, temperature * units.K, _dewpoint(pressure, vapour))
    tpw = calc.precipitable_water(levels, _dewpoint(pressure, water))
    return max(cape.m_as("J/kg"), 0), cin.m_as("J/kg"), tpw.m_as("mm")


def by_opsd(column):
    return *cape_cin(*column), precipitable_water(
        column.pressure, column.mixing_ratio, column.surface_pressure
    )


def indices_by_metpy(column):
    """Heights are above the ground. What MetPy cannot compute is NaN."""
    pressure, kelvin, vapour, water = _from_the_ground(column)
    levels, temperature, dewpoint = (
        pressure * units.hPa,
        (kelvin * units.K).to("degC"),
        _dewpoint(pressure, vapour),
    )
    ratio = vapour * units("g/kg")
    layers = (slice(row, row + 2) for row in range(len(levels) - 1))
    depths = [
        calc.thickness_hydrostatic(levels[one], temperature[one], ratio[one]).m_as("m") for one in layers
    ]
    heights = np.cumsum([0, *depths])
    crossings, _ = calc.find_intersections(heights * units.m, kelvin, np.full(len(kelvin), 273.15))

    def layer(bottom, top):
        if not top < bottom <= pressure[0]:
            return np.nan
        bounds = {"bottom": bottom * units.hPa, "top": top * units.hPa}
        return calc.precipitable_water(levels, _dewpoint(pressure, water), **bounds).m_as("mm")

    parcel = calc.parcel_profile(levels, temperature[0], dewpoint[0])
    sounding, is_low = (levels, temperature, dewpoint), pressure[0] >= 850
    return {
        "dew_point_temperature": dewpoint[1:].m_as("K"),
        "geopotential_height": heights[1:],
        "lifted_index": calc.lifted_index(levels, temperature, parcel).m.item(),
        "showalter_index": calc.showalter_index(*sounding).m.item() if is_low else np.nan,
        "k_index": calc.k_index(*sounding).m_as("degC") if is_low else np.nan,
        "mucape": max(calc.most_unstable_cape_cin(*sounding)[0].m, 0),
        "freezing_level": crossings.m[0] if kelvin[0] > 273.15 else np.nan,
        "precipitable_water_low": layer(pressure[0], 850),
        "precipitable_water_middle": layer(850, 500),
        "precipitable_water_high": layer(500, pressure[-1]),
    }


def indices_by_opsd(column):
    dewpoint = thermo.dewpoint_from_mixing_ratio(column.pressure, column.mixing_ratio)
    return {"dew_point_temperature": dewpoint, **analyse_soundings(*column)}


def compare_indices(columns):
    """By name, ours and MetPy's values."""
    pairs = defaultdict(list)
    for column in columns:
        ours = indices_by_opsd(column)
        for name, theirs in indices_by_metpy(column).items():
            pairs[name].append([np.atleast_1d(ours[name])[-np.size(theirs) :], np.atleast_1d(theirs)])
    return {name: np.concatenate(found, axis=1) for name, found in pairs.items()}


def sample(columns, count):
    return [columns[index] for index in np.random.default_rng(0).permutation(len(columns))[:count]]


def compare(columns):
    """Ours and MetPy's, each as rows of CAPE, CIN and TPW."""
    return [np.array([method(column) for column in columns]).T for method in (by_opsd, by_metpy)]
