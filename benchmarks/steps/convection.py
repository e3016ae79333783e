"""CAPE and CIN of a simulated profile grid beside SHARPlib's Wobus lifter, on one thread."""

from datetime import UTC, datetime

import numpy as np
from nwsspc.sharp.calc import parcel
from nwsspc.sharp.calc import thermo as sharp

from benchmarks.harness import Result, best_of
from opsd.science import thermodynamics as thermo
from opsd.science.convection import cape_cin, precipitable_water
from opsd.science.grids import PRESSURE_LEVELS
from opsd.simulate.scenes import samples

SUMMER_AFTERNOON = datetime(2024, 7, 15, 6, tzinfo=UTC)


def sharplib_cape(temperature, mixing_ratio, surface_pressure):
    """Lift each column's lowest level above the ground. All that can be is prepared for the grid at once."""
    pascals = np.float32(PRESSURE_LEVELS * 100)
    warmth, moisture = (
        np.float32(profile.reshape(len(pascals), -1).T) for profile in (temperature, mixing_ratio)
    )
    virtual = np.ascontiguousarray(thermo.virtual_temperature(warmth, moisture))
    layers = (virtual[:, 1:] + virtual[:, :-1]) / 2 * -np.diff(np.log(pascals))
    heights = np.zeros_like(virtual)
    heights[:, 1:] = np.cumsum(layers, axis=1) * thermo.DRY_GAS_CONSTANT / thermo.GRAVITY
    lowest = np.searchsorted(-PRESSURE_LEVELS, -surface_pressure.ravel())
    at_lowest = np.arange(len(lowest)), lowest
    dewpoints = sharp.temperature_at_mixratio(np.maximum(moisture[at_lowest], 1e-3) / 1000, pascals[lowest])
    starts = zip(pascals[lowest].tolist(), warmth[at_lowest].tolist(), dewpoints.tolist(), strict=True)

    lifter, results = parcel.lifter_wobus(), []
    for start, level, around, height in zip(starts, lowest.tolist(), virtual, heights, strict=True):
        lifted, levels = parcel.Parcel.surface_parcel(*start), pascals[level:]
        buoyancy = sharp.buoyancy(lifted.lift_parcel(lifter, levels), around[level:])
        results.append(lifted.cape_cinh(levels, height[level:], buoyancy))
    return np.array(results).T.reshape(2, *surface_pressure.shape)


def run():
    truth = samples("profiles", [SUMMER_AFTERNOON])[0].reference()
    grid = truth.air_temperature.values, truth.mixing_ratio.values, truth.surface_pressure.values
    name = f"{grid[2].size:,} columns"
    ours = best_of(lambda: cape_cin(PRESSURE_LEVELS, *grid))
    theirs = best_of(lambda: sharplib_cape(*grid), 2)
    yield Result(f"CAPE and CIN, {name}", ours, peer="SHARPlib, Wobus", theirs=theirs, target=5)
    yield Result(f"TPW, {name}", best_of(lambda: precipitable_water(PRESSURE_LEVELS, *grid[1:])))
