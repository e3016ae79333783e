"""Real hours to fill and to train on: the US-Tw3 extract, which the bundled model has not seen."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

from opsd.contract.training import TrainingJob
from opsd.pipelines.stations.filling.filler import load_filler
from opsd.pipelines.stations.filling.record import Record
from opsd.pipelines.stations.settings import StationSettings
from opsd.registry.bundle import BUNDLED, open_bundle
from scripts.station_corpus import month_samples
from tests.pipelines.stations.station import DEMO, PLACE

SETTINGS = StationSettings(**PLACE)
_COLUMNS = {"TA": "Ta", "SWC_1_1_1": "SWC", "TS_1_1_1": "Ts", "NETRAD": "Rn", "PA": "P", "P": "Prec"}
_COLUMNS |= {"G": "G0", "SW_IN": "SW"}


@cache
def _table():
    table = pd.read_csv(DEMO, comment="#", na_values=[-9999]).iloc[:, 2:].rename(columns=_COLUMNS)
    return table.assign(P=10 * table["P"]).astype("float32")


def extract(months=4, names=None, station="Test"):
    """The hours from November 2017 as a scene. After four months they repeat."""
    start = pd.Timestamp("2017-11-01")
    time = pd.date_range(start, start + pd.DateOffset(months=months), freq="h", name="time")[1:]
    table = _table().iloc[np.arange(len(time)) % len(_table())].set_axis(time)
    scene = xr.Dataset.from_dataframe(table[list(names or table)]).copy(deep=True)
    return scene.assign_attrs(station=station, latitude=38.1, longitude=-121.6, elevation=0)


def record(**choices):
    return Record.from_scene(extract(**choices))


def samples(**choices):
    return month_samples(extract(**choices))


def job(folder, seed=0, **options):
    return TrainingJob(SETTINGS, folder, seed, options)


@cache
def bundled():
    return load_filler(open_bundle(BUNDLED / "stations"))
