import io
import re
import zipfile
from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr

from opsd.errors import NotReadyError, StoreError
from opsd.formats.grib.fields import PRESSURE_AT_2_PVU, SPECIFIC_HUMIDITY, SURFACE_PRESSURE, TEMPERATURE
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training.references import match
from opsd.providers.budget import Budget
from opsd.providers.references import fetch_references
from opsd.settings.base import Box, Location
from opsd.storage.folder import FolderStore
from opsd.times import HOUR
from tests.formats import reference_files
from tests.formats.grib_files import forecast, message, real_field, real_gfs
from tests.providers.stand_ins import ClimateDataStore, Earthdata, Files

NOON = datetime(2025, 1, 15, 12, tzinfo=UTC)
BOX = Box(32, 34, 122, 125)
PROFILES = (TEMPERATURE, SPECIFIC_HUMIDITY, SURFACE_PRESSURE)


def fetch(provider, server, folder, moments=(NOON,), days_later=60, fields=PROFILES, box=BOX):
    budget = Budget(folder / "providers", 1e9, lambda: moments[0] + 24 * days_later * HOUR)
    location = Location(provider=provider, endpoint_url=server.url)
    return list(fetch_references(location, fields, box, moments, FolderStore(folder / "store"), "r/", budget))


def reference(folder, hour=NOON, box=BOX):
    return match(list((folder / "store/r").iterdir()), [hour], ProfileSettings(**box._asdict()))[hour]()


def test_a_real_analysis_is_cut_to_the_box_and_fetched_once(noaa, real_data, tmp_path):
    noaa.put_gfs(real_gfs(real_data, NOON, 0), NOON, 0)
    noaa.put_gfs(forecast(NOON - 6 * HOUR, 0), NOON - 6 * HOUR, 0)
    assert not fetch("gfs", noaa, tmp_path, days_later=0)
    assert fetch("gfs", noaa, tmp_path, [NOON, NOON + HOUR]) == ["gfs_202501151200.grib"]
    assert (tmp_path / "store/r/gfs_202501151200.grib").stat().st_size < 20_000
    ours = reference(tmp_path)["air_temperature"].sel(pressure=500, lat=[32, 33, 34], lon=123)
    np.testing.assert_allclose(
        ours, real_field(real_data, "t", "isobaricInhPa", 500)[122:125, 123], atol=0.001
    )
    noaa.requests.clear()
    assert not fetch("gfs", noaa, tmp_path) and not noaa.requests


@pytest.fixture
def cds(monkeypatch):
    def result(data_set, inputs):
        day = datetime(*(int(inputs[part][0]) for part in ("year", "month", "day")), tzinfo=UTC)
        values = {
            "temperature": ("t", 250.0),
            "specific_humidity": ("q", 1e-4),
            "surface_pressure": ("sp", 1e5),
        }
        return b"".join(
            message(values[name][0], int(level), day + int(time[:2]) * HOUR, 0, values[name][1], edition=1)
            for time in inputs["time"]
            for name in inputs["variable"]
            for level in inputs.get("pressure_level", [0])
        )

    monkeypatch.setenv("CDS_KEY", "the-key")
    with ClimateDataStore(result).serving() as stand_in:
        yield stand_in


def test_an_order_of_era5_waits_in_the_queue_across_calls(cds, tmp_path):
    hours = [NOON, NOON + 2 * HOUR]
    assert not fetch("era5", cds, tmp_path, hours, days_later=4) and not cds.requests
    for _ in range(2):
        with pytest.raises(NotReadyError, match="2 orders"):
            fetch("era5", cds, tmp_path, hours)
    assert [(name, inputs["time"]) for name, inputs in cds.orders] == [
        ("reanalysis-era5-pressure-levels", ["12:00", "14:00"]),
        ("reanalysis-era5-single-levels", ["12:00", "14:00"]),
    ]
    assert cds.orders[0][1]["area"] == [34.25, 121.75, 31.75, 125.25]
    cds.status = "successful"
    assert len(fetch("era5", cds, tmp_path, hours)) == 4
    assert (reference(tmp_path, hours[1])["air_temperature"] == 250).all()
    assert not fetch("era5", cds, tmp_path, hours) and len(cds.orders) == 2


