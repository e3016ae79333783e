"""What a retrieval and radiosondes make of the simulated truth."""

from datetime import datetime
from functools import cache

import numpy as np
from numpy.typing import NDArray

from opsd.formats.sondes import Sounding
from opsd.science.grids import PRESSURE_LEVELS, Grid, regular_grid
from opsd.science.terrain import terrain
from opsd.science.thermodynamics import (
    mixing_ratio_from_relative_humidity,
    saturation_mixing_ratio,
    saturation_vapour_pressure,
)
from opsd.simulate.waves import Waves, generator
from opsd.simulate.weather import Array, Weather, most_humidity

_COUNT = PRESSURE_LEVELS.size
_LEVELS = PRESSURE_LEVELS.astype(np.float32)[:, None, None]
_DEPTHS = np.linspace(1000, 100, 8)
_ERRORS = Waves("retrieval", 2 * _DEPTHS.size, 4, 40, 0.4)


def _by_level(*layers: float) -> Array:
    """From values for 100-300, 300-500, 500-850 and 850-1000 hPa."""
    return np.interp(_LEVELS, [200, 400, 675, 925], layers).astype(np.float32)


# The profile paper's Table 3 gives the RMSE of AAP against ERA5, and its Table 4 the biases.
_TEMPERATURE_BIAS = _by_level(0.10, 0.10, 0.03, -0.15)
_TEMPERATURE_CLEAR = _by_level(0.72, 0.52, 0.54, 1.18)
_TEMPERATURE_CLOUDY = _by_level(0.78, 0.59, 0.63, 1.04)
# Humidity errors are in the logit of relative humidity, sized to give those tables' errors in Q and RH.
_HUMIDITY_BIAS = _by_level(0.0, 0.03, 0.10, 0.06)
_HUMIDITY_ERROR = _by_level(0.68, 0.76, 0.82, 1.0)
_HUMIDITY_IN_CLOUD = 1.15
# In percent: the limit on instability dries the air no further.
_DRIEST_CAP = 4


def retrieved_profiles(state: Weather, seed: int, moment: datetime, grid: Grid) -> dict[str, Array]:
    """The AAP product: the truth with a bias and with errors that are correlated in space and time."""
    shapes = np.exp(-(((PRESSURE_LEVELS[:, None] - _DEPTHS) / 110) ** 2)).astype(np.float32)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    thermal, moist = (np.tensordot(shapes, waves, 1) for waves in np.split(_ERRORS.at(seed, moment, grid), 2))
    cloud = state.cloudiness
    thermal *= _TEMPERATURE_CLEAR + cloud * (_TEMPERATURE_CLOUDY - _TEMPERATURE_CLEAR)
    temperature = state.temperature[:_COUNT] + _TEMPERATURE_BIAS + thermal
    # Relative errors are smaller in warm air, whose vapour the sounder sees better.
    warm = 1 + saturation_mixing_ratio(_LEVELS, temperature) / 6
    moist *= _HUMIDITY_ERROR * (1 + cloud * (_HUMIDITY_IN_CLOUD - 1)) / warm
    truth = state.relative_humidity[:_COUNT]
    odds = truth / (115 - truth) * np.exp(_HUMIDITY_BIAS + moist)
    # The errors alone would triple the greatest CAPE.
    column = np.vstack([temperature, state.temperature[_COUNT:]])
    most = most_humidity(column, saturation_vapour_pressure(column), state.surface_pressure, moment, grid)
    humidity = np.minimum(115 * odds / (1 + odds), most[:_COUNT].clip(_DRIEST_CAP, 100))
    return {
        "air_temperature": temperature,
        "mixing_ratio": mixing_ratio_from_relative_humidity(_LEVELS, temperature, humidity),
        "relative_humidity": humidity,
    }


def true_profiles(state: Weather) -> dict[str, Array]:
    return {
        "air_temperature": state.temperature[:_COUNT].copy(),
        "mixing_ratio": state.mixing_ratio[:_COUNT].copy(),
        "relative_humidity": state.relative_humidity[:_COUNT].copy(),
    }


def soundings(state: Weather, seed: int, moment: datetime, grid: Grid) -> list[Sounding]:
    """Ascents at 00 and 12 UTC from the sites within the grid."""
    lat, lon = _sites()
    inside = (grid.lat[0] <= lat) & (lat <= grid.lat[-1]) & (grid.lon[0] <= lon) & (lon <= grid.lon[-1])
    if moment.hour % 12 or not inside.any():
        return []
    rows = np.abs(grid.lat[:, None] - lat[inside]).argmin(axis=0)
    columns = np.abs(grid.lon[:, None] - lon[inside]).argmin(axis=0)
    # A sonde samples a point, not a cell: these are about ERA5's errors against sondes in Table 4.
    noise = generator(seed, "sondes", moment).standard_normal((2, _COUNT, lat.size), np.float32)[..., inside]
    temperature = state.temperature[:_COUNT, rows, columns] + 0.7 * noise[0]
    humidity = np.clip(state.relative_humidity[:_COUNT, rows, columns] * (1 + 0.15 * noise[1]), 1, 100)
    aloft = PRESSURE_LEVELS[:, None] <= state.surface_pressure[rows, columns]
    profiles = np.where(aloft, [temperature, humidity], np.nan)
    return [
        Sounding(f"ZZXSIM{site:05}", moment, float(lat[site]), float(lon[site]), True, profiles[..., column])
        for column, site in enumerate(np.flatnonzero(inside))
    ]


@cache
def _sites() -> NDArray[np.float64]:
    """Latitudes and longitudes of made-up stations, about three degrees apart on and near land."""
    nodes = regular_grid(3, 63, 63, 177, 3, 3)
    rows, columns = np.nonzero(terrain(nodes.lat, nodes.lon)["land_fraction"].values > 0.2)
    offsets = np.random.default_rng(0).uniform(-0.8, 0.8, (2, rows.size))
    return (np.stack([nodes.lat[rows], nodes.lon[columns]]) + offsets).round(2)
