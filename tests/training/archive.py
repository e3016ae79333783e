"""A simulated January of granules, with labels so plain that a tiny model is sure to learn them."""

import tempfile
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from opsd.pipelines import find_pipeline
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.processing.batch import prepare_files
from opsd.science.grids import TROPOPAUSE_GRID
from opsd.simulate.files import simulate
from opsd.times import HOUR

HOURS = [datetime(2025, 1, 1, 6, tzinfo=UTC) + 7 * count * HOUR for count in range(102)]
HELD_OUT = HOURS[-17:]
END = HOURS[-1] + HOUR
RANGE = ("--from", HOURS[0], "--to", END)
SMALL_MODEL = """[training.options.tropopause]
preset = "quick"
depth = 1
epochs = 6
learning_rate = 0.02
whitening = false
context = false
rivals = false
"""


def tropopause_table(sources):
    return f'[tropopause]\nsources = ["{sources}"]\nreferences = ["references"]\n{SMALL_MODEL}'


@cache
def _folder():
    return tempfile.TemporaryDirectory()


@cache
def granules():
    """Their folder."""
    for hour in HOURS:
        simulate("tropopause", hour, hour + HOUR, Path(_folder().name), references=False)
    return Path(_folder().name, "granules")


@cache
def labels():
    """In hPa, by hour."""
    scenes = prepare_files(find_pipeline("tropopause"), list(granules().iterdir()), TropopauseSettings())
    return {hour: 200 + 5 * (scene["brightness_temperature"].values[0] - 235) for hour, scene in scenes}


def write_references(folder, fields):
    """One MERRA-2 file that holds the stamps either side of each hour. It appears whole."""
    times = [(hour + side * HOUR / 2).replace(tzinfo=None) for hour in fields for side in (-1, 1)]
    pascals = 100 * np.repeat(list(fields.values()), 2, axis=0)
    dataset = xr.Dataset(
        {"TROPPV": (("time", "lat", "lon"), pascals, {"units": "Pa"})},
        {"time": times, **TROPOPAUSE_GRID.coords},
        {"ShortName": "M2T1NXSLV", "opsd_simulated": "true"},
    )
    folder.mkdir(exist_ok=True)
    dataset.to_netcdf(folder / ".copy", engine="netcdf4")
    (folder / ".copy").replace(folder / "merra2.nc4")
