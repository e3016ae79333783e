"""A station that is fed files as the daemon feeds it."""

import json
from pathlib import Path

import xarray as xr

from opsd.config.stations import StationSettings
from opsd.pipelines.stations import infer, prepare
from opsd.pipelines.stations.variables import Flag

PLACE = {"name": "Test", "latitude": 38.1, "longitude": -121.6, "elevation": 0, "utc_offset": "+00:00"}


class Station:
    def __init__(self, folder=None, **settings):
        self.folder = folder
        self.configure(**settings)
        self.scenes, self.cursors, self.months, self.notes = {}, {}, set(), []

    def configure(self, **settings):
        self.settings = StationSettings.model_validate(PLACE | settings)
        return self

    def read(self, *paths):
        for path in paths:
            cursor = json.loads(self.cursors.get(path, "{}"))
            self.last = prepare.ingest(Path(path), str(path), cursor, self.scenes, self.settings)
            self.cursors[path] = json.dumps(self.last.cursor)
            self.scenes |= self.last.scenes
            self.months |= self.last.months
            self.notes += self.last.notes
        return self

    def write(self, content, name="log.csv", mode="wb"):
        with (self.folder / name).open(mode) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return self.read(self.folder / name)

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
