"""Fit the simulator to the GFS states and the libRadtran table in $OPSD_TEST_DATA.

Rewrites opsd/simulate/coefficients.json. The bundled satellite models must be rebuilt afterwards.
"""

import json
import os
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import least_squares

from opsd.science.thermodynamics import EPSILON
from opsd.simulate import coefficients, radiances, weather
from opsd.simulate.weather import BREAK_DISTANCES, LEVELS

DATA = Path(os.environ["OPSD_TEST_DATA"], "reference")
BREAK_PRESSURE = 165  # hPa
CREDIT = "Fitted to NOAA NCEP GFS states and libRadtran 2.0.6 (Emde et al. 2016; Gasteiger et al. 2014)."


def load_states() -> list[tuple[float, xr.Dataset]]:
    """Each state with its season. The six-hour forecast repeats the analysis before it, and is left out."""
    states = []
    for path in sorted(DATA.glob("atmos/gfs_*.nc")):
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


def fit_bands() -> dict[str, ArrayLike]:
    """Fit each band to three columns in four, and score it on the fourth."""
    table = xr.load_dataset(DATA / "rt/gfs_profiles_bt.nc").stack(case=("profile", "zenith"))

    def on_levels(values: NDArray) -> NDArray:
        pairs = zip(table.p.values.T, values.T, strict=True)
        return np.transpose([np.interp(-LEVELS, -p[p > 0], column[p > 0]) for p, column in pairs])

    columns = radiances.Columns(
        on_levels(table.t.values),
        on_levels(EPSILON * table.h2o_vmr.values),
        np.zeros((LEVELS.size, table.case.size)),
        table.p.values[0],
        table.skt.values,
        1 / np.cos(np.radians(table.zenith.values)),
    )
    held_out = table.profile.values % 4 == 0

    def errors(absorption: NDArray, wavelength: float, band: str, cases: NDArray) -> NDArray:
        return (columns.brightness_temperature(wavelength, absorption) - table.bt.sel(channel=band).values)[
            cases
        ]

    channels = [band for instrument in radiances.BANDS.values() for band in instrument.values()]
    bands = {}
    for band, wavelength in {band: wavelength for wavelength, band in channels}.items():
        start, bounds = [-1, 0.6, -2, 0.6, 0.01, 0.01], ([-12, 0.2, -12, 0.1, 0, 0], [8, 1.5, 4, 1.5, 5, 5])
        bands[band] = least_squares(errors, start, bounds=bounds, args=(wavelength, band, ~held_out)).x
        print(f"{band}: {np.sqrt(np.mean(errors(bands[band], wavelength, band, held_out) ** 2)):.2f} K RMSE")
    return bands


def main() -> None:
    states = load_states()
    fits = fit_tropopause(states) | fit_columns(states) | fit_bands()
    entries = {"credit": CREDIT} | {
        name: np.round(np.array(fit, float), 5).tolist() for name, fit in fits.items()
    }
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    coefficients.PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
