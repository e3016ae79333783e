"""What estimated surface pressure does to TPW, CAPE and heights, on the real GFS states in $OPSD_TEST_DATA.

Run as `python -m benchmarks.accuracy.surface_pressure`.
"""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from opsd.cli.console import print_table
from opsd.learning.scores import scores
from opsd.pipelines.profiles.columns import PRESSURE
from opsd.pipelines.profiles.product import diagnostics
from opsd.pipelines.profiles.training.matchups import MIN_CAPE
from opsd.science import thermodynamics as thermo
from opsd.science.grids import PRESSURE_LEVELS
from opsd.science.stability import analyse_soundings


def gfs_columns():
    """The default box of every state, on the product's levels."""
    for path in sorted(Path(os.environ["OPSD_TEST_DATA"]).glob("reference/atmos/gfs_*.nc")):
        state = xr.load_dataset(path)[["t", "r", "gh", "sp", "orog", "lsm"]].squeeze("time", drop=True)
        box = state.sel(lat=slice(60, 15), lon=slice(95, 160), level=slice(1000, 100))
        yield box.interp(level=PRESSURE_LEVELS).stack(column=("lat", "lon"), create_index=False)


def main():
    gfs = xr.concat(gfs_columns(), "column")
    temperature, humidity, truth = gfs.t.values, gfs.r.values, gfs.sp.values / 100
    vapour = thermo.mixing_ratio_from_relative_humidity(PRESSURE, temperature, humidity)
    profiles = np.float32([temperature, vapour, humidity])
    estimate = thermo.surface_pressure_from_elevation(gfs.orog.values, PRESSURE_LEVELS, temperature)
    right, ours = diagnostics(profiles, truth), diagnostics(profiles, estimate)
    unstable = np.where(right["cape"] > MIN_CAPE, right["cape"], np.nan)
    at_500 = PRESSURE_LEVELS == 500
    above_ground = analyse_soundings(PRESSURE_LEVELS, temperature, vapour, estimate)["geopotential_height"]
    heights = gfs.orog.values + above_ground[at_500][0], gfs.gh.values[at_500][0]
    land, high = gfs.lsm.values > 0.5, gfs.orog.values > 1000
    rows = []
    for name, where in {"all": truth > 0, "sea": ~land, "land": land & ~high, "above 1,000 m": high}.items():
        pairs = (estimate, truth), (ours["tpw"], right["tpw"]), (ours["cape"], unstable), heights
        pressure, water, cape, height = (scores(a[where], b[where]) for a, b in pairs)
        errors = [pressure.bias, pressure.rmse, water.bias, water.rmse, height.rmse]
        rows.append(
            [name, pressure.count, *errors, cape.count, np.nanmean(unstable[where]), cape.bias, cape.rmse]
        )
    columns = ["ground", "columns", "hPa bias", "hPa RMSE", "TPW bias", "TPW RMSE", "500 hPa height RMSE"]
    print_table([*columns, "unstable", "mean CAPE", "CAPE bias", "CAPE RMSE"], rows)


if __name__ == "__main__":
    main()
