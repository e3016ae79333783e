"""Heights, stability indices and layer water for whole grids of profiles.

Arguments, and the treatment of the ground and of gaps, are those of `convection`. A quantity is NaN where a
level that it needs is below the ground. Inside, `air` has the rows that `convection.gather` fills.
"""

import numpy as np
from numpy.typing import ArrayLike

from opsd.science import thermodynamics as thermo
from opsd.science.convection import (
    TABLE_BASE,
    as_columns,
    as_grid,
    gather,
    kernel,
    lift,
    lifted_temperature,
    pseudo_adiabats,
)
from opsd.science.thermodynamics import FREEZING_POINT

MOST_UNSTABLE_PARCEL = (
    "the ground or the level in the lowest 300 hPa with the highest equivalent potential temperature, "
    "lifted as for cape"
)
# The layers of NWC SAF's iSHAI.
LAYERS = {
    "precipitable_water_low": "from the ground to 850 hPa",
    "precipitable_water_middle": "from 850 to 500 hPa",
    "precipitable_water_high": "above 500 hPa",
}
_INDICES = ("lifted_index", "showalter_index", "k_index", "mucape", "freezing_level", *LAYERS)
_PARCEL_DEPTH = 300.0  # hPa
_PRESSURE, _HEIGHT, _TEMPERATURE, _VAPOUR = range(4)

_virtual_temperature = kernel(thermo.virtual_temperature)
_vapour_pressure = kernel(thermo.vapour_pressure)


def analyse_soundings(
    pressure: ArrayLike,
    temperature: ArrayLike,
    mixing_ratio: ArrayLike,
    surface_pressure: ArrayLike,
) -> dict[str, np.ndarray]:
    """`geopotential_height` at each level, and the indices, by name. Heights are in m above the ground."""
    levels, surface, (warmth, moisture) = as_columns(pressure, surface_pressure, temperature, mixing_ratio)
    heights, indices, k_vapour = _analyse(levels, warmth, moisture, surface, pseudo_adiabats())
    found = dict(zip(_INDICES, indices.T, strict=True))
    dewpoints = thermo.dewpoint_from_mixing_ratio(np.array([850.0, 700.0]), k_vapour)
    found["k_index"] += dewpoints.sum(axis=1) - FREEZING_POINT
    fields = {name: as_grid(values, temperature) for name, values in found.items()}
    profile = heights.T.reshape(np.shape(temperature)).astype(fields["k_index"].dtype, order="C")
    return {"geopotential_height": profile, **fields}


