import numpy as np
import pytest
import xarray as xr

from opsd.science.terrain import terrain


def test_plateau_is_high_land_and_pacific_is_sea():
    ground = terrain(np.arange(15, 60.1, 0.25), np.arange(80, 160.1, 0.25))
    assert 4500 < ground.elevation.sel(lat=33, lon=88) < 5400
    assert ground.land_fraction.sel(lat=33, lon=88) == 1
    assert ground.elevation.sel(lat=25, lon=150) == ground.land_fraction.sel(lat=25, lon=150) == 0


def test_cells_outside_the_model_are_missing():
    ground = terrain([-2.0, -1, 0, 1], [100.0, 101])
    assert ground.elevation.notnull().all("lon").values.tolist() == [False, False, True, True]


def test_a_caller_cannot_spoil_the_cache():
    ground = terrain([30.0, 31], [90.0, 91])
    with pytest.raises(ValueError, match="read-only"):
        ground.elevation.values[:] = 0
    del ground["elevation"]
    assert "elevation" in terrain([30.0, 31], [90.0, 91])


def test_cells_are_means_of_the_source(real_data):
    source = xr.load_dataset(real_data / "reference/surface/dem_land_5min.nc")
    expected = source.isel(lat=slice(299, 479), lon=slice(359, 839)).coarsen(lat=3, lon=3).mean()
    ground = terrain(expected.lat, expected.lon)
    np.testing.assert_allclose(ground.elevation, expected.elevation, atol=0.05)
    np.testing.assert_allclose(ground.land_fraction, expected.land_percent / 100, atol=1e-3)
