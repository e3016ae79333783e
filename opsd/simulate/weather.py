"""The true state of a simulated atmosphere: a function of seed, time and place.

Waves bend the subtropical jet, and with it the tropopause break. Temperature and humidity follow the
tropopause, latitude, season and terrain as they do in GFS, and vary round that in GFS's vertical modes.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.terrain import terrain
from opsd.science.thermodynamics import (
    EPSILON,
    TRIPLE_POINT,
    mixing_ratio_from_vapour_pressure,
    saturation_vapour_pressure,
    vapour_pressure,
)
from opsd.simulate.coefficients import fitted
from opsd.simulate.waves import Waves

Array = NDArray[np.float32]

# The products' levels, and enough of the stratosphere for the radiances.
LEVELS = np.r_[PRESSURE_LEVELS, 50, 10].astype(np.float32)
MODES = 14
# The nodes of the fitted cross-section of the tropopause, in degrees north of its break.
BREAK_DISTANCES = np.array([-15, -7.5, -3.75, -1.25, 1.25, 3.75, 7.5, 15, 25])
# A trough's flanks are told apart by the tropopause this many degrees to the west and to the east.
FLANK = 2.5
# Where the limit on instability is fitted.
INSTABILITY_LATITUDES = np.array([15, 22.5, 30, 37.5, 45, 60])
STRATOSPHERIC_MIXING_RATIO = 0.0025

_MEANDER = Waves("meander", 1, 15, 120, 1.0)
_TROUGHS = Waves("troughs", 1, 6, 60, 0.8)
_AIR_MASSES = Waves("air masses", MODES, 3, 60, 0.6)
# The level 100 hPa above each, or else the top.
_ALOFT = np.searchsorted(-LEVELS, 100 - LEVELS).clip(max=LEVELS.size - 1)
# Only the lowest air is held to the limit on instability, which eases upwards by so many K for each hPa.
_EASING = 0.02
# Of saturation. Real air is drier in thin layers, but the modes would make whole columns so.
_DRIEST = 0.04
# K of warming for each g/kg that condenses, as the equivalent potential temperature counts it.
_LATENT_WARMING = 2.6
_LOWEST_TROPOPAUSE = 500  # hPa: above the Plateau's ground
_CLOUD_ONSET = 0.88
_CLOUD_DEPTH_PER_HPA = 0.04


@dataclass(frozen=True)
class Weather:
    """Fields on (lat, lon), or on (`LEVELS`, lat, lon). Levels below ground hold values, as in ERA5."""

    tropopause_pressure: Array
    surface_pressure: Array
    skin_temperature: Array
    temperature: Array
    # Percent over water, and g/kg.
    relative_humidity: Array
    mixing_ratio: Array
    # Infrared optical depth of the cloud in each level's layer.
    cloud_depth: Array
    land_fraction: Array

    @property
    def cloudiness(self) -> Array:
        """The share of the ground's radiance that cloud stops; cloudy from one half."""
        return -np.expm1(-self.cloud_depth.sum(axis=0))

    def columns(self, chosen: slice) -> "Weather":
        """Some of the nodes, counted row by row, on one axis."""
        return Weather(*(field.reshape(*field.shape[:-2], -1)[..., chosen] for field in vars(self).values()))


def weather(seed: int, moment: datetime, grid: Grid) -> Weather:
    ground = terrain(grid.lat, grid.lon)
    # Beyond the bundled terrain lies sea.
    elevation, land = (
        np.nan_to_num(ground.variables[name].values) for name in ("elevation", "land_fraction")
    )
    lat, winter = _climate_latitude(grid), winterness(moment)
    tropopause = tropopause_pressure(seed, moment, grid)
    west, east = (tropopause_pressure(seed, moment, _shifted(grid, shift)) for shift in (-FLANK, FLANK))
    terms = predictors(lat, winter, elevation, land, tropopause, np.log(west / east))
    anomaly = np.tensordot(fitted("modes"), _AIR_MASSES.at(seed, moment, grid), 1)
    anomaly *= (fitted("spread") @ spread_predictors(lat[:, 0]))[..., None]
    state = np.tensordot(fitted("regression"), terms, 1) + anomaly
    temperature, moisture = state[: LEVELS.size], state[LEVELS.size : -1]
    surface_pressure = 1000 * np.exp(state[-1])

    levels = LEVELS[:, None, None]
    saturated = saturation_vapour_pressure(temperature)
    share = mixed_phase_share(temperature)
    most = most_humidity(temperature, saturated, surface_pressure, moment, grid) / (100 * share)
    saturation = np.minimum(1.04 / (1 + np.exp(-moisture)) - 0.01, most).clip(_DRIEST, 1)
    humidity = 100 * saturation * share
    mixing_ratio = mixing_ratio_from_vapour_pressure(levels, humidity / 100 * saturated)
    mixing_ratio[PRESSURE_LEVELS.size :] = STRATOSPHERIC_MIXING_RATIO
    excess = np.maximum(saturation - _CLOUD_ONSET, 0) / (1 - _CLOUD_ONSET)
    # Cold air holds little condensate, so high cloud is thin.
    condensate = np.clip((temperature - 190) / 70, 0.1, 1) ** 2
    thickness = np.clip(surface_pressure - levels, 0, -np.gradient(LEVELS)[:, None, None])
    cloud_depth = _CLOUD_DEPTH_PER_HPA * excess * condensate * thickness

    solar_hour = moment.hour + moment.minute / 60 + grid.lon.astype(np.float32) / 15
    afternoon = np.cos((solar_hour - 13) * np.float32(np.pi / 12))
    # Thin, clear air lets the ground heat and cool the most.
    swing = land * (7 + elevation / 600) * (0.3 + 0.7 * np.exp(-cloud_depth.sum(axis=0)))
    skin = _at_ground(temperature, surface_pressure) + swing * afternoon + 1.5 * (1 - land)
    return Weather(tropopause, surface_pressure, skin, temperature, humidity, mixing_ratio, cloud_depth, land)


