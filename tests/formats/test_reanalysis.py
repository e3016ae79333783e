import re
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import netCDF4
import numpy as np
import pytest
import xarray as xr
from structlog.testing import capture_logs

from opsd.formats.reanalysis import catalogue, era5, merra2
from opsd.formats.reanalysis.catalogue import Catalogue, read_field
from opsd.science.grids import PRESSURE_LEVELS, regular_grid
from tests.formats import reference_files as make

GRID = regular_grid(30, 32, 120, 122, 0.25, 0.25)
TIMES = ["2022-01-10T00", "2022-01-10T01"]
FIRST, SECOND = (datetime(2022, 1, 10, hour, tzinfo=UTC) for hour in (0, 1))


def records(files, quantity=era5.TEMPERATURE, moment=FIRST, grid=GRID):
    return Catalogue(files, (quantity,), grid).find(quantity, moment, False)


def temperature(files, moment=FIRST, grid=GRID):
    return read_field(records(files, moment=moment, grid=grid), grid, [500])[0]


def saved(dataset, path, **options):
    dataset.to_netcdf(path, **options)
    return path


def test_real_old_layout_gives_xarrays_values(real_data):
    path = real_data / "reference/era5_layouts/old_37lev_tqrz_20180327T13.nc"
    grid, moment = regular_grid(16, 21, -107, -91, 0.25, 0.25), datetime(2018, 3, 27, 13, tzinfo=UTC)
    t, q = (records([path], name, moment, grid) for name in (era5.TEMPERATURE, era5.SPECIFIC_HUMIDITY))
    ours = era5.read_profiles(t, q, grid)
    file = xr.load_dataset(path).squeeze().sel(level=PRESSURE_LEVELS, latitude=grid.lat, longitude=grid.lon)
    np.testing.assert_allclose(ours["air_temperature"], file.t, atol=1e-4)
    np.testing.assert_allclose(ours["mixing_ratio"], 1000 * file.q / (1 - file.q), atol=1e-5)
    # ERA5's own humidity is over water above freezing, and over ice, so higher, in cold air.
    difference = ours["relative_humidity"] - file.r.values
    above_the_mountains = file.level.values[:, None, None] <= 700
    assert np.abs(difference[(file.t.values > 274) & above_the_mountains]).mean() < 1
    assert np.median((ours["relative_humidity"] / file.r.values)[file.t.values < 235]) < 0.7


def test_real_new_layout_is_interpolated_like_xarray(real_data):
    path = real_data / "reference/era5_layouts/new_37lev_tuvz_20200223T16.nc"
    grid = regular_grid(35.1, 45.1, -95, -80, 0.5, 0.625)
    found = records([path], moment=datetime(2020, 2, 23, 16, tzinfo=UTC), grid=grid)
    file = xr.load_dataset(path).t.squeeze().sel(pressure_level=[850, 200])
    expected = file.interp(latitude=grid.lat, longitude=grid.lon)
    np.testing.assert_allclose(read_field(found, grid, [850, 200]), expected, atol=1e-3)


def test_real_vorticity_is_two_pvu_at_the_surface_found(real_data):
    path = real_data / "reference/era5_layouts/old_9lev_pv_20221111.nc"
    grid = regular_grid(50, 59, 45, 76, 0.5, 0.5)
    found = records([path], era5.POTENTIAL_VORTICITY, datetime(2022, 11, 11, 1, tzinfo=UTC), grid)
    surface = xr.DataArray(era5.read_tropopause(found, grid), {"latitude": grid.lat, "longitude": grid.lon})
    pv = xr.load_dataset(path).pv.isel(time=1).sel(latitude=grid.lat, longitude=grid.lon) * 1e6
    there = pv.assign_coords(level=np.log(pv.level)).interp(level=np.log(surface.fillna(200).astype(float)))
    np.testing.assert_allclose(there.values[surface.notnull()], 2, atol=1e-3)
    assert not ((pv.level < surface) & (pv < 2)).any()
    assert (surface.isnull() == (pv >= 2).all("level")).all()
    assert surface.notnull().mean() > 0.5


def test_real_merra2_layout_and_header(real_data):
    """The real subsets hold PS only; the real header shows that TROPPV is stored alike."""
    folder = real_data / "reference/merra2"
    surface = replace(merra2.TROPPV, name="PS", highest=110_000)
    grid = regular_grid(-1, 40, -1.25, 103.75, 0.5, 0.625)
    found = records(folder.iterdir(), surface, datetime(2021, 1, 10, 2, 30, tzinfo=UTC), grid)
    file = xr.load_dataset(folder / "M2T1NXSLV_temporal.nc4").PS[1]
    expected = file.sel(lat=grid.lat, lon=grid.lon, method="nearest")
    np.testing.assert_array_equal(read_field(found, grid), expected)
    header = (folder / "M2T1NXSLV_example.dmr").read_text().split('name="TROPPV"')[1]
    assert re.search(r'"units".*?<Value>(.*?)<', header, re.S)[1] in merra2.TROPPV.units


def test_expver_dimension_takes_final_and_fills_from_preliminary(tmp_path):
    final = make.era5(TIMES, old=True, t=np.reshape([250, np.nan], (2, 1, 1, 1)))
    mixed = xr.concat([make.era5(TIMES, old=True, t=260), final], xr.DataArray([5, 1], dims="expver"))
    packing = {"t": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 200, "_FillValue": -32767}}
    path = saved(mixed.transpose("time", ...), tmp_path / "a.nc", format="NETCDF3_64BIT", encoding=packing)
    np.testing.assert_allclose(temperature([path]), 250)
    np.testing.assert_allclose(temperature([path], SECOND), 260)


