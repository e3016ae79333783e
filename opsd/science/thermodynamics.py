"""Moist air and the standard atmosphere.

Pressure is in hPa, temperature in K, mixing ratio in g/kg and relative humidity in percent over liquid
water. Arguments are arrays, scalars or DataArrays that broadcast; float32 stays float32 and NaN stays NaN.
"""

from typing import Any, TypeAlias

import numpy as np

# An array, a scalar or a DataArray: whatever NumPy's ufuncs hand back in kind.
Values: TypeAlias = Any

GRAVITY = 9.80665  # m/s2
DRY_GAS_CONSTANT = 287.04749  # J/kg/K
VAPOUR_GAS_CONSTANT = 461.52312
DRY_HEAT_CAPACITY = 3.5 * DRY_GAS_CONSTANT  # J/kg/K, at constant pressure
VAPOUR_HEAT_CAPACITY = 1860.078
WATER_HEAT_CAPACITY = 4219.4
LATENT_HEAT = 2.50084e6  # J/kg, of vaporisation at the triple point
FREEZING_POINT = 273.15  # K
TRIPLE_POINT = 273.16
TRIPLE_POINT_PRESSURE = 6.112  # hPa
# The molar mass of water over that of dry air, in g/kg so that it pairs with mixing ratios.
EPSILON = 1000 * DRY_GAS_CONSTANT / VAPOUR_GAS_CONSTANT

# Saturation vapour pressure is proportional to T ** -SATURATION_POWER * exp(-SATURATION_SCALE / T).
SATURATION_POWER = (WATER_HEAT_CAPACITY - VAPOUR_HEAT_CAPACITY) / VAPOUR_GAS_CONSTANT
SATURATION_SCALE = LATENT_HEAT / VAPOUR_GAS_CONSTANT + SATURATION_POWER * TRIPLE_POINT

# The ICAO standard atmosphere.
_SEA_LEVEL_PRESSURE = 1013.25
_SEA_LEVEL_TEMPERATURE = 288.15
_LAPSE_RATE = 0.0065  # K/m, up to 11 km
_PRESSURE_AT_11_KM = 226.3204
_PRESSURE_AT_20_KM = 54.7488
_STRATOSPHERE_TEMPERATURE = 216.65  # from 11 to 20 km
_WARMING_RATE = 0.001  # K/m, from 20 to 32 km
_METRES_PER_KELVIN = 287.05287 / GRAVITY
_METRES_PER_FLIGHT_LEVEL = 30.48

SURFACE_PRESSURE_METHOD = (
    "estimated from the cell's mean elevation, 1013.25 hPa at sea level and a lapse rate of 6.5 K/km through "
    "the temperature of the lowest level above the ground, or the ICAO standard atmosphere if that is warmer"
)


def saturation_vapour_pressure(temperature: Values) -> Values:
    """Over liquid water, supercooled too: Clausius-Clapeyron with a latent heat linear in temperature."""
    warmth = temperature / TRIPLE_POINT
    exponent = SATURATION_SCALE / TRIPLE_POINT * (1 - 1 / warmth) - SATURATION_POWER * np.log(warmth)
    return TRIPLE_POINT_PRESSURE * np.exp(exponent)


def vapour_pressure(pressure: Values, mixing_ratio: Values) -> Values:
    return pressure * mixing_ratio / (EPSILON + mixing_ratio)


def mixing_ratio_from_vapour_pressure(pressure: Values, vapour: Values) -> Values:
    """Has a meaning only where the vapour pressure is below the total pressure."""
    return EPSILON * vapour / (pressure - vapour)


def saturation_mixing_ratio(pressure: Values, temperature: Values) -> Values:
    return mixing_ratio_from_vapour_pressure(pressure, saturation_vapour_pressure(temperature))


def mixing_ratio_from_dewpoint(pressure: Values, dewpoint: Values) -> Values:
    return saturation_mixing_ratio(pressure, dewpoint)