def tropopause_pressure(seed: int, moment: datetime, grid: Grid) -> Array:
    """In hPa: low over the tropics, and rising abruptly at the jet."""
    winter = winterness(moment)
    mean_latitude, seasonal_shift, meander = fitted("break")
    jet = mean_latitude + seasonal_shift * winter + meander * _MEANDER.at(seed, moment, grid)[0]
    distance = _climate_latitude(grid) - jet
    mean, seasonal, spread = fitted("cross_section")
    # Real troughs do not have a Gaussian's tails.
    troughs = 3 * np.tanh(_TROUGHS.at(seed, moment, grid)[0] / 2.7)
    log_pressure = np.interp(distance, BREAK_DISTANCES, mean + seasonal * winter)
    log_pressure += np.interp(distance, BREAK_DISTANCES, spread) * troughs
    return np.minimum(np.exp(log_pressure), _LOWEST_TROPOPAUSE).astype(np.float32)


def winterness(moment: datetime) -> float:
    """1 in late January and -1 in late July."""
    days = moment.timetuple().tm_yday + moment.hour / 24
    return float(np.cos(2 * np.pi * (days - 28) / 365.25))


def frozen_share(temperature: Array) -> Array:
    """GFS has water from 0 C up, and ice from -20 C down."""
    return np.clip((TRIPLE_POINT - temperature) / 20, 0, 1)


def mixed_phase_share(temperature: Array) -> Array:
    """Saturation as GFS reckons it, over water and ice, as a share of saturation over water."""
    return 1 - frozen_share(temperature) * (1 - np.exp(2.5 * np.log(temperature / TRIPLE_POINT)))


def equivalent_potential_temperature(temperature: Array, mixing_ratio: ArrayLike) -> Array:
    """Of profiles on (`LEVELS`, lat, lon)."""
    potential = temperature * (1000 / LEVELS[:, None, None]) ** (2 / 7)
    return potential * np.exp(_LATENT_WARMING * np.asarray(mixing_ratio, np.float32) / temperature)


def least_resistance(temperature: Array, saturated: Array) -> Array:
    """The equivalent potential temperature with which each level's air would be buoyant somewhere aloft."""
    resistance = equivalent_potential_temperature(temperature, EPSILON * saturated / LEVELS[:, None, None])
    for level in range(LEVELS.size - 2, -1, -1):
        np.minimum(resistance[level], resistance[level + 1], out=resistance[level])
    return resistance[_ALOFT]


def most_humidity(
    temperature: Array, saturated: Array, surface_pressure: Array, moment: datetime, grid: Grid
) -> Array:
    """In percent. Convection takes away the vapour that would make the air more unstable than in GFS."""
    levels = LEVELS[:, None, None]
    usual, seasonal = fitted("instability")
    limits = np.maximum(usual + seasonal * winterness(moment), 0)
    allowed = np.interp(_climate_latitude(grid), INSTABILITY_LATITUDES, limits).astype(np.float32)
    allowed = allowed + _EASING * np.maximum(surface_pressure - levels, 0)
    warmest = least_resistance(temperature, saturated) + allowed
    dry = equivalent_potential_temperature(temperature, 0)
    mixing_ratio = temperature / _LATENT_WARMING * np.log(warmest / dry)
    return 100 * vapour_pressure(levels, mixing_ratio) / saturated


def predictors(
    lat: Array, winter: float, elevation: Array, land: Array, tropopause: Array, tilt: Array
) -> Array:
    """What the mean column depends on. Its kinks in the tropopause's pressure put one in the temperature."""
    y, z, low = (lat - 35) / 20, elevation / 4000, np.log(tropopause / 200)
    north = np.maximum(y + 0.75, 0)
    climate: list[ArrayLike] = [1, y, north, north**2, winter, winter * north, winter * north**2]
    ground: list[ArrayLike] = [z, z**2, z * north, z * winter, land, land * winter, land * winter * north]
    dynamics = [low, np.maximum(low + 0.4, 0), np.maximum(low, 0), np.maximum(low - 0.35, 0), tilt]
    return np.array(np.broadcast_arrays(*climate, *ground, *dynamics), np.float32)


def spread_predictors(lat: Array) -> Array:
    """Weather varies less in the tropics."""
    return np.stack([np.ones_like(lat), np.clip((lat - 15) / 25, 0, 1)])


def _climate_latitude(grid: Grid) -> Array:
    """The fit covers 5-60N; a full disk mirrors it."""
    return np.clip(np.abs(grid.lat), 5, 60).astype(np.float32)[:, None]


def _shifted(grid: Grid, degrees: float) -> Grid:
    return Grid(f"{grid.name} {degrees:+}", grid.lat, grid.lon + degrees)


def _at_ground(profiles: Array, surface_pressure: Array) -> Array:
    position = np.interp(-surface_pressure, -LEVELS, np.arange(LEVELS.size))[None]
    below = position.astype(int)
    lower, upper = (np.take_along_axis(profiles, index, 0) for index in (below, below + 1))
    return (lower + (position - below) * (upper - lower))[0].astype(np.float32)
