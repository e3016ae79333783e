"""Infrared brightness temperatures of simulated weather.

A band model is fitted to the radiative transfer that the bundled tropopause model learns from.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opsd.imagers import ami
from opsd.imagers.agri import CHANNELS as AGRI_CHANNELS
from opsd.science.grids import Grid
from opsd.science.navigation import view_zenith
from opsd.simulate import agri
from opsd.simulate.coefficients import fitted
from opsd.simulate.weather import LEVELS, Array, Weather, frozen_share

CHANNELS: Mapping[str, tuple[str, ...]] = {**AGRI_CHANNELS, "GK2A": tuple(ami.CALIBRATIONS)}
LONGITUDES = agri.LONGITUDES | {"GK2A": ami.LONGITUDE}
# One pixel's noise in K.
NOISE = 0.2

_PLANCK = 14387.77  # um K
_GREATEST_ZENITH = 75
# Every 50 hPa is fine enough for radiances. Top first, as the paths accumulate.
_USED = np.flatnonzero((LEVELS % 50 == 0) | (LEVELS < 100))[::-1]
_BLOCK = 2048


class Band(NamedTuple):
    # In um.
    wavelength: float
    # Vapour's lines and the dry air each give a depth of exp(factor + power * ln(path)).
    lines: float
    lines_power: float
    dry: float
    dry_power: float
    # Depths for each unit of path.
    continuum: float
    high_ozone: float
    low_ozone: float
    ice: float
    liquid: float
    # The ground's reflectance.
    sea: float
    land: float


def band(satellite: str, channel: str) -> Band:
    if channel == "sw038":
        # The fit has no shortwave band: this one is a clean window, and reflects no sunlight.
        return band(satellite, "ir105")._replace(wavelength=3.8)
    return Band(*fitted(f"{satellite} {channel}"))


def brightness_temperatures(state: Weather, grid: Grid, satellite: str) -> Array:
    """Free of noise, on (channel, lat, lon), in the order of `CHANNELS`."""
    bands = [band(satellite, channel) for channel in CHANNELS[satellite]]
    zenith = view_zenith(grid.lat[:, None], grid.lon, LONGITUDES[satellite])
    secant = (1 / np.cos(np.radians(np.fmin(zenith, _GREATEST_ZENITH)))).astype(np.float32).ravel()
    result = np.empty((len(bands), secant.size), np.float32)
    # Blocks stay in the processor's cache.
    for first in range(0, secant.size, _BLOCK):
        block = slice(first, first + _BLOCK)
        columns = Columns(state.columns(block), secant[block])
        result[:, block] = [columns.brightness_temperature(one) for one in bands]
    return result.reshape(-1, *grid.shape)


class Columns:
    """What lies between space and each level, along the line of sight. Profiles are (`LEVELS`, column)."""

    def __init__(self, state: Weather, secant: Array) -> None:
        # Layers below ground have no thickness; the last one ends at the ground.
        levels = np.append(LEVELS[_USED], np.float32(1100))[:, None]
        bottoms = np.minimum(levels, state.surface_pressure) / 1000
        thickness = np.diff(bottoms, axis=0, prepend=np.float32(0))
        middle = bottoms - thickness / 2
        warmth, vapour = _layer_means(state.temperature), _layer_means(state.mixing_ratio)
        broadened = secant * vapour * middle * thickness
        cold = np.log(270 / warmth)
        self.log_lines = np.log(_running_sum(broadened * np.exp(-2 * cold)))
        self.log_dry = np.log(secant * bottoms**2)
        # Most ozone lies above 60 hPa, and the rest reaches down to the tropopause. Its lines are saturated.
        amounts = 1 - np.exp(-bottoms / 0.06), np.minimum(bottoms, state.tropopause_pressure / 1000)
        ozone = [np.sqrt(secant) * amount for amount in amounts]
        ice = state.cloud_depth * frozen_share(state.temperature)
        down_to = np.append(LEVELS.size - 1 - _USED, -1)
        clouds = [secant * _running_sum(depth[::-1])[down_to] for depth in (ice, state.cloud_depth - ice)]
        continuum = _running_sum(broadened * vapour * np.exp(6 * cold))
        self.paths = np.stack([continuum, *ozone, *clouds])
        self.coldness = 1 / np.vstack([warmth, state.skin_temperature])
        # Water reflects more at a slant.
        self.sea, self.land = (1 - state.land_fraction) * secant**1.6, state.land_fraction

    def brightness_temperature(self, band: Band) -> Array:
        absorption = [band.continuum, band.high_ozone, band.low_ozone, band.ice, band.liquid]
        depth = np.tensordot(absorption, self.paths, 1)
        depth += np.exp(band.lines + band.lines_power * self.log_lines)
        depth += np.exp(band.dry + band.dry_power * self.log_dry)
        clearness = np.exp(-depth)
        planck = 1 / (np.exp(_PLANCK / band.wavelength * self.coldness) - 1)
        radiance = planck[0] + np.einsum("lc,lc->c", clearness, np.diff(planck, axis=0))
        # The ground reflects the sky, which is dark only as far as it is clear.
        radiance -= (band.sea * self.sea + band.land * self.land) * clearness[-1] ** 2 * planck[-1]
        return _PLANCK / band.wavelength / np.log1p(1 / radiance)


def _layer_means(profiles: Array) -> Array:
    edges = profiles[np.r_[_USED[0], _USED, _USED[-1]]]
    return (edges[:-1] + edges[1:]) / 2


def _running_sum(layers: Array) -> Array:
    """Several times faster than `cumsum` along a short first axis."""
    return np.tri(len(layers), dtype=np.float32) @ layers