def dewpoint_from_mixing_ratio(pressure: Values, mixing_ratio: Values) -> Values:
    """The inverse of `mixing_ratio_from_dewpoint`, by Newton's method. Air without vapour has none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        target = np.log(vapour_pressure(pressure, mixing_ratio) / TRIPLE_POINT_PRESSURE)
        # With x = TRIPLE_POINT / T, the logarithm of the saturation pressure is b (1 - x) + a ln(x).
        a, b = SATURATION_POWER, SATURATION_SCALE / TRIPLE_POINT
        x = 1 - target / (b - a)
        for _ in range(2):
            x = x - (b * (1 - x) + a * np.log(x) - target) / (a / x - b)
        return TRIPLE_POINT / x


def mixing_ratio_from_relative_humidity(
    pressure: Values, temperature: Values, relative_humidity: Values
) -> Values:
    vapour = relative_humidity / 100 * saturation_vapour_pressure(temperature)
    return mixing_ratio_from_vapour_pressure(pressure, vapour)


def mixing_ratio_from_specific_humidity(specific_humidity: Values) -> Values:
    """From kg/kg, as reanalyses give it, to g/kg."""
    return 1000 * specific_humidity / (1 - specific_humidity)


def relative_humidity_from_mixing_ratio(
    pressure: Values, temperature: Values, mixing_ratio: Values
) -> Values:
    """Vapour pressure over its saturation value, the WMO's definition. Not clipped to 0-100."""
    return 100 * vapour_pressure(pressure, mixing_ratio) / saturation_vapour_pressure(temperature)


def virtual_temperature(temperature: Values, mixing_ratio: Values) -> Values:
    return temperature * (1 + mixing_ratio / EPSILON) / (1 + mixing_ratio / 1000)


def flight_level_from_pressure(pressure: Values) -> Values:
    """Pressure altitude in hundreds of feet, not rounded. Valid up to 32 km (8.7 hPa)."""
    # Each layer adds the thickness of the part of it that lies below the given pressure.
    low = np.maximum(pressure, _PRESSURE_AT_11_KM) / _SEA_LEVEL_PRESSURE
    middle = np.minimum(np.maximum(pressure, _PRESSURE_AT_20_KM), _PRESSURE_AT_11_KM) / _PRESSURE_AT_11_KM
    high = np.minimum(pressure, _PRESSURE_AT_20_KM) / _PRESSURE_AT_20_KM
    metres = (
        _SEA_LEVEL_TEMPERATURE / _LAPSE_RATE * (1 - low ** (_METRES_PER_KELVIN * _LAPSE_RATE))
        - _STRATOSPHERE_TEMPERATURE * _METRES_PER_KELVIN * np.log(middle)
        + _STRATOSPHERE_TEMPERATURE / _WARMING_RATE * (high ** (-_METRES_PER_KELVIN * _WARMING_RATE) - 1)
    )
    return metres / _METRES_PER_FLIGHT_LEVEL


def surface_pressure_from_elevation(
    elevation: Values, pressure: np.ndarray | None = None, temperature: np.ndarray | None = None
) -> Values:
    """Estimate the pressure at an elevation in metres, from 1013.25 hPa at sea level and 6.5 K/km.

    With profiles of `temperature` (level, *elevation.shape) on `pressure` levels, lowest first, the air
    column is as warm as the lowest level above the ground says. It is never taken colder than the standard
    atmosphere: cold air comes with high pressure at sea level, which makes up for its density.
    """
    standard = _pressure_at(elevation, _SEA_LEVEL_TEMPERATURE)
    if pressure is None or temperature is None:
        return standard
    ground = np.asarray(standard)
    sea_level = np.full_like(ground, np.nan)
    for level, field in zip(np.asarray(pressure).tolist(), np.asarray(temperature), strict=True):
        reduced = field * (_SEA_LEVEL_PRESSURE / level) ** (_METRES_PER_KELVIN * _LAPSE_RATE)
        np.copyto(sea_level, reduced, where=np.isnan(sea_level) & (level <= ground))
    return _pressure_at(elevation, np.fmax(sea_level, _SEA_LEVEL_TEMPERATURE))


def _pressure_at(elevation: Values, sea_level_temperature: Values) -> Values:
    cooling = 1 - _LAPSE_RATE * elevation / sea_level_temperature
    return _SEA_LEVEL_PRESSURE * cooling ** (1 / (_METRES_PER_KELVIN * _LAPSE_RATE))
