"""The cloud that one pixel might see in a GFS column.

GFS gives a cell's mean condensate. A pixel sees part of the cell, and also what GFS leaves out: thin cirrus,
shallow layers, convective towers and dust. These are put where the state is humid, unstable or dry, and never
by its tropopause.
"""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr

from scripts.pretraining.chance import Chance
from scripts.pretraining.optics import DROP_RADII, DUST, ICE_SIZES, Array, Optics
from scripts.pretraining.transfer import Cloud

_GRAMS_PER_HPA = 100 / 9.80665 * 1000
# Snow's large flakes absorb less for their mass than cloud ice.
_SNOW_AS_ICE = 0.3
_COLDEST_LIQUID, _WARMEST_CIRRUS = 243, 250
_HABITS = 32


def liquid_share(temperature: Array) -> Array:
    """As GFS divides condensate and reckons saturation: ice from -20 C down, water from 0 C up."""
    return ((temperature - 253.15) / 20).clip(0, 1)


def saturation_pressure(temperature: Array) -> Array:
    """In hPa, by Magnus's formulas."""
    celsius, liquid = temperature - 273.15, liquid_share(temperature)
    over_water = np.exp(17.62 * celsius / (243.12 + celsius))
    over_ice = np.exp(22.46 * celsius / (272.62 + celsius))
    return 6.112 * (liquid * over_water + (1 - liquid) * over_ice)


def condensate(belt: xr.Dataset) -> dict[str, Array]:
    """A cell's mean `ice` and `liquid` in kg/kg, and its `cover`, on the state's levels."""
    water = np.nan_to_num(belt["clwmr"].values).clip(min=0)
    if "icmr" in belt:
        ice = np.nan_to_num(belt["icmr"].values + _SNOW_AS_ICE * belt["snmr"].values)
        return {"ice": ice, "liquid": water, "cover": np.nan_to_num(belt["tcc"].values) / 100}
    temperature = belt["t"].values
    humidity = (np.nan_to_num(belt["r"].values) / 100).clip(0.01, 0.999)
    deficit = (1 - humidity) * 0.622 * saturation_pressure(temperature) / belt["level"].values
    # Xu and Randall (1996), with GFS's constants.
    cover = humidity**0.25 * -np.expm1(-2000 * water / (deficit**0.25).clip(1e-4, 1))
    liquid = liquid_share(temperature)
    return {"ice": water * (1 - liquid), "liquid": water * liquid, "cover": cover}


def with_habits(optics: Optics, random: np.random.Generator) -> Optics:
    """Fu's ice is hexagonal columns. Other shapes differ from it by a tenth or so, smoothly in wavelength."""
    wavelengths = np.arange(5, 15, 0.25)
    departures = gaussian_filter1d(random.standard_normal((_HABITS, wavelengths.size)), 3)
    departures *= 0.1 / departures.std()
    factors = np.exp([np.interp(1e4 / optics.wavenumbers, wavelengths, one) for one in departures])
    ice = optics.ice * factors[:, None, None].astype(np.float32)
    return optics._replace(ice=ice.reshape(-1, *optics.ice.shape[1:]))


def draw_clouds(layers: dict[str, Array], cape: Array, chance: Chance) -> list[Cloud]:
    """Two parts of each pixel. `layers` holds `condensate`, pressure, thickness, temperature and humidity."""
    temperature, humidity, count = layers["temperature"], layers["humidity"], layers["cover"].shape[-1]
    mass = layers["thickness"] * _GRAMS_PER_HPA
    usual_size = (22 + 0.9 * (temperature - 200)).clip(18, 100)
    size = usual_size * np.exp(0.35 * chance.field(2, 2) + 0.3 * chance.field())[..., None]
    habit = chance.uniform(0, _HABITS).astype(int)[..., None]
    ice_size = habit * ICE_SIZES.size + np.searchsorted(ICE_SIZES[:-1], size)
    drop_size = np.broadcast_to(chance.uniform(0, DROP_RADII.size).astype(int)[..., None], size.shape)
    denseness, haziness = 0.5 * chance.field(4, 8), chance.field(1, 2)
    towers, dust = _towers(layers, cape, chance), _dust(layers, chance)

    clouds = []
    for _ in range(2):
        # Neighbouring layers overlap, and distant ones do not.
        is_cloudy = layers["cover"] > ndtr(chance.profile(count, 3))
        in_cloud = is_cloudy * mass / layers["cover"].clip(min=0.05)
        in_cloud *= np.exp(denseness + 0.7 * chance.field() - 0.2)[..., None]
        urge = 4 * (humidity - 0.75) + 0.6 * haziness[..., None] + chance.profile(count, 0.5)
        is_added = (urge > 1.2) & (humidity > 0.4) & (layers["thickness"] > 0)
        added = is_added * np.exp(1.2 * chance.field())[..., None]
        is_cirrus = temperature < chance.uniform(_COLDEST_LIQUID, _WARMEST_CIRRUS + 10)[..., None]
        ice = layers["ice"] * in_cloud + is_cirrus * added * size / 9
        ice += towers * np.exp(0.5 * chance.field())[..., None]
        liquid = layers["liquid"] * in_cloud + ~is_cirrus * added * 8
        is_dusty = dust > liquid
        parts = ice, ice_size, np.where(is_dusty, dust, liquid), np.where(is_dusty, DUST, drop_size)
        clouds.append(Cloud(*(part.reshape(-1, count) for part in parts)))
    return clouds


def _dust(layers: dict[str, Array], chance: Chance) -> Array:
    """In g/m2: plumes in dry air, mixed through the lowest few kilometres."""
    above_ground = layers["pressure"][..., -1:] - layers["pressure"]
    is_mixed = (above_ground < chance.uniform(150, 400)[..., None]) & (layers["humidity"] < 0.6)
    load = (chance.field(2, 3) - 0.8).clip(min=0)
    return load[..., None] * is_mixed * layers["thickness"] / 250


def _towers(layers: dict[str, Array], cape: Array, chance: Chance) -> Array:
    """The ice of deep convection in g/m2: in clusters, where the air is unstable and humid aloft."""
    is_middle = (layers["pressure"] > 300) & (layers["pressure"] < 600)
    humidity = (layers["humidity"] * is_middle).sum(axis=-1) / is_middle.sum(axis=-1).clip(min=1)
    vigour = np.minimum(cape / 600, 1) * (humidity / 0.6).clip(max=1) ** 2
    is_tower = ndtr(chance.field(1, 1)) < 0.3 * vigour
    top = np.exp(chance.uniform(np.log(80), np.log(260))) + 150 * np.exp(-cape / 500)
    # An anvil thins towards its top.
    depth = ((layers["pressure"] - top[..., None]) / 60).clip(0, 2)
    path = np.exp(4.8 + 1.2 * chance.field())
    return (is_tower * path)[..., None] * depth * (layers["temperature"] < _WARMEST_CIRRUS)
