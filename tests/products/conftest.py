"""A store of made-up products, as `opsd process` and the daemon write them."""

import numpy as np
import pytest

from opsd.pipelines import PIPELINES
from opsd.pipelines.profiles.prepare import make_scene
from opsd.processing import keys
from opsd.processing.batch import make_products
from opsd.processing.make import make_product
from opsd.processing.product_files import netcdf_of, output_of
from opsd.science.grids import PRESSURE_LEVELS, profile_grid
from opsd.science.thermodynamics import mixing_ratio_from_relative_humidity
from opsd.settings.base import Publisher
from opsd.storage.folder import FolderStore
from opsd.times import HOUR, format_time
from tests.daemon.rig import NOON, Rig, granules
from tests.daemon.test_stations import write

PUBLISHER = Publisher(institution="Météo 高原", contact="duty@example.org", wmo_centre=38)
HOURS = [NOON + step * HOUR for step in range(3)]
STATION = {"name": "A", "latitude": 28.4, "longitude": 87.0, "elevation": 4298, "utc_offset": "+00:00"}


def profiles(hour):
    """Large enough for tiles, with the plateau's edge in it, and unlike from node to node."""
    grid, pressure = profile_grid(24, 41, 95, 113), PRESSURE_LEVELS[:, None, None]
    noise = np.random.default_rng(hour.hour).uniform(size=(2, *grid.shape))
    temperature = np.maximum((295 + 8 * noise[0]) * (pressure / 1000) ** 0.19, 205)
    humidity = (40 + 50 * noise[1]) * pressure / 1000
    vapour = mixing_ratio_from_relative_humidity(pressure, temperature, humidity)
    fields = {"air_temperature": temperature, "mixing_ratio": vapour, "relative_humidity": humidity}
    scene = make_scene(fields, hour, grid).assign_attrs(slot=format_time(hour), opsd_simulated="true")
    return make_product(PIPELINES["profiles"], scene, None, PIPELINES["profiles"].settings())


@pytest.fixture(scope="package")
def made(tmp_path_factory):
    """By pipeline, each product's path and the product as it was before it was written."""
    rig = Rig(tmp_path_factory.mktemp("products"))
    store, found = FolderStore(rig.folder / "store"), {}
    write(rig, "2024-03-20 01:00", 24 * 20, without=slice(30, 33))
    settings = {name: PIPELINES[name].settings() for name in ("tropopause", "profiles")}
    settings["stations"] = PIPELINES["stations"].settings(**STATION, wigos_id="0-20000-0-55664")
    inputs = {
        "tropopause": [path for hour in HOURS for path in granules("tropopause", hour)],
        "stations": [rig.inbox / "A.csv"],
    }
    products = {name: make_products(PIPELINES[name], inputs[name], settings[name], None) for name in inputs}
    products["profiles"] = [(hour, profiles(hour)) for hour in HOURS]
    for name, slots in products.items():
        for slot, product in slots:
            key = keys.product_key(*PIPELINES[name].series(settings[name]), slot)
            store.put(key, netcdf_of(product, settings[name], PUBLISHER))
            if slot == NOON:
                store.put(keys.output_key(key, "grib2"), output_of(product, "grib2", PUBLISHER))
            found.setdefault(name, {})[rig.folder / "store" / key] = product
    return found


@pytest.fixture
def filled_store(made):
    return next(iter(made["profiles"])).parents[4]
