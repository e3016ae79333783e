"""ERA5 in the old and the new NetCDF layout of the CDS, and any analysis in GRIB."""

from collections.abc import Sequence

import netCDF4
import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.reanalysis.catalogue import Quantity, Record, levels_of, read_field
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.thermodynamics import (
    mixing_ratio_from_specific_humidity,
    relative_humidity_from_mixing_ratio,
)

PVU = 1e-6
TROPOPAUSE_PVU = 2
# The search for the 2-PVU surface, in hPa. Lower down, heating and the Plateau's ground make PV of their own.
SEARCH_LEVELS = (50, 70, 100, 125, 150, 175, 200, 225, 250, 300, 350, 400, 450, 500, 550)
_AXES = ("latitude", "longitude")


def _check_hourly(variable: netCDF4.Variable) -> None:
    if (step := getattr(variable, "GRIB_stepType", "instant")) != "instant":
        raise BadInputError(Refusal.FOREIGN, f"{variable.name} is a mean ({step}); order hourly data")


TEMPERATURE = Quantity("t", ("K",), 150, 350, True, _AXES, _check_hourly)
# Packing and the model's own numerics leave values a little below zero.
SPECIFIC_HUMIDITY = Quantity("q", ("kg kg**-1", "kg kg-1", "kg/kg"), -1e-4, 0.05, True, _AXES, _check_hourly)
SURFACE_PRESSURE = Quantity("sp", ("Pa",), 30_000, 115_000, False, _AXES, _check_hourly)
# Too few levels would leave only the tropopauses between them, or a poor interpolation.
POTENTIAL_VORTICITY = Quantity(
    "pv", ("K m**2 kg**-1 s**-1", "K m2 kg-1 s-1"), -0.1, 0.1, True, _AXES, _check_hourly, SEARCH_LEVELS[2:11]
)
# GFS and IFS give the surface itself.
PRESSURE_AT_2_PVU = Quantity("pres", ("Pa",), 2_000, 110_000, False, _AXES, _check_hourly)


def read_profiles(t: Sequence[Record], q: Sequence[Record], grid: Grid) -> dict[str, NDArray[np.float32]]:
    """On the 27 levels, with humidity over water. ERA5's `r` is unused: in cold air it is over ice."""
    levels = sorted(levels_of(t) & levels_of(q) & set(PRESSURE_LEVELS.tolist()))
    return profiles_from(levels, read_field(t, grid, levels), read_field(q, grid, levels))


def profiles_from(
    levels: Sequence[float], t: NDArray[np.float32], q: NDArray[np.float32]
) -> dict[str, NDArray[np.float32]]:
    """From ascending levels to the 27. Temperature, and humidity's logarithm, are linear in log pressure."""
    temperature = np.empty((PRESSURE_LEVELS.size, *t.shape[1:]), np.float32)
    humidity = np.empty_like(temperature)
    q = np.maximum(q, 0)
    for index, place in enumerate(np.interp(np.log(PRESSURE_LEVELS), np.log(levels), range(len(levels)))):
        above, below, share = int(np.floor(place)), int(np.ceil(place)), place % 1
        temperature[index] = t[above] + share * (t[below] - t[above])
        humidity[index] = q[above] ** (1 - share) * q[below] ** share
    mixing_ratio = mixing_ratio_from_specific_humidity(humidity)
    pressure = PRESSURE_LEVELS.astype(np.float32)[:, None, None]
    return {
        "air_temperature": temperature,
        "mixing_ratio": mixing_ratio,
        "relative_humidity": relative_humidity_from_mixing_ratio(pressure, temperature, mixing_ratio),
    }


def read_tropopause(pv: Sequence[Record], grid: Grid) -> NDArray[np.float32]:
    """In hPa, where PV first falls below 2 PVU on the way down; NaN if that is not between two levels."""
    levels = sorted(level for level in levels_of(pv) if level in SEARCH_LEVELS)
    excess = read_field(pv, grid, levels) / PVU - TROPOPAUSE_PVU
    # A missing value ends the search too, and makes the result NaN.
    below = np.argmax(~(excess >= 0), axis=0)
    upper, lower = (np.take_along_axis(excess, index[None], 0)[0] for index in (below - 1, below))
    share = upper / np.where(below > 0, upper - lower, np.nan)
    pressure = np.array(levels, np.float32)
    return pressure[below - 1] * (pressure[below] / pressure[below - 1]) ** share
