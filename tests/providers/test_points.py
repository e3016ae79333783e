import numpy as np
from scipy.interpolate import RegularGridInterpolator

from opsd.config import load_config
from opsd.daemon.training.process import Learner
from opsd.providers.points import read_month
from opsd.series import Series
from opsd.times import HOUR
from tests.daemon.rig import NOON, STATION
from tests.formats.grib_files import real_field, real_gfs

PLACES = {"QOMS": (28.36, 86.95), "Greenwich": (51.48, -0.4)}


def test_stations_share_a_download_and_each_keeps_its_point(rig, noaa, real_data):
    feed = f'forecasts = [{{ provider = "gfs", endpoint_url = "{noaa.url}" }}]\n'
    tables = "".join(STATION.format(name, name, *at, 100, "+00:00") + feed for name, at in PLACES.items())
    config = load_config(rig.configure(tables, catch_up_hours=1).path)
    stations = [Series("stations", name) for name in PLACES]
    for step in (6, 7):
        noaa.put_gfs(real_gfs(real_data, NOON - 6 * HOUR, step), NOON - 6 * HOUR, step)
    for now in (NOON, NOON + HOUR, NOON + HOUR):
        Learner(config, stations, now).run()

    assert sum(method == "GET" and path.endswith(".idx") for method, path, _ in noaa.requests) == 2
    kelvin = real_field(real_data, "2t", "heightAboveGround", 2)
    theirs = RegularGridInterpolator((np.arange(-90, 91), np.arange(361)), np.c_[kelvin, kelvin[:, 0]])
    for station, (lat, lon) in zip(stations, PLACES.values(), strict=True):
        series = read_month(rig.store, station, NOON)
        assert series["time"].dt.hour.values.tolist() == [12, 13] and (series["run"].dt.hour == 6).all()
        np.testing.assert_allclose(series["air_temperature"], theirs((lat, lon % 360)), atol=0.001)
        assert series.notnull().all().to_array().all()
