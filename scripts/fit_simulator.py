"""Fit the simulator to the GFS states in $OPSD_TEST_DATA, and rewrite opsd/simulate/coefficients.json.

`python -m scripts.fit_simulator TABLES`, where TABLES is libRadtran's data folder.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from opsd.science.thermodynamics import (
    mixing_ratio_from_relative_humidity,
    saturation_vapour_pressure,
)
from opsd.simulate import coefficients, weather
from opsd.simulate.weather import BREAK_DISTANCES, LEVELS
from scripts.fit_simulator_bands import fit_bands

DATA = Path(os.environ["OPSD_TEST_DATA"])
BREAK_PRESSURE = 165  # hPa
CREDIT = "Fitted to NOAA NCEP GFS states and libRadtran 2.0.6 (Emde et al. 2016; Gasteiger et al. 2014)."


def load_states() -> list[tuple[float, xr.Dataset]]:
    """Each state with its season. The six-hour forecast repeats the analysis before it, and is left out."""
    states = []
    for path in sorted(DATA.glob("reference/atmos/gfs_*.nc")):
        if "f006" not in path.name:
            state = xr.load_dataset(path).squeeze("time").sortby("lat")
            state["tropopause"] = (state.p_2pvu / 100).clip(80, 550).fillna(100)
            step = round(weather.FLANK / float(state.lon[1] - state.lon[0]))
            state["tilt"] = np.log(state.tropopause.roll(lon=step) / state.tropopause.roll(lon=-step))
            moment = state.time.values.astype("datetime64[s]").item()
            states.append((weather.winterness(moment), state.sel(lat=slice(5, 60), lon=slice(60, 180))))
    return states


def solve(terms: NDArray, targets: NDArray) -> NDArray:
    """Least squares; both are (quantity, sample)."""
    return np.linalg.lstsq(terms.T, targets.T, rcond=None)[0].T


def fit_tropopause(states: list[tuple[float, xr.Dataset]]) -> dict[str, ArrayLike]:
    """Find the break on each meridian, and average the tropopause by its distance from there."""
    breaks, seasons, columns = [], [], []
    for winter, state in states:
        lat = state.lat.values
        for column in np.log(state.tropopause.transpose("lon", "lat").values):
            north = np.argmax((column > np.log(BREAK_PRESSURE)) & (lat >= 20))
            across = slice(north - 1, north + 1)
            breaks.append(np.interp(np.log(BREAK_PRESSURE), column[across], lat[across]))
            seasons.append(winter)
            columns.append(column)
    terms = np.stack([np.ones(len(seasons)), seasons])
    position = solve(terms, np.array(breaks))
    distance = (lat - np.array(breaks)[:, None]).ravel()
    hats = np.stack([np.interp(distance, BREAK_DISTANCES, node) for node in np.eye(BREAK_DISTANCES.size)])
    both = np.vstack([hats, hats * np.repeat(seasons, lat.size)])
    section = solve(both, np.ravel(columns))
    spread = np.sqrt(hats @ (np.ravel(columns) - section @ both) ** 2 / hats.sum(axis=1))
    return {
        "break": [*position, np.std(breaks - position @ terms)],
        "cross_section": [*section.reshape(2, -1), spread],
    }


def fit_columns(states: list[tuple[float, xr.Dataset]]) -> dict[str, ArrayLike]:
    terms, targets, latitudes = [], [], []
    for winter, state in states:
        lat = state.lat.broadcast_like(state.sp).values
        fields = (state[name].values for name in ("orog", "lsm", "tropopause", "tilt"))
        terms.append(weather.predictors(lat, winter, *fields).reshape(-1, lat.size))
        humidity = state.r.sel(level=state.level >= 100).interp(level=np.maximum(LEVELS, 100)).values
        moisture = np.log((humidity + 1) / (103 - humidity))
        target = [*state.t.interp(level=LEVELS).values, *moisture, np.log(state.sp.values / 1e5)]
        targets.append(np.reshape(target, (-1, lat.size)))
        latitudes.append(lat.ravel())
    terms, targets = np.hstack(terms), np.hstack(targets)
    regression = solve(terms, targets)
    residual = targets - regression @ terms
    bands = weather.spread_predictors(np.hstack(latitudes))
    spread = solve(bands, np.abs(residual)) * np.sqrt(np.pi / 2)
    variances, vectors = np.linalg.eigh(np.corrcoef(residual / (spread @ bands)))
    modes = (vectors * np.sqrt(np.abs(variances)))[:, -weather.MODES :]
    print(f"{weather.MODES} modes hold {(modes**2).sum() / len(modes):.0%} of the variance")
    # The sign of an eigenvector is arbitrary; the modes that are left out are made up for.
    modes *= np.sign(modes.sum(axis=0)) / np.linalg.norm(modes, axis=1, keepdims=True)
    return {"regression": regression, "spread": spread, "modes": modes}


def fit_instability(states: list[tuple[float, xr.Dataset]]) -> dict[str, ArrayLike]:
    """By how much the lowest air is buoyant aloft in the median column.

    Simulated layers vary more freely than real ones, so with this limit the greatest CAPE is about the same.
    """
    limits = []
    for _, state in states:
        temperature = state.t.interp(level=LEVELS).values
        humidity = state.r.fillna(0).interp(level=LEVELS).values * weather.mixed_phase_share(temperature)
        ratio = mixing_ratio_from_relative_humidity(LEVELS[:, None, None], temperature, humidity)
        excess = weather.equivalent_potential_temperature(temperature, ratio)
        excess -= weather.least_resistance(temperature, saturation_vapour_pressure(temperature))
        lowest = (LEVELS[:, None, None] <= state.sp.values / 100).argmax(axis=0)
        excess = np.take_along_axis(excess, lowest[None], 0)[0]
        bands = (np.abs(state.lat.values - lat) <= 2.5 for lat in weather.INSTABILITY_LATITUDES)
        limits.append([np.median(excess[band]) for band in bands])
    seasons = np.array([[1, winter] for winter, _ in states]).T
    return {"instability": solve(seasons, np.transpose(limits)).T}


def write(fits: dict[str, ArrayLike]) -> None:
    rounded = {name: np.round(np.array(fit, float), 5).tolist() for name, fit in fits.items()}
    entries = {"credit": CREDIT} | rounded
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    coefficients.PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    coefficients.fitted.cache_clear()


def main(tables: Path) -> None:
    states = load_states()
    fits = fit_tropopause(states) | fit_columns(states) | fit_instability(states)
    # The bands are fitted on the weather that these give.
    write(fits)
    write(fits | fit_bands(DATA, tables))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