def test_the_real_era5_file_is_taken(cds, real_data, tmp_path):
    hour = datetime(2010, 10, 17, 14, tzinfo=UTC)
    cds.result = lambda *order: (real_data / "forecast/ERA5_N30_N40_E120_E140_20101017_14.grb").read_bytes()
    cds.status = "successful"
    fetch("era5", cds, tmp_path, [hour], fields=PROFILES[:2])
    assert reference(tmp_path, hour)["mixing_ratio"].notnull().all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"key": "another"}, "refuses the key; check the secret CDS_KEY"),
        ({"refusal": "required licences not accepted"}, "refuses the order: required licences not accepted"),
        ({"status": "failed"}, "for 2025-01-15 failed: MARS returned no data"),
    ],
)
def test_the_climate_data_stores_refusals_are_explained(cds, tmp_path, change, cause):
    vars(cds).update(change)
    with pytest.raises(StoreError, match=cause):
        fetch("era5", cds, tmp_path)


@pytest.fixture
def earthdata(monkeypatch, tmp_path):
    def subset(day):
        def answer(constraint):
            pattern = r"/TROPPV\[0:23\]\[(\d+):(\d+)\]\[(\d+):(\d+)\];/time;/lat\[\1:\2\];/lon\[\3:\4\]"
            south, north, west, east = map(int, re.fullmatch(pattern, constraint).groups())
            box = {
                "lat": slice(south / 2 - 90, north / 2 - 90),
                "lon": slice(west / 1.6 - 180, east / 1.6 - 180),
            }
            reference_files.merra2(day, 15_000).sel(box).to_netcdf(tmp_path / "subset.nc")
            return (tmp_path / "subset.nc").read_bytes()

        return answer

    monkeypatch.setenv("EARTHDATA_TOKEN", "the-token")
    files = {
        "MERRA2_400.tavg1_2d_slv_Nx.20250114.nc4": subset("2025-01-14"),
        "MERRA2_401.tavg1_2d_slv_Nx.20250115.nc4": subset("2025-01-15"),
    }
    with Earthdata(files).serving() as stand_in:
        yield stand_in


def test_merra2_comes_cut_to_the_box_with_the_day_before_midnight(earthdata, tmp_path):
    asked = {"moments": [NOON - 12 * HOUR], "fields": [PRESSURE_AT_2_PVU], "box": Box(26, 40, 70, 103.75)}
    assert not fetch("merra2", earthdata, tmp_path, days_later=20, **asked) and not earthdata.requests
    assert fetch("merra2", earthdata, tmp_path, **asked) == ["merra2_20250114.nc4", "merra2_20250115.nc4"]
    day = xr.load_dataset(tmp_path / "store/r/merra2_20250115.nc4")
    assert (*day["lat"].values[[0, -1]], *day["lon"].values[[0, -1]]) == asked["box"]


def test_a_wrong_earthdata_token_is_named(earthdata, tmp_path):
    earthdata.token = "a-newer-token"
    with pytest.raises(StoreError, match="check the secret EARTHDATA_TOKEN"):
        fetch("merra2", earthdata, tmp_path)


def test_igra_gives_the_live_stations_of_the_box_once_a_week(real_data, tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        levels = [(0, 100 * p, round(150 - (1000 - p) * 0.7), 500, -9999) for p in (1000, 925, 850, 700, 500)]
        file.writestr("data.txt", reference_files.igra(levels, when="2025 01 15 12", place=(37.1, 127.0)))
    files = {
        "/doc/igra2-station-list.txt": (
            real_data / "reference/sondes/igra2-station-list-asia.txt"
        ).read_bytes(),
        "/access/data-y2d/KSM00047122-data-beg2024.txt.zip": archive.getvalue(),
    }
    box = Box(36.5, 37.5, 126.5, 127.5)
    with Files(files).serving() as ncei:
        assert fetch("igra", ncei, tmp_path, days_later=2, box=box) == ["KSM00047122-data-beg2024.txt.zip"]
        assert len(ncei.requests) == 3
        assert not fetch("igra", ncei, tmp_path, days_later=8, box=box)
        assert fetch("igra", ncei, tmp_path, days_later=9, box=box)
    (tmp_path / "store/r/gfs.grib").write_bytes(b"".join(forecast(NOON, 0)))
    assert reference(tmp_path, box=box)["sonde_id"].values.tolist() == ["KSM00047122"]
