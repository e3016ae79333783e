"""What each imager might measure of a belt: one draw of all that the state leaves open."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from opsd.science.navigation import view_zenith
from scripts.pretraining.chance import Chance
from scripts.pretraining.clouds import condensate, draw_clouds, saturation_pressure, with_habits
from scripts.pretraining.ground import Ground, draw_ground
from scripts.pretraining.optics import Array, read_optics, standard_atmosphere
from scripts.pretraining.responses import read_responses
from scripts.pretraining.states import LEVELS
from scripts.pretraining.transfer import Columns, band_radiances, brightness_temperatures

# Above the states' top, in hPa.
_UPPER_LEVELS = np.array([0.2, 1, 3, 6])
# GFS's stratospheric humidity differs more between its versions than the real one does between seasons.
_STRATOSPHERIC_VAPOUR, _LEAST_VAPOUR = 4e-6, 3e-6
_OZONE_MASS_TO_MOLES = 0.6034
_LOWEST_OZONE_HPA = 400
# How many standard deviations out a level must be to hold a lamina.
_LAMINA_RARITY = 1.0
# The standard deviation of the logarithm of a power, to which relative humidity is raised.
_CONTRAST = 0.2
_FARTHEST_LONGITUDE = 65
_GREATEST_ZENITH = 78
# Of a pixel: the channels do not look at quite the same spot.
_MISREGISTRATION = 0.02


@dataclass(frozen=True)
class Scene:
    """Fields on (lat, lon)."""

    lat: Array
    time: np.datetime64
    elevation: Array
    zenith: Array
    tropopause: Array
    # By satellite, (channel, lat, lon) in K, with neither noise nor calibration bias.
    brightness: dict[str, Array]


class Imagers:
    def __init__(self, data: Path, tables: Path) -> None:
        self.optics = read_optics(tables)
        self.responses = read_responses(data, tables)
        self.standard = standard_atmosphere(tables, np.r_[_UPPER_LEVELS, LEVELS])

    def observe(self, belt: xr.Dataset, random: np.random.Generator, plateaus: bool = False) -> Scene:
        lat, lon = belt["lat"].values, belt["lon"].values
        chance = Chance(random, (lat.size, lon.size))
        # The satellite's distance in longitude swings to and fro round the belt.
        swing = np.abs((lon + random.uniform(0, 360)) % 120 - 60) / 60
        zenith = view_zenith(lat[:, None], _FARTHEST_LONGITUDE * swing, 0)
        secant = 1 / np.cos(np.radians(zenith.clip(max=_GREATEST_ZENITH)))
        ground = draw_ground(belt, self.optics.wavenumbers, secant, chance, plateaus)
        levels = self._levels(belt, ground, chance)

        layers = {name: (values[..., 1:] + values[..., :-1]) / 2 for name, values in levels.items()}
        layers["thickness"] = np.diff(levels["pressure"])
        fields = [levels[name] for name in ("pressure", "temperature", "vapour", "ozone")]
        fields += [ground.skin_temperature, secant, ground.emissivity]
        columns = Columns(*(field.reshape(-1, *field.shape[2:]) for field in fields))
        clouds = draw_clouds(layers, belt["cape"].values, chance)
        parts = band_radiances(with_habits(self.optics, random), columns, clouds)
        # Half of the pixels straddle the two parts.
        straddle = chance.uniform(-0.5, 1.5).reshape(-1, 1)

        brightness = {}
        for satellite, responses in self.responses.items():
            weights = np.array(
                [response.band_weights(self.optics, random) for response in responses.values()]
            )
            one, other = parts @ weights.T.astype(np.float32)
            share = (straddle + _MISREGISTRATION * random.standard_normal(one.shape)).clip(0, 1)
            kelvin = brightness_temperatures(self.optics, share * one + (1 - share) * other, weights)
            brightness[satellite] = kelvin.T.reshape(-1, *chance.shape)
        return Scene(
            lat, belt["time"].values[()], ground.elevation, zenith, belt["tropopause"].values, brightness
        )

    def _levels(self, belt: xr.Dataset, ground: Ground, chance: Chance) -> dict[str, Array]:
        """Profiles (lat, lon, level) from 0.2 hPa to the ground, on which any lower levels are piled."""
        temperature = belt["t"].values + 0.6 * chance.profile(LEVELS.size, 2)
        moistening = 0.12 * chance.field(5, 10)[..., None] + 0.22 * chance.profile(LEVELS.size, 1.5)
        # High ground lifts air and makes its own cloud, whatever the weather above it.
        lifting = ground.added_height / 5000 * (0.3 + 0.3 * chance.field(2, 4)).clip(min=0)
        lifted = lifting[..., None] * np.exp((LEVELS - ground.pressure[..., None]).clip(max=0) / 150)
        # Models mix too much, so their dry layers are seldom as dry as real ones.
        contrast = np.exp(_CONTRAST * (0.5 + chance.field(2, 4)))[..., None]
        humidity = (np.nan_to_num(belt["r"].values) / 100) ** contrast * np.exp(moistening) + lifted
        humidity = (humidity + _laminae(humidity, chance)).clip(max=1.05)
        vapour = (humidity * saturation_pressure(temperature) / LEVELS).clip(min=_LEAST_VAPOUR)
        vapour[..., LEVELS <= 100] = _STRATOSPHERIC_VAPOUR
        ozone = self._ozone(belt) * np.exp(0.06 * chance.field(6, 20))[..., None]
        own = {"temperature": temperature, "humidity": humidity, "vapour": vapour, "ozone": ozone}
        own |= condensate(belt) | {"pressure": np.broadcast_to(LEVELS, temperature.shape)}

        # Levels are moved up or down a little, lest every cloud top lie at one of a few pressures.
        position = (np.arange(LEVELS.size) + chance.uniform(-0.5, 0.5)[..., None]).clip(0, LEVELS.size - 1)
        surface = np.interp(ground.pressure, LEVELS, np.arange(LEVELS.size))[..., None]
        is_aloft = np.append(position < surface, np.zeros_like(surface, bool), axis=-1)
        position = np.minimum(np.append(position, surface, axis=-1), surface)
        levels = {name: _interpolated(values, position) for name, values in own.items()}
        levels["vapour"] = np.exp(_interpolated(np.log(vapour), position))
        levels["pressure"] = np.where(is_aloft, levels["pressure"], ground.pressure[..., None])
        levels["temperature"] = np.where(is_aloft, levels["temperature"], ground.air_temperature[..., None])

        standard_temperature, standard_ozone = (values[: _UPPER_LEVELS.size] for values in self.standard)
        upper = {"pressure": _UPPER_LEVELS, "temperature": standard_temperature, "ozone": standard_ozone}
        upper["vapour"] = _STRATOSPHERIC_VAPOUR
        shape = *chance.shape, _UPPER_LEVELS.size
        return {
            name: np.concatenate([np.broadcast_to(upper.get(name, 0), shape), values], -1, dtype=np.float32)
            for name, values in levels.items()
        }

    def _ozone(self, belt: xr.Dataset) -> Array:
        """Older states have none below 100 hPa. There its excess over the standard fades with depth."""
        standard = self.standard[1][_UPPER_LEVELS.size :]
        own = (belt["o3mr"].values * _OZONE_MASS_TO_MOLES).clip(min=1e-8)
        excess = (own / standard)[..., LEVELS == 100]
        fading = (np.log(_LOWEST_OZONE_HPA / LEVELS) / np.log(_LOWEST_OZONE_HPA / 100)).clip(0, 1)
        return np.where(np.isnan(own), standard * excess**fading, own)


def _laminae(humidity: Array, chance: Chance) -> Array:
    """Layers thinner than GFS's levels, in which air is much moister or drier than just above and below."""
    departure = chance.profile(LEVELS.size, 0.3)
    strength = (np.abs(departure) - _LAMINA_RARITY).clip(0, 1)
    # The dry stratosphere has no moisture to fold in.
    moister = np.minimum(3 * humidity, 1 - humidity.clip(max=1))
    return strength * np.where(departure > 0, moister, -0.9 * humidity)


def _interpolated(profiles: Array, position: Array) -> Array:
    """At fractional indices of the last axis."""
    below = position.astype(int).clip(max=profiles.shape[-1] - 2)
    first, second = (np.take_along_axis(profiles, at, -1) for at in (below, below + 1))
    return first + (position - below) * (second - first)
