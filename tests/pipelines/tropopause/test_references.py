import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from structlog.testing import capture_logs

from opsd.formats.reanalysis.era5 import SEARCH_LEVELS
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training.references import match
from opsd.times import HOUR
from tests.formats.reference_files import era5, merra2

MIDNIGHT = datetime(2022, 1, 10, tzinfo=UTC)
SLOTS = [MIDNIGHT + hour * HOUR for hour in range(-24, 25)]
HOURLY = np.arange(24)[:, None, None] * 100


@pytest.fixture
def days(tmp_path):
    """Pressure rises by 1 hPa an hour: from 200 hPa on the 9th, and from 300 hPa on the 10th."""
    merra2("2022-01-09", 20_000 + HOURLY).to_netcdf(tmp_path / "MERRA2_400.20220109.nc4")
    merra2("2022-01-10", 30_000 + HOURLY).to_netcdf(tmp_path / "MERRA2_401.20220110.nc4")
    (tmp_path / "README.txt").write_text("ordered in January")
    return list(tmp_path.iterdir())


def test_an_hour_takes_the_mean_of_its_neighbours_across_midnight(days):
    with capture_logs() as logs:
        loaders = pickle.loads(pickle.dumps(match(days, iter(SLOTS), TropopauseSettings())))
    assert list(loaders) == SLOTS[1:-1]
    assert not logs
    reference = loaders[MIDNIGHT]()
    assert reference.tropopause_pressure.shape == (29, 55)
    assert (reference.tropopause_pressure == (223 + 300) / 2).all()
    assert (loaders[MIDNIGHT + 6 * HOUR]().tropopause_pressure == 305.5).all()
    assert reference.attrs == {"label": "MERRA-2 TROPPV", "surface": "TROPPV"}


def test_a_half_past_scan_takes_its_own_stamp(days):
    loaders = match(days, SLOTS, TropopauseSettings(scan_minute=30))
    assert list(loaders) == SLOTS[:-1]
    assert (loaders[MIDNIGHT + 6 * HOUR]().tropopause_pressure == 306).all()


def test_fill_at_one_stamp_is_missing_at_that_node_only(tmp_path):
    day = merra2("2022-01-10", 30_000)
    day.TROPPV.loc[{"time": 60, "lat": 30, "lon": 90}] = np.nan
    day.to_netcdf(tmp_path / "a.nc4")
    (load,) = match([tmp_path / "a.nc4"], [MIDNIGHT + HOUR], TropopauseSettings()).values()
    assert load().tropopause_pressure.isnull().sum() == 1
    assert load().tropopause_pressure.sel(lat=30, lon=90).isnull()


def test_real_and_simulated_days_are_never_averaged(tmp_path):
    merra2("2022-01-09", 20_000).assign_attrs(opsd_simulated="true").to_netcdf(tmp_path / "a.nc4")
    merra2("2022-01-10", 30_000).to_netcdf(tmp_path / "b.nc4")
    loaders = match(list(tmp_path.iterdir()), SLOTS, TropopauseSettings())
    assert MIDNIGHT not in loaders
    assert "opsd_simulated" in loaders[MIDNIGHT - HOUR]().attrs
    assert "opsd_simulated" not in loaders[MIDNIGHT + HOUR]().attrs


def test_monthly_means_are_refused(tmp_path):
    merra2("2022-01-10", 30_000).assign_attrs(ShortName="M2TUNXSLV").to_netcdf(tmp_path / "a.nc4")
    with capture_logs() as logs:
        assert match([tmp_path / "a.nc4"], SLOTS, TropopauseSettings()) == {}
    assert "order M2T1NXSLV" in logs[0]["cause"]


@pytest.mark.parametrize(("minute", "expected"), [(0, 210), (30, 240)])
def test_era5_labels(days, tmp_path, minute, expected):
    pv = 2e-6 + 4e-6 * np.log(np.divide.outer([210, 270], SEARCH_LEVELS))[..., None, None]
    era5(["2022-01-10T00", "2022-01-10T01"], SEARCH_LEVELS, (26, 40, 70, 104), pv=pv).to_netcdf(
        tmp_path / "pv.nc"
    )
    settings = TropopauseSettings(label="era5", scan_minute=minute)
    reference = match([*days, tmp_path / "pv.nc"], SLOTS, settings)[MIDNIGHT]()
    np.testing.assert_allclose(reference.tropopause_pressure, expected, rtol=1e-5)
    assert reference.attrs == {"label": "ERA5 2-PVU surface", "surface": "2 PVU"}
