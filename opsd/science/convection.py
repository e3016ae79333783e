"""Precipitable water, CAPE and CIN for whole grids of profiles.

`pressure` (hPa) is one-dimensional and falls; `temperature` (K) and `mixing_ratio` (g/kg) are (level, ...);
`surface_pressure` (hPa) has the remaining shape. Levels below the ground are ignored, whatever they hold.

A column with a value missing above the ground gives NaN, with two exceptions. The lowest levels may be
missing, up to DEEPEST_GROUND_LAYER, since a retrieval's ground is not exactly ours; and air above DRY_ABOVE
whose humidity is missing is taken as dry. Inside, "height" is ln(TABLE_BASE / pressure).
"""

from functools import cache

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from opsd.science import thermodynamics as thermo
from opsd.science.thermodynamics import DRY_GAS_CONSTANT, DRY_HEAT_CAPACITY, LATENT_HEAT

PARCEL = (
    "surface-based: the lowest level above the ground, carried down to the surface pressure at 6.5 K/km with "
    "constant relative humidity; lifted pseudo-adiabatically over water, with the virtual temperature "
    "correction; CAPE is the net area from the lowest level of free convection to the highest equilibrium "
    "level, as in MetPy 1.7"
)
TPW_METHOD = (
    "mixing ratio integrated from the surface pressure to the top level; below the lowest level above the "
    "ground it is that level's"
)
DEEPEST_GROUND_LAYER = 100.0  # hPa
DRY_ABOVE = 300.0  # hPa

_KAPPA = DRY_GAS_CONSTANT / DRY_HEAT_CAPACITY
_GROUND_LAYER_POWER = DRY_GAS_CONSTANT * 0.0065 / thermo.GRAVITY
TABLE_BASE, _TABLE_TOP, _TABLE_LEVELS = 1100.0, 10.0, 256
_TABLE_STEP = np.log(TABLE_BASE / _TABLE_TOP) / (_TABLE_LEVELS - 1)
_COLDEST, _WARMEST = 150.0, 350.0  # K; anything else is not the temperature of air

# NumPy's error model leaves out the tests for division by zero, and with them numba's reference counting.
kernel = njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
_saturation_vapour_pressure = kernel(thermo.saturation_vapour_pressure)
_vapour_pressure = kernel(thermo.vapour_pressure)
_mixing_ratio = kernel(thermo.mixing_ratio_from_vapour_pressure)
_virtual_temperature = kernel(thermo.virtual_temperature)


def precipitable_water(
    pressure: ArrayLike, mixing_ratio: ArrayLike, surface_pressure: ArrayLike
) -> np.ndarray:
    """In mm, as TPW_METHOD says."""
    levels, surface, (moisture,) = as_columns(pressure, surface_pressure, mixing_ratio)
    return as_grid(_integrate_water(levels, moisture, surface), mixing_ratio)


