"""The ground under a belt as it might be: raised into plateaus, heated by the sun, and not black."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import ndtr

from scripts.pretraining.chance import Chance
from scripts.pretraining.optics import Array

_HIGHEST_PLATEAU_M = 5600
# Typical emissivities at these wavelengths in um. Quartz has its dip between 8 and 9.5.
_WAVELENGTHS = [6, 7.4, 8.0, 8.6, 9.2, 9.7, 10.4, 11.2, 12.2, 13.4]
_WATER = [0.977, 0.981, 0.983, 0.985, 0.986, 0.988, 0.991, 0.992, 0.985, 0.968]
_VEGETATION = [0.98, 0.98, 0.978, 0.975, 0.975, 0.976, 0.978, 0.982, 0.986, 0.984]
_SAND = [0.96, 0.985, 0.85, 0.72, 0.72, 0.84, 0.915, 0.95, 0.972, 0.975]
_SNOW = [0.98, 0.982, 0.985, 0.986, 0.988, 0.992, 0.995, 0.985, 0.968, 0.96]


@dataclass(frozen=True)
class Ground:
    """Each is (lat, lon), in m, hPa and K; the emissivity has the points after these."""

    elevation: Array
    added_height: Array
    pressure: Array
    air_temperature: Array
    skin_temperature: Array
    emissivity: Array


def draw_ground(
    belt: xr.Dataset, wavenumbers: Array, secant: Array, chance: Chance, plateaus: bool
) -> Ground:
    """Tibet is a few dozen columns of a state, so `plateaus` puts high ground under other weather too."""
    own = belt["orog"].values.clip(min=0)
    relief = (1.3 * (chance.field(2, 5) - 0.4)).clip(0, 1) * (1 + 0.1 * chance.field()).clip(0.7, 1.1)
    elevation = np.maximum(own, plateaus * relief * chance.uniform(0.6, 0.95) * _HIGHEST_PLATEAU_M)
    is_raised = elevation > own
    is_land = is_raised | (belt["lsm"].values > 0.5)

    heights = belt["gh"].values
    log_levels = np.broadcast_to(np.log(belt["level"].values), heights.shape)
    raised_pressure = np.exp(_at_height(log_levels, heights, elevation))
    pressure = np.where(is_raised, raised_pressure, belt["sp"].values / 100)
    air = np.where(is_raised, _at_height(belt["t"].values, heights, elevation), belt["t2m"].values)

    # A state shows each place at one time of day. High, dry and warm ground has the widest daily swing.
    sunshine = ndtr(chance.field(6, 12)) ** 1.5
    reach = (10 + elevation / 250 + (air - 260).clip(0, 40) / 3) * ndtr(1 + chance.field(2, 3))
    heating = reach * (1.3 * sunshine - 0.3) + 2 * chance.field()
    skin = np.where(is_land, air + heating, belt["skt"].values + 0.7 * chance.field(2, 2))
    air = air + is_land * 0.2 * heating
    emissivity = _emissivity(is_land, skin, wavenumbers, secant, chance)
    return Ground(elevation, elevation - own, pressure, air, skin, emissivity)


def _at_height(profiles: Array, heights: Array, wanted: Array) -> Array:
    upper = ((heights > wanted[..., None]).sum(axis=-1, keepdims=True) - 1).clip(max=heights.shape[-1] - 2)
    high, low = (np.take_along_axis(heights, at, -1)[..., 0] for at in (upper, upper + 1))
    above, below = (np.take_along_axis(profiles, at, -1)[..., 0] for at in (upper, upper + 1))
    return below + (above - below) * (wanted - low) / (high - low)


def _emissivity(is_land: Array, skin: Array, wavenumbers: Array, secant: Array, chance: Chance) -> Array:
    sand = is_land * (ndtr(chance.field(2, 4) + 0.5 * chance.field()) ** 2.5)
    snow = is_land * (1 - sand) * (skin < 273) * (chance.field(2, 4) > 0)
    cover = np.stack([~is_land, is_land - sand - snow, sand, snow], axis=-1)
    reflectance = cover @ (1 - np.array([_WATER, _VEGETATION, _SAND, _SNOW]))
    # Water reflects more at a slant. Soils differ in the shape of their dips.
    reflectance *= np.where(is_land, 1, secant**1.6)[..., None]
    reflectance *= np.exp(0.2 * chance.profile(len(_WAVELENGTHS), 1))
    spectra = [np.interp(1e4 / wavenumbers, _WAVELENGTHS, node) for node in np.eye(len(_WAVELENGTHS))]
    return 1 - reflectance.clip(max=0.4).astype(np.float32) @ np.array(spectra, np.float32)
