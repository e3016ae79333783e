"""A station that is fed files as the daemon feeds it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import opsd
from opsd.pipelines.stations import infer, prepare
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import TARGETS, Flag

DEMO = Path(opsd.__file__).parent / "simulate/data/US-Tw3_hourly.csv.gz"
PLACE = {"name": "Test", "latitude": 38.1, "longitude": -121.6, "elevation": 0, "utc_offset": "+00:00"}


class Station:
    def __init__(self, folder=None, **settings):
        self.folder = folder
        self.now = None
        self.configure(**settings)
        self.scenes, self.cursors, self.months, self.notes = {}, {}, set(), []

    def configure(self, **settings):
        self.settings = StationSettings.model_validate(PLACE | settings)
        return self

    def read(self, *paths):
        for path in paths:
            cursor = json.loads(self.cursors.get(path, "{}"))
            self.last = prepare.ingest(Path(path), str(path), cursor, self.scenes, self.settings, self.now)
            self.cursors[path] = json.dumps(self.last.cursor)
            self.scenes |= self.last.scenes
            self.months |= self.last.months
            self.notes += self.last.notes
        return self

    def write(self, content, name="log.csv", mode="wb"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        with (self.folder / name).open(mode) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return self.read(self.folder / name)

    def forget(self, name, undo=False):
        self.last = prepare.forget(name, undo, self.scenes, self.settings)
        self.scenes |= self.last.scenes
        return self

    def products(self, model=None):
        scenes = {
            month: prepare.month_scene(month, self.scenes, self.settings) for month in sorted(self.months)
        }
        products = {
            m: infer.infer(scene, model, self.settings) for m, scene in scenes.items() if scene is not None
        }
        for product in products.values():
            infer.validate(product)
        return products

    def hours(self, model=None):
        """All products as one frame, without the hours outside the record."""
        products = [
            product.drop_vars("time_bounds").reset_coords(drop=True)
            for product in self.products(model).values()
        ]
        frame = xr.concat(products, "time", data_vars="all").to_dataframe()
        flags = frame.filter(like="_flag").fillna(Flag.GAP.value).astype(int)
        frame[flags.columns] = flags
        is_outside = (flags & int(Flag.OUTSIDE_RECORD)).any(axis=1) | flags.empty
        return frame[~is_outside | frame.drop(columns=flags.columns).notna().any(axis=1)]


def weather(start="2024-01-20 00:30", rows=96, step="30min"):
    """Rows of the US-Tw3 extract, its few gaps bridged, under new stamps."""
    frame = pd.read_csv(DEMO, comment="#", na_values=[-9999], index_col="TIMESTAMP_END").loc[201802080000:]
    frame = frame[["TA", "RH", "WS", "SWC_1_1_1", "TS_1_1_1", "NETRAD"]].interpolate()
    # Past the extract's end it starts again, after whole days.
    hours = np.arange(rows) * min(pd.Timedelta(step) / pd.Timedelta("1h"), 1) % 480
    values = [np.interp(hours, np.arange(len(frame)), frame[name]).round(2) for name in frame]
    return pd.DataFrame(
        dict(zip(TARGETS, values, strict=True)), pd.date_range(start, periods=rows, freq=step, name="time")
    )


def hourly(frame):
    return frame.resample("1h", closed="right", label="right").mean()


def assert_hours(actual, expected):
    assert list(actual.index) == list(expected.index)
    np.testing.assert_allclose(actual[expected.columns], expected, rtol=1e-6, atol=5e-5)