def test_a_final_file_wins_over_a_preliminary_one(tmp_path):
    early = make.era5(TIMES, t=260).assign_coords(expver=("valid_time", ["0005", "0005"]))
    final = make.era5(TIMES[:1], t=250).assign_coords(expver="0001")
    files = [saved(final, tmp_path / "a.nc"), saved(early, tmp_path / "b.nc")]
    assert (temperature(files) == 250).all()
    assert (temperature(files, SECOND) == 260).all()


def test_boxes_are_joined_and_nothing_is_extrapolated(tmp_path):
    west = saved(make.era5(TIMES, box=(30, 32, 119, 120.5), t=250), tmp_path / "west.nc")
    east = saved(make.era5(TIMES, box=(30, 32, 121.75, 123), t=260), tmp_path / "east.nc")
    np.testing.assert_array_equal(temperature([west, east])[0], [250] * 3 + [np.nan] * 4 + [260] * 2)


def test_the_date_line_is_found_at_minus_180(tmp_path):
    path = saved(
        make.era5(TIMES, [500], (30, 31, -180, 179.75), t=200 + np.arange(1440) / 16), tmp_path / "a.nc"
    )
    field = temperature([path], grid=regular_grid(30, 31, 179.5, 180, 0.25, 0.25))
    np.testing.assert_array_equal(field[0], [200 + 1438 / 16, 200 + 1439 / 16, 200])


def test_a_fold_gives_the_upper_crossing(tmp_path):
    levels = era5.SEARCH_LEVELS
    pv = np.array([5 if p <= 150 or 250 <= p <= 300 else -1 for p in levels])[:, None, None] * 1e-6
    path = saved(make.era5(TIMES, levels, pv=pv), tmp_path / "a.nc")
    surface = era5.read_tropopause(records([path], era5.POTENTIAL_VORTICITY), GRID)
    np.testing.assert_allclose(surface, np.sqrt(150 * 175), rtol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda d: d.assign(t=d.t.assign_attrs(units="degC")), "degC"),
        (lambda d: d.assign(t=d.t.assign_attrs(GRIB_stepType="avgua")), "order hourly"),
        (lambda d: d.expand_dims(number=[0, 1]), "number"),
        (lambda d: d.assign_coords(pressure_level=range(27)), "model levels"),
        (lambda d: d.drop_vars("latitude"), "no values for latitude"),
        (lambda d: d.isel(longitude=slice(None, None, 4)), "too coarse"),
        (lambda d: d.assign_coords(longitude=d.longitude - 100), "outside the grid"),
        (lambda d: d.assign(t=d.t.copy(data=0 * d.t.values)), "end of the file"),
    ],
)
def test_the_wrong_order_is_named_and_skipped(tmp_path, spoil, cause):
    bad = saved(spoil(make.era5(TIMES, t=260)), tmp_path / "z.nc")
    with capture_logs() as logs:
        assert (temperature([bad, saved(make.era5(TIMES, t=250), tmp_path / "a.nc")]) == 250).all()
    assert [log["file"] for log in logs] == [str(bad)]
    assert cause in logs[0]["cause"]


@pytest.mark.parametrize("container", ["NETCDF4", "NETCDF3_64BIT"])
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:200], lambda b: b"<html>"]
)
def test_a_damaged_file_is_logged_once(tmp_path, container, damage):
    path = saved(make.era5(TIMES, old=True, t=260), tmp_path / "a.nc", format=container)
    path.write_bytes(damage(path.read_bytes()))
    with capture_logs() as logs:
        assert records([path]) == records([path]) == []
    assert [log["file"] for log in logs] == [str(path)]


def test_a_zero_filled_tail_is_not_unpacked_to_plausible_numbers(tmp_path, real_data):
    data = (real_data / "reference/era5_layouts/old_37lev_tqrz_20180327T13.nc").read_bytes()
    path = tmp_path / "a.nc"
    path.write_bytes(data[:-50_000] + bytes(50_000))
    grid = regular_grid(16, 21, -107, -91, 0.25, 0.25)
    assert records([path], moment=datetime(2018, 3, 27, 13, tzinfo=UTC), grid=grid) == []


def test_a_huge_declared_array_is_refused_unread(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in {"time": 10**8, "level": 37, "latitude": 10**5, "longitude": 10**5}.items():
            file.createDimension(name, size)
            file.createVariable(name, "f4", (name,), zlib=True)
        file.createVariable("t", "f4", tuple(file.dimensions), chunksizes=(1, 1, 10, 10))
    with capture_logs() as logs:
        assert records([tmp_path / "a.nc"]) == []
    assert logs[0]["reason"] == "too_large"


def test_a_file_is_indexed_again_only_when_it_changes(tmp_path, monkeypatch):
    path = saved(make.era5(TIMES[:1], t=250), tmp_path / "a.nc")
    assert records([path])
    with monkeypatch.context() as patch:
        patch.delattr(catalogue, "netCDF4")
        assert records([path])
    shutil.move(saved(make.era5(TIMES, t=250), tmp_path / "b.nc"), path)
    assert records([path], moment=SECOND)


def test_a_file_that_vanishes_after_matching_gives_missing_values(tmp_path):
    path = saved(make.era5(TIMES, t=250), tmp_path / "a.nc")
    found = records([path])
    path.unlink()
    with capture_logs() as logs:
        assert np.isnan(read_field(found, GRID, [500])).all()
    assert logs[0]["file"] == str(path)