def cape_cin(
    pressure: ArrayLike, temperature: ArrayLike, mixing_ratio: ArrayLike, surface_pressure: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """CAPE (not negative) and CIN (not positive) of PARCEL in J/kg. Both are 0 with no free convection."""
    levels, surface, profiles = as_columns(pressure, surface_pressure, temperature, mixing_ratio)
    warmth, moisture = profiles
    cape, cin = _lift_columns(levels[levels >= _TABLE_TOP], warmth, moisture, surface, pseudo_adiabats())
    return as_grid(cape, temperature), as_grid(cin, temperature)


def surface_parcel(
    pressure: ArrayLike, temperature: ArrayLike, mixing_ratio: ArrayLike, surface_pressure: float
) -> tuple[float, float] | None:
    """The temperature and mixing ratio of one column's PARCEL, if it has one."""
    levels, surface, (warmth, moisture) = as_columns(pressure, surface_pressure, temperature, mixing_ratio)
    air = np.empty((len(levels) + 1, 4))
    count = gather(levels, np.log(TABLE_BASE / levels), warmth[0], moisture[0], surface[0], air)
    return (air[0, 2], air[0, 3]) if count else None


def as_columns(
    pressure: ArrayLike, surface_pressure: ArrayLike, *profiles: ArrayLike
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Check the shapes, and copy each profile to float64 (column, level)."""
    levels = np.array(pressure, np.float64)
    if levels.ndim != 1 or len(levels) < 2 or not (np.all(np.diff(levels) < 0) and levels[-1] > 0):
        raise ValueError("pressure must be one-dimensional and fall from the lowest level to the highest")
    if levels[0] > TABLE_BASE:
        raise ValueError(f"pressure must be in hPa, but its first level is {levels[0]:g}")
    grid = np.shape(profiles[0])[1:]
    if any(np.shape(profile) != (len(levels), *grid) for profile in profiles):
        raise ValueError(f"profiles must have one shape, with the {len(levels)} levels first")
    columns = [np.ma.filled(np.ma.asarray(p, np.float64), np.nan).reshape(len(levels), -1) for p in profiles]
    surface = np.broadcast_to(np.asarray(surface_pressure, np.float64), grid).flatten()
    return levels, surface, [column.T.copy() for column in columns]


def as_grid(values: np.ndarray, profile: ArrayLike) -> np.ndarray:
    like = np.asarray(profile)
    return values.reshape(like.shape[1:]).astype(np.result_type(like, np.float32))


@kernel
def _lowest_level(pressure: np.ndarray, surface: float, first: np.ndarray, second: np.ndarray) -> int:
    """The first level above the ground that has both values, or -1 if there is none near the ground."""
    for level in range(len(pressure) - 1):
        # A surface pressure that was stored as float32 still counts as lying on its level.
        if pressure[level] <= surface + 1e-3 and np.isfinite(first[level] + second[level]):
            return level if surface <= min(pressure[level] + DEEPEST_GROUND_LAYER, TABLE_BASE) else -1
    return -1


@kernel
def _usable(pressure: float, mixing_ratio: float) -> float:
    if not np.isfinite(mixing_ratio):
        return 0.0 if pressure < DRY_ABOVE else np.nan
    return max(mixing_ratio, 0.0)


@kernel
def _integrate_water(pressure: np.ndarray, mixing_ratio: np.ndarray, surface: np.ndarray) -> np.ndarray:
    water = np.full(len(surface), np.nan)
    for column, profile in enumerate(mixing_ratio):
        lowest = _lowest_level(pressure, surface[column], profile, profile)
        if lowest < 0:
            continue
        below = _usable(pressure[lowest], profile[lowest])
        total = below * (surface[column] - pressure[lowest])
        for level in range(lowest + 1, len(pressure)):
            above = _usable(pressure[level], profile[level])
            total += (below + above) / 2 * (pressure[level - 1] - pressure[level])
            below = above
        water[column] = total / (10 * thermo.GRAVITY)  # g/kg times hPa to kg/m2
    return water


@cache
def pseudo_adiabats() -> np.ndarray:
    """The virtual temperature of saturated air by (adiabat, height), coldest adiabat first."""

    def slope(height: float, temperature: np.ndarray) -> np.ndarray:
        vapour = thermo.saturation_mixing_ratio(TABLE_BASE * np.exp(-height), temperature) / 1000
        release = LATENT_HEAT**2 * vapour / (thermo.VAPOUR_GAS_CONSTANT * temperature**2)
        return -(DRY_GAS_CONSTANT * temperature + LATENT_HEAT * vapour) / (DRY_HEAT_CAPACITY + release)

    temperature = np.arange(_COLDEST, 320, 0.25)
    table = np.empty((len(temperature), _TABLE_LEVELS))
    for level in range(_TABLE_LEVELS):
        height = level * _TABLE_STEP
        vapour = thermo.saturation_mixing_ratio(TABLE_BASE * np.exp(-height), temperature)
        table[:, level] = thermo.virtual_temperature(temperature, vapour)
        midway = temperature + _TABLE_STEP / 2 * slope(height, temperature)
        temperature = temperature + _TABLE_STEP * slope(height + _TABLE_STEP / 2, midway)
    return table


@kernel
def _look_up(table: np.ndarray, adiabat: int, height: float) -> float:
    position = height / _TABLE_STEP
    level = min(int(position), _TABLE_LEVELS - 2)
    return table[adiabat, level] + (position - level) * (table[adiabat, level + 1] - table[adiabat, level])


@kernel
def _on_adiabat(table: np.ndarray, adiabat: int, share: float, height: float) -> float:
    colder = _look_up(table, adiabat, height)
    return colder + share * (_look_up(table, adiabat + 1, height) - colder)


@kernel
def _adiabat_through(table: np.ndarray, height: float, virtual_temperature: float) -> tuple[int, float]:
    """The adiabat below a point and the share of the way to the next, which is NaN off the table."""
    low, high = 0, len(table) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if _look_up(table, middle, height) <= virtual_temperature:
            low = middle
        else:
            high = middle
    colder, warmer = _look_up(table, low, height), _look_up(table, high, height)
    share = (virtual_temperature - colder) / (warmer - colder)
    return low, share if 0 <= share <= 1 else np.nan


@kernel
def _rise_to_condensation(pressure: float, temperature: float, mixing_ratio: float) -> float:
    """The height from a parcel to its lifting condensation level, by Newton's method."""
    heat = 1000 * DRY_HEAT_CAPACITY + mixing_ratio * thermo.VAPOUR_HEAT_CAPACITY
    power = heat / (1000 * DRY_GAS_CONSTANT + mixing_ratio * thermo.VAPOUR_GAS_CONSTANT)
    humidity = _vapour_pressure(pressure, mixing_ratio) / _saturation_vapour_pressure(temperature)
    start = np.log(min(max(humidity, 1e-12), 1.0))
    # Once the parcel has cooled by the factor x, ln(humidity) is start - a ln(x) + b (x - 1).
    a, b, x = power + thermo.SATURATION_POWER, thermo.SATURATION_SCALE / temperature, 1.0
    for _ in range(4):
        x -= (start - a * np.log(x) + b * (x - 1)) / (b - a / x)
    return power * np.log(x)


@kernel
def _condensation(pressure: float, temperature: float, mixing_ratio: float) -> tuple[float, float]:
    """The height from a parcel to its lifting condensation level, and its virtual temperature there."""
    rise = _rise_to_condensation(pressure, temperature, mixing_ratio)
    cooled = temperature * np.exp(-_KAPPA * rise)
    saturation = _mixing_ratio(pressure * np.exp(-rise), _saturation_vapour_pressure(cooled))
    return rise, _virtual_temperature(cooled, saturation)


@kernel
def lifted_temperature(
    pressure: float, temperature: float, mixing_ratio: float, top: float, table: np.ndarray
) -> float:
    """The temperature of a parcel that has been lifted to the pressure `top`."""
    start, end = np.log(TABLE_BASE / pressure), np.log(TABLE_BASE / top)
    rise, at_base = _condensation(pressure, temperature, mixing_ratio)
    if end <= start + rise:
        return temperature * np.exp(_KAPPA * (start - end))
    adiabat, share = _adiabat_through(table, start + rise, at_base)
    virtual = lifted = _on_adiabat(table, adiabat, share, end)
    for _ in range(4):
        lifted = virtual / _virtual_temperature(1.0, _mixing_ratio(top, _saturation_vapour_pressure(lifted)))
    return lifted


@kernel
def _lift_columns(
    pressure: np.ndarray,
    temperature: np.ndarray,
    mixing_ratio: np.ndarray,
    surface: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    cape, cin = np.full(len(surface), np.nan), np.full(len(surface), np.nan)
    heights = np.log(TABLE_BASE / pressure)
    # The ground and the levels above it; then the same with the condensation level among them.
    air, path = np.empty((len(pressure) + 1, 4)), np.empty((len(pressure) + 2, 2))
    for column in range(len(surface)):
        count = gather(pressure, heights, temperature[column], mixing_ratio[column], surface[column], air)
        if count:
            cape[column], cin[column] = lift(air[:count], table, path)
    return cape, cin


@kernel
def gather(
    pressure: np.ndarray,
    heights: np.ndarray,
    temperature: np.ndarray,
    mixing_ratio: np.ndarray,
    surface: float,
    air: np.ndarray,
) -> int:
    """Fill rows of pressure, height, temperature and mixing ratio from the ground up. 0 if a value is bad."""
    lowest = _lowest_level(pressure, surface, temperature, mixing_ratio)
    if lowest < 0:
        return 0
    count = 1 if surface > pressure[lowest] + 1e-3 else 0
    for level in range(lowest, len(pressure)):
        moisture = _usable(pressure[level], mixing_ratio[level])
        if np.isnan(moisture) or not _COLDEST < temperature[level] < _WARMEST:
            return 0
        air[count, 0], air[count, 1] = pressure[level], heights[level]
        air[count, 2], air[count, 3] = temperature[level], moisture
        count += 1
    if count > len(pressure) - lowest:
        ground = air[1, 2] * (surface / air[1, 0]) ** _GROUND_LAYER_POWER
        humidity = _vapour_pressure(air[1, 0], air[1, 3]) / _saturation_vapour_pressure(air[1, 2])
        moisture = _mixing_ratio(surface, humidity * _saturation_vapour_pressure(ground))
        air[0, 0], air[0, 1], air[0, 2], air[0, 3] = surface, np.log(TABLE_BASE / surface), ground, moisture
    return count


@kernel
def lift(air: np.ndarray, table: np.ndarray, path: np.ndarray) -> tuple[float, float]:
    """Fill `path` with the height and buoyancy (K) of the first row's parcel, and give its CAPE and CIN."""
    surface, ground, temperature, moisture = air[0, 0], air[0, 1], air[0, 2], air[0, 3]
    rise, at_base = _condensation(surface, temperature, moisture)
    cloud_base, base_pressure = ground + rise, surface * np.exp(-rise)
    if not cloud_base < air[-1, 1]:
        return 0.0, 0.0
    adiabat, share = _adiabat_through(table, cloud_base, at_base)
    if np.isnan(share):
        return np.nan, np.nan

    at_ground = _virtual_temperature(temperature, moisture)
    path[0, 0], path[0, 1] = ground, 0.0
    count = 1
    for row in range(1, len(air)):
        height, below = air[row, 1], row - 1
        if height <= cloud_base:
            parcel = at_ground * np.exp(_KAPPA * (ground - height))
        else:
            if air[below, 1] <= cloud_base:
                part = (air[below, 0] - base_pressure) / (air[below, 0] - air[row, 0])
                around = air[below, 2] + part * (air[row, 2] - air[below, 2])
                vapour = air[below, 3] ** (1 - part) * air[row, 3] ** part
                path[count, 0], path[count, 1] = cloud_base, at_base - _virtual_temperature(around, vapour)
                count += 1
            parcel = _on_adiabat(table, adiabat, share, height)
        path[count, 0], path[count, 1] = height, parcel - _virtual_temperature(air[row, 2], air[row, 3])
        count += 1
    # MetPy puts free convection no lower than the condensation level of the parcel's virtual temperature.
    return _areas(path[:count], ground + _rise_to_condensation(surface, at_ground, moisture))


@kernel
def _areas(path: np.ndarray, floor: float) -> tuple[float, float]:
    """CAPE and CIN from rows of height and buoyancy.

    Free convection starts where the parcel first turns buoyant above `floor`. If it never does because it is
    buoyant there already, CIN ends at the last point below the floor and CAPE starts at the first above it.
    """
    area = below_floor = 0.0
    above_floor = free = equilibrium = np.nan  # the area from the ground up to each
    for row in range(1, len(path)):
        bottom, top, lower, upper = path[row - 1, 0], path[row, 0], path[row - 1, 1], path[row, 1]
        if row > 1 and (lower > 0) != (upper > 0):
            to_crossing = (top - bottom) * lower / (lower - upper)
            crossing = area + lower / 2 * to_crossing
            if bottom + to_crossing <= floor:
                below_floor = crossing
            elif lower > 0:
                equilibrium = crossing
            elif np.isnan(free):
                free = crossing
        area += (lower + upper) / 2 * (top - bottom)
        if top <= floor:
            below_floor = area
        elif upper > 0 and np.isnan(above_floor):
            above_floor = area
    if np.isnan(above_floor):
        return 0.0, 0.0
    start, inhibition = (above_floor, below_floor) if np.isnan(free) else (free, free)
    end = area if path[-1, 1] > 0 else equilibrium
    return DRY_GAS_CONSTANT * max(end - start, 0.0), DRY_GAS_CONSTANT * min(inhibition, 0.0)
