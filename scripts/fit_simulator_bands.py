"""Fit the simulator's band model to the radiative transfer that the tropopause is pretrained on."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import least_squares

from opsd.science.grids import regular_grid
from opsd.science.thermodynamics import EPSILON
from opsd.simulate.radiances import Band, Columns
from opsd.simulate.weather import LEVELS, Weather, frozen_share, weather
from scripts.pretraining import transfer
from scripts.pretraining.chance import Chance
from scripts.pretraining.ground import draw_ground
from scripts.pretraining.optics import DROP_RADII, ICE_SIZES, Optics, read_optics, standard_atmosphere
from scripts.pretraining.responses import read_responses
from scripts.pretraining.states import belt, hemispheres, read_states

REGION = regular_grid(15, 60, 65, 160, 3, 5)
# Above the simulator's top, in hPa.
UPPER_LEVELS = np.array([0.2, 1, 3, 6])
OZONE_MASS_TO_MOLES = 0.6034
# The simulator's cloud has one size of ice and one of drops, in um, and its depth is that at 11 um.
ICE_SIZE, DROP_SIZE = np.searchsorted(ICE_SIZES, 50), np.searchsorted(DROP_RADII, 8)
CLOUD_WAVENUMBER = 1e4 / 11
# For the fields of `Band` between its wavelength and its reflectances.
START = -1, 0.6, -2, 0.6, 0.01, 0.01, 0.01, 1, 1
LOWEST = -12, 0.2, -12, 0.1, 0, 0, 0, 0, 0
HIGHEST = 8, 1.5, 4, 1.5, 5, 5, 5, 3, 3


def fit_bands(data: Path, tables: Path) -> dict[str, ArrayLike]:
    """Fit each channel on a simulated year, and score it on one with another seed."""
    optics, real = read_optics(tables), belt(hemispheres(read_states(data)[-1])[0])
    years = [simulated_year(seed) for seed in (0, 1)]
    known, unseen = (Columns(*year) for year in years)
    radiances = [band_radiances(*year, real, optics, tables) for year in years]
    reflectances = usual_reflectances(real, optics) @ optics.band_weights
    bands = {}
    for satellite, responses in read_responses(data, tables).items():
        for channel, response in responses.items():
            weights = response.band_weights(optics)[None]
            target, check = (
                transfer.brightness_temperatures(optics, one @ weights.T, weights)[:, 0] for one in radiances
            )
            fit = fit_band(known, target, 1e4 / response.centre, reflectances @ weights[0])
            error = unseen.brightness_temperature(fit) - check
            print(f"{satellite} {channel}: {np.sqrt(np.mean(error**2)):.2f} K RMSE")
            bands[f"{satellite} {channel}"] = fit
    return bands


def fit_band(columns: Columns, target: NDArray, wavelength: float, reflectances: NDArray) -> Band:
    def errors(absorption: NDArray) -> NDArray:
        return columns.brightness_temperature(Band(wavelength, *absorption, *reflectances)) - target

    return Band(wavelength, *least_squares(errors, START, bounds=(LOWEST, HIGHEST)).x, *reflectances)


def simulated_year(seed: int) -> tuple[Weather, NDArray]:
    """Columns of every month at various hours, and the secant at which each is seen."""
    moments = (datetime(2022, month, 15, 7 * month % 24, tzinfo=UTC) for month in range(1, 13))
    months = [vars(weather(seed, moment, REGION).columns(slice(None))).values() for moment in moments]
    state = Weather(*(np.concatenate(field, axis=-1) for field in zip(*months, strict=True)))
    zenith = np.random.default_rng(seed).uniform(15, 72, state.surface_pressure.size)
    return state, 1 / np.cos(np.radians(zenith))


def band_radiances(
    state: Weather, secant: NDArray, real: xr.Dataset, optics: Optics, tables: Path
) -> NDArray:
    """(column, band), with the ozone and the ground that are usual in a real belt."""

    def from_top(upper: ArrayLike, profiles: NDArray) -> NDArray:
        above = np.broadcast_to(upper, (secant.size, UPPER_LEVELS.size))
        return np.hstack([above, profiles[::-1].T, profiles[:1].T])

    pressure = np.minimum(np.r_[UPPER_LEVELS, LEVELS[::-1], np.inf], state.surface_pressure[:, None])
    upper_temperature, upper_ozone = standard_atmosphere(tables, UPPER_LEVELS)
    vapour = state.mixing_ratio / (EPSILON + state.mixing_ratio)
    ground = np.array([(1 - state.land_fraction) * secant**1.6, state.land_fraction])
    columns = transfer.Columns(
        pressure,
        from_top(upper_temperature, state.temperature),
        from_top(vapour[-1:].T, vapour),
        from_top(upper_ozone, usual_ozone(real, state.tropopause_pressure)),
        state.skin_temperature,
        secant,
        1 - ground.T @ usual_reflectances(real, optics),
    )
    window = np.abs(optics.wavenumbers - CLOUD_WAVENUMBER).argmin()
    ice = state.cloud_depth * frozen_share(state.temperature)
    # A level's cloud lies in the layer above it.
    ice_path = from_top(0, ice / optics.ice[ICE_SIZE, 0, window])[:, 1:]
    liquid_path = from_top(0, (state.cloud_depth - ice) / optics.liquid[DROP_SIZE, 0, window])[:, 1:]
    ice_path[:, -1] = liquid_path[:, -1] = 0
    sizes = np.ones(ice_path.shape, np.intp)
    cloud = transfer.Cloud(ice_path, ICE_SIZE * sizes, liquid_path, DROP_SIZE * sizes)
    return transfer.band_radiances(optics, columns, [cloud])[0]


def usual_ozone(real: xr.Dataset, tropopause: NDArray) -> NDArray:
    """Mole fractions on (`LEVELS`, column), by regression on the tropopause's pressure."""
    ozone = real["o3mr"].interp(level=LEVELS).values.reshape(-1, LEVELS.size) * OZONE_MASS_TO_MOLES
    known = real["tropopause"].fillna(100).values.clip(80, 550).ravel()
    slope, intercept = np.polyfit(np.log(known), np.log(ozone), 1)
    return np.exp(intercept[:, None] + slope[:, None] * np.log(tropopause))


def usual_reflectances(real: xr.Dataset, optics: Optics) -> NDArray:
    """(2, point): the medians of what pretraining draws for sea and for land, seen from above."""
    is_land = real["lsm"].values > 0.5
    chance = Chance(np.random.default_rng(0), is_land.shape)
    ground = draw_ground(real, optics.wavenumbers, np.ones(is_land.shape), chance, plateaus=False)
    return np.array([np.median(1 - ground.emissivity[cells], axis=0) for cells in (~is_land, is_land)])