@kernel
def _analyse(
    pressure: np.ndarray,
    temperature: np.ndarray,
    mixing_ratio: np.ndarray,
    surface: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By column: heights, _INDICES, and the vapour at 850 and 700 hPa, whose dew points K still lacks."""
    heights = np.full(temperature.shape, np.nan)
    indices, k_vapour = np.full((len(surface), len(_INDICES)), np.nan), np.full((len(surface), 2), np.nan)
    log_heights = np.log(TABLE_BASE / pressure)
    rows, path = np.empty((len(pressure) + 1, 4)), np.empty((len(pressure) + 2, 2))
    metres = np.empty(len(pressure) + 1)
    for column in range(len(surface)):
        count = gather(
            pressure, log_heights, temperature[column], mixing_ratio[column], surface[column], rows
        )
        if not count:
            continue
        air = rows[:count]
        _integrate_heights(air, metres)
        # The first row is the ground, unless that lies on a level.
        first = 0 if count <= len(pressure) and air[0, _PRESSURE] == pressure[-count] else 1
        heights[column, first - count :] = metres[first:count]

        t850, t500 = _at(air, 850.0, _TEMPERATURE), _at(air, 500.0, _TEMPERATURE)
        k_vapour[column, 0], k_vapour[column, 1] = _at(air, 850.0, _VAPOUR), _at(air, 700.0, _VAPOUR)
        ground, found = air[0], indices[column]
        found[0] = t500 - lifted_temperature(
            surface[column], ground[_TEMPERATURE], ground[_VAPOUR], 500.0, table
        )
        if not np.isnan(t850):
            found[1] = t500 - lifted_temperature(850.0, t850, k_vapour[column, 0], 500.0, table)
        found[2] = t850 - t500 - _at(air, 700.0, _TEMPERATURE)
        found[3] = lift(air[_most_unstable(air) :], table, path)[0]
        found[4] = _freezing_level(air, metres)
        # As in the total, the air below the lowest level holds that level's water.
        ground[_VAPOUR] = air[first, _VAPOUR]
        found[5] = _water(air, ground[_PRESSURE], 850.0)
        found[6] = _water(air, 850.0, 500.0)
        found[7] = _water(air, 500.0, air[-1, _PRESSURE])
    return heights, indices, k_vapour


@kernel
def _at(air: np.ndarray, pressure: float, quantity: int) -> float:
    """Interpolated linearly in pressure; NaN below the ground and above the top."""
    for row in range(1, len(air)):
        bottom, top = air[row - 1, _PRESSURE], air[row, _PRESSURE]
        if top <= pressure <= bottom:
            share = (bottom - pressure) / (bottom - top)
            return air[row - 1, quantity] + share * (air[row, quantity] - air[row - 1, quantity])
    return np.nan


@kernel
def _integrate_heights(air: np.ndarray, metres: np.ndarray) -> None:
    metres[0] = 0
    below = _virtual_temperature(air[0, _TEMPERATURE], air[0, _VAPOUR])
    for row in range(1, len(air)):
        above = _virtual_temperature(air[row, _TEMPERATURE], air[row, _VAPOUR])
        scale_height = thermo.DRY_GAS_CONSTANT * (below + above) / 2 / thermo.GRAVITY
        metres[row] = metres[row - 1] + scale_height * (air[row, _HEIGHT] - air[row - 1, _HEIGHT])
        below = above


@kernel
def _freezing_level(air: np.ndarray, metres: np.ndarray) -> float:
    if air[0, _TEMPERATURE] <= FREEZING_POINT:
        return np.nan
    for row in range(1, len(air)):
        below, above = air[row - 1, _TEMPERATURE], air[row, _TEMPERATURE]
        if above <= FREEZING_POINT:
            share = (below - FREEZING_POINT) / (below - above)
            return metres[row - 1] + share * (metres[row] - metres[row - 1])
    return np.nan


@kernel
def _most_unstable(air: np.ndarray) -> int:
    """The row of MOST_UNSTABLE_PARCEL. The search ends at the level nearest to its depth, as in MetPy."""
    limit = air[0, _PRESSURE] - _PARCEL_DEPTH
    best, highest = 0, -np.inf
    for row in range(len(air) - 1):
        warmth = _log_equivalent_potential(air[row, _PRESSURE], air[row, _TEMPERATURE], air[row, _VAPOUR])
        if warmth > highest:
            best, highest = row, warmth
        if (air[row, _PRESSURE] + air[row + 1, _PRESSURE]) / 2 <= limit:
            break
    return best


@kernel
def _log_equivalent_potential(pressure: float, temperature: float, mixing_ratio: float) -> float:
    """The logarithm of the equivalent potential temperature, by equations 21, 24 and 39 of Bolton (1980)."""
    vapour, ratio = max(_vapour_pressure(pressure, mixing_ratio), 1e-9), mixing_ratio / 1000
    log_temperature = np.log(temperature)
    condensing = 55 + 2840 / (3.5 * log_temperature - np.log(vapour) - 4.805)
    dry = log_temperature + thermo.DRY_GAS_CONSTANT / thermo.DRY_HEAT_CAPACITY * np.log(
        1000 / (pressure - vapour)
    )
    moist = 0.28 * ratio * (log_temperature - np.log(condensing))
    return dry + moist + (3036 / condensing - 1.78) * ratio * (1 + 0.448 * ratio)


@kernel
def _water(air: np.ndarray, bottom: float, top: float) -> float:
    """The precipitable water between two pressures, in mm."""
    if not top < bottom:
        return np.nan
    total, pressure, below = 0.0, bottom, _at(air, bottom, _VAPOUR)
    for row in range(len(air)):
        if top < air[row, _PRESSURE] < bottom:
            total += (below + air[row, _VAPOUR]) / 2 * (pressure - air[row, _PRESSURE])
            pressure, below = air[row, _PRESSURE], air[row, _VAPOUR]
    total += (below + _at(air, top, _VAPOUR)) / 2 * (pressure - top)
    return total / (10 * thermo.GRAVITY)  # g/kg times hPa to kg/m2
