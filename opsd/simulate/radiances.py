"""Infrared brightness temperatures of simulated weather, from a band model fitted to libRadtran."""

from collections.abc import Mapping

import numpy as np

from opsd.imagers import ami
from opsd.science.grids import Grid
from opsd.simulate import agri
from opsd.simulate.coefficients import fitted
from opsd.simulate.weather import LEVELS, Array, Weather

# Each channel's wavelength in micrometres, and the band of the libRadtran table that absorbs most like it.
BANDS: Mapping[str, Mapping[str, tuple[float, str]]] = {
    "FY-4A": {
        "C09": (6.25, "agri_c09"),
        "C10": (7.1, "agri_c10"),
        "C11": (8.5, "agri_c11"),
        "C12": (10.8, "agri_c12"),
        "C13": (12.0, "agri_c13"),
        "C14": (13.5, "agri_c14"),
    },
    "FY-4B": {
        "C09": (6.25, "agri_c09"),
        "C10": (6.95, "ahi_b09"),
        "C11": (7.42, "ahi_b10"),
        "C12": (8.55, "agri_c11"),
        "C13": (10.8, "agri_c12"),
        "C14": (12.0, "agri_c13"),
        "C15": (13.3, "ahi_b16"),
    },
    "GK2A": {
        # The table has no shortwave band: this one is a clean window, and reflects no sunlight.
        "sw038": (3.8, "ahi_b13"),
        "wv063": (6.2, "ahi_b08"),
        "wv069": (6.9, "ahi_b09"),
        "wv073": (7.3, "ahi_b10"),
        "ir087": (8.6, "ahi_b11"),
        "ir096": (9.6, "ahi_b12"),
        "ir105": (10.4, "ahi_b13"),
        "ir112": (11.2, "ahi_b14"),
        "ir123": (12.3, "ahi_b15"),
        "ir133": (13.3, "ahi_b16"),
    },
}
LONGITUDES = agri.LONGITUDES | {"GK2A": ami.LONGITUDE}
# One pixel's noise in K.
NOISE = 0.2

_PLANCK = 14387.77  # um K
_EARTH_OVER_ORBIT = 6371 / 42164
# Every 50 hPa is fine enough for radiances. Top first, as the paths accumulate.
_USED = np.flatnonzero((LEVELS % 50 == 0) | (LEVELS < 100))[::-1]
_BLOCK = 2048


def brightness_temperatures(state: Weather, grid: Grid, satellite: str) -> Array:
    """Free of noise, on (channel, lat, lon), in the order of `BANDS`."""
    bands = [(wavelength, fitted(band)) for wavelength, band in BANDS[satellite].values()]
    fields = (
        state.temperature,
        state.mixing_ratio,
        state.cloud_depth,
        state.surface_pressure,
        state.skin_temperature,
        _secant(grid, LONGITUDES[satellite]),
    )
    flat = [field.reshape(*field.shape[:-2], -1) for field in fields]
    result = np.empty((len(bands), flat[-1].size), np.float32)
    # Blocks stay in the processor's cache.
    for first in range(0, result.shape[1], _BLOCK):
        block = slice(first, first + _BLOCK)
        columns = Columns(*(field[..., block] for field in flat))
        result[:, block] = [columns.brightness_temperature(*band) for band in bands]
    return result.reshape(-1, *grid.shape)


class Columns:
    """What lies between space and each level, along the line of sight. Profiles are (`LEVELS`, column)."""

    def __init__(
        self,
        temperature: Array,
        mixing_ratio: Array,
        cloud_depth: Array,
        surface_pressure: Array,
        skin_temperature: Array,
        secant: Array,
    ) -> None:
        # Layers below ground have no thickness; the last one ends at the ground.
        bottoms = np.minimum(np.append(LEVELS[_USED], np.float32(1100))[:, None], surface_pressure) / 1000
        thickness = np.diff(bottoms, axis=0, prepend=np.float32(0))
        middle = bottoms - thickness / 2
        warmth, vapour = _layer_means(temperature), _layer_means(mixing_ratio)
        broadened = secant * vapour * middle * thickness
        cold = np.log(270 / warmth)
        self.log_lines = np.log(_running_sum(broadened * np.exp(-2 * cold)))
        self.continuum = _running_sum(broadened * vapour * np.exp(6 * cold))
        self.log_dry = np.log(secant * bottoms**2)
        self.ozone = secant * (1 - np.exp(-bottoms / 0.06))
        above = _running_sum(cloud_depth[::-1])
        self.cloud = secant * above[np.append(LEVELS.size - 1 - _USED, -1)]
        self.coldness = 1 / np.vstack([warmth, skin_temperature])

    def brightness_temperature(self, wavelength: float, absorption: Array) -> Array:
        lines, lines_power, dry, dry_power, continuum, ozone = absorption
        depth = np.exp(lines + lines_power * self.log_lines) + np.exp(dry + dry_power * self.log_dry)
        # Ice absorbs more at longer wavelengths, which is what the split window sees.
        depth += continuum * self.continuum + ozone * self.ozone + (wavelength / 11) ** 0.5 * self.cloud
        planck = 1 / (np.exp(_PLANCK / wavelength * self.coldness) - 1)
        radiance = planck[0] + np.einsum("lc,lc->c", np.exp(-depth), np.diff(planck, axis=0))
        return _PLANCK / wavelength / np.log1p(1 / radiance)


def _layer_means(profiles: Array) -> Array:
    edges = profiles[np.r_[_USED[0], _USED, _USED[-1]]]
    return (edges[:-1] + edges[1:]) / 2


def _running_sum(layers: Array) -> Array:
    """Several times faster than `cumsum` along a short first axis."""
    return np.tri(len(layers), dtype=np.float32) @ layers


def _secant(grid: Grid, longitude: float) -> Array:
    """Of the satellite's zenith angle, held at 75 degrees towards the limb."""
    central = np.cos(np.radians(grid.lat))[:, None] * np.cos(np.radians(grid.lon - longitude))
    distance = np.sqrt(1 + _EARTH_OVER_ORBIT**2 - 2 * _EARTH_OVER_ORBIT * central)
    return (1 / np.maximum((central - _EARTH_OVER_ORBIT) / distance, 0.26)).astype(np.float32)
