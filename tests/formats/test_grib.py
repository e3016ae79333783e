from datetime import UTC, datetime

import eccodes
import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import RegularGridInterpolator
from structlog.testing import capture_logs

from opsd.errors import BadInputError
from opsd.formats.grib.fields import PRESSURE_AT_2_PVU, TEMPERATURE
from opsd.formats.grib.messages import cut, read_on_grid, scan
from opsd.pipelines.forecasts import read_forecast
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training.references import match
from opsd.science.grids import profile_grid
from opsd.times import HOUR
from tests.formats import reference_files
from tests.formats.grib_files import GFS_FILE, forecast, message, real_field

RUN = datetime(2025, 1, 15, 6, tzinfo=UTC)
GRID = profile_grid(32, 34, 122, 125)
SETTINGS = ProfileSettings(south=32, north=34, west=122, east=125)


def written(folder, *messages, name="file.grib"):
    (folder / name).write_bytes(b"".join(messages))
    return folder / name


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("lat", [(40, 30), (30, 40)])
@pytest.mark.parametrize("lon", [(120, 130), (350, 130), (0, 359)])
def test_a_plane_is_met_exactly_however_the_rows_run(tmp_path, edition, lat, lon):
    east = (lon[0] + np.arange((lon[1] - lon[0]) % 360 + 1)) % 360
    values = 200 + np.linspace(*lat, 11)[:, None] + east / 10
    path = written(tmp_path, message("t", 500, RUN, 7, values, lat, lon, edition))
    (found,) = scan(path)
    assert (found.field, found.level, found.run, found.valid) == (TEMPERATURE, 500, RUN, RUN + 7 * HOUR)
    np.testing.assert_allclose(
        read_on_grid(path, found, GRID), 200 + GRID.lat[:, None] + GRID.lon / 10, atol=1e-3
    )


def test_a_hole_stays_a_hole_and_9999_is_a_pressure(tmp_path):
    values = np.full((11, 11), 9999.0)
    values[7, 3] = np.nan
    whole = message("pres", 2000, RUN, 0, values)
    for data in (whole, cut(whole, 32, 34, 122, 125)):
        path = written(tmp_path, data)
        field = read_on_grid(path, scan(path)[0], GRID)
        beside = (abs(GRID.lat[:, None] - 33) < 1) & (abs(GRID.lon - 123) < 1)
        np.testing.assert_allclose(field, np.where(beside, np.nan, 9999))


def test_between_two_steps_a_forecast_is_linear_in_time(tmp_path):
    path = written(tmp_path, *forecast(RUN, 6, tropopause=20_000.0), *forecast(RUN, 9, tropopause=23_000.0))
    fields = read_forecast(path, RUN, RUN + 7 * HOUR, [PRESSURE_AT_2_PVU], GRID)
    np.testing.assert_allclose(fields[PRESSURE_AT_2_PVU][2000], 21_000, rtol=1e-6)
    with pytest.raises(BadInputError, match="is not of the run"):
        read_forecast(path, RUN, RUN + 10 * HOUR, [PRESSURE_AT_2_PVU], GRID)


def test_a_truncated_file_and_a_projected_grid_are_refused(tmp_path):
    whole = message("t", 500, RUN, 0, np.arange(200.0, 321).reshape(11, 11))
    with pytest.raises(BadInputError, match="truncated"):
        scan(written(tmp_path, whole, whole[:-40]))
    rotated = eccodes.GRIBMessage(eccodes.codes_new_from_message(whole))
    rotated.set("gridType", "rotated_ll")
    with pytest.raises(BadInputError, match="rotated_ll; regrid"):
        scan(written(tmp_path, rotated.get_buffer()))


def test_a_forecast_is_no_reference(tmp_path):
    with capture_logs() as logs:
        assert not match([written(tmp_path, *forecast(RUN, 6))], [RUN + 6 * HOUR], SETTINGS)
    assert "a reference is an analysis" in logs[0]["cause"]


def test_an_analysis_of_fewer_levels_serves_where_era5_does_not(tmp_path):
    gfs = written(tmp_path, *forecast(RUN, 0), name="z.grib")
    temperature = match([gfs], [RUN], SETTINGS)[RUN]()["air_temperature"]
    np.testing.assert_allclose(temperature.sel(pressure=825), 288 * 0.825**0.19, atol=0.01)
    era5 = reference_files.era5([RUN.replace(tzinfo=None)], box=(32, 34, 122, 125), t=250, q=0.001)
    era5.to_netcdf(tmp_path / "a.nc")
    assert (match([gfs, tmp_path / "a.nc"], [RUN], SETTINGS)[RUN]()["air_temperature"] == 250).all()


def test_the_real_2_pvu_surface_is_that_of_scipy(real_data):
    path, grid = real_data / GFS_FILE, profile_grid()
    found = next(one for one in scan(path) if one.field == PRESSURE_AT_2_PVU)
    theirs = RegularGridInterpolator(
        (np.arange(-90, 91), np.arange(360)), real_field(real_data, "pres", "potentialVorticity", 2000)
    )(tuple(np.meshgrid(grid.lat, grid.lon, indexing="ij")))
    assert np.abs(read_on_grid(path, found, grid) - theirs).max() < 0.1


def test_era5_in_grib_gives_the_same_reference_as_in_netcdf(real_data, tmp_path):
    grib, hour = (
        real_data / "forecast/ERA5_N30_N40_E120_E140_20101017_14.grb",
        datetime(2010, 10, 17, 14, tzinfo=UTC),
    )
    with eccodes.FileReader(grib) as reader:
        maps = {(one["shortName"], one["level"]): one["values"].reshape(41, 81) for one in reader}
    fields = {name: np.array([maps[name, level] for level in reference_files.LEVELS]) for name in "tq"}
    reference_files.era5([hour.replace(tzinfo=None)], box=(30, 40, 120, 140), **fields).to_netcdf(
        tmp_path / "a.nc"
    )
    settings = ProfileSettings(south=30, north=40, west=120, east=140)
    ours, theirs = (match([path], [hour], settings)[hour]() for path in (grib, tmp_path / "a.nc"))
    assert ours["air_temperature"].notnull().all()
    xr.testing.assert_identical(ours, theirs)
