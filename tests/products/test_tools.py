"""Products in the hands of the programs that consumers use."""

import json
import subprocess

import metpy  # noqa: F401  It adds the accessor.
import numpy as np
import pytest
import xarray as xr

from opsd.formats.netcdf import from_bytes
from tests.daemon.test_manual import ROOT, blocks
from tests.servers import program

MAIN = {"tropopause": "tropopause_pressure", "profiles": "air_temperature", "stations": "Ta"}
each_product = pytest.mark.parametrize("pipeline", MAIN)
each_grid = pytest.mark.parametrize("pipeline", ["tropopause", "profiles"])


def run(name, *arguments):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True)
    # CDO has no place for a station's elevation.
    complaints = [
        line for line in done.stderr.lower().splitlines() if "warning" in line and "elevation" not in line
    ]
    assert (done.returncode, complaints) == (0, [])
    return done.stdout


def joined(products, name):
    return xr.concat([product[name] for product in products.values()], "time")


def test_the_strict_cf_check_passes(made, check_cf):
    check_cf(*(next(iter(products)) for products in made.values()))


@each_product
def test_a_file_says_whose_it_is_and_reads_back_as_it_was(made, pipeline):
    path, product = next(iter(made[pipeline].items()))
    xr.testing.assert_equal(from_bytes(path.read_bytes()), product)
    file = xr.load_dataset(path)
    assert (file.institution, file.creator_email) == ("Météo 高原", "duty@example.org")
    assert file.geospatial_lon_max == product["lon"].max()
    if pipeline == "stations":
        assert (file.featureType, file.wigos_id) == ("timeSeries", "0-20000-0-55664")
        assert (file.time_coverage_start, file.time_coverage_end) == (
            "2024-03-01T00:00:00Z",
            "2024-04-01T00:00:00Z",
        )


@each_product
def test_cdo_joins_and_averages(made, pipeline, tmp_path):
    expected = joined(made[pipeline], MAIN[pipeline])
    run("cdo", "-s", "mergetime", *made[pipeline], tmp_path / "all.nc")
    run("cdo", "-s", "timmean", f"-selname,{MAIN[pipeline]}", tmp_path / "all.nc", tmp_path / "mean.nc")
    stamps = run("cdo", "-s", "showtimestamp", tmp_path / "all.nc").split()
    assert stamps == np.datetime_as_string(expected["time"], "s").tolist()
    merged, mean = (
        xr.load_dataset(tmp_path / name)[MAIN[pipeline]].squeeze() for name in ("all.nc", "mean.nc")
    )
    np.testing.assert_allclose(merged, expected, atol=1e-3)
    np.testing.assert_allclose(mean, expected.mean("time"), atol=0.03)
    np.testing.assert_allclose(mean["lon"], expected["lon"])


@each_product
def test_xarray_joins_and_metpy_knows_the_units(made, pipeline):
    with xr.open_mfdataset(list(made[pipeline]), data_vars="all") as files:
        expected = joined(made[pipeline], MAIN[pipeline])
        np.testing.assert_array_equal(files[MAIN[pipeline]], expected)
        np.testing.assert_array_equal(files["time"], expected["time"])
    path, product = next(iter(made[pipeline].items()))
    quantities = xr.load_dataset(path).metpy.quantify()
    name, unit, convert = {
        "tropopause": ("flight_level", "m", lambda level: level * 30.48),
        "profiles": ("mixing_ratio", "kg/kg", lambda grams: grams / 1000),
        "stations": ("Ta", "K", lambda celsius: celsius + 273.15),
    }[pipeline]
    np.testing.assert_allclose(quantities[name].data.m_as(unit).squeeze(), convert(product[name]), rtol=1e-5)


@each_grid
def test_gdal_puts_the_grid_on_the_earth(made, pipeline):
    path, product = next(iter(made[pipeline].items()))
    field, source = product[MAIN[pipeline]], f"NETCDF:{path}:{MAIN[pipeline]}"
    info = json.loads(run("gdalinfo", "-json", source))
    assert info["stac"]["proj:epsg"] == 4326
    band = info["bands"][-1]
    assert band["unit"] == field.units
    count = float(run("gdallocationinfo", "-valonly", "-wgs84", source, 100, 30).split()[-1])
    expected = field.sel(lat=30, lon=100).values.ravel()[-1]
    assert count * band["scale"] + band["offset"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("pipeline", "where", "name", "level", "units", "convert"),
    [
        ("tropopause", "shortName=trpp", "tropopause_pressure", None, "Pa", lambda hpa: 100 * hpa),
        ("tropopause", "parameterNumber=3", "flight_level", None, "m", lambda level: 30.48 * level),
        ("profiles", "shortName=t,level=700", "air_temperature", 700, "K", float),
        ("profiles", "shortName=dpt,level=500", "dew_point_temperature", 500, "K", float),
        ("profiles", "shortName=gh,level=300", "geopotential_height", 300, "gpm", float),
        ("profiles", "shortName=q,level=700", "mixing_ratio", 700, "kg kg**-1", lambda g: g / (1000 + g)),
        ("profiles", "shortName=sp", "surface_pressure", None, "Pa", lambda hpa: 100 * hpa),
        ("profiles", "shortName=kx", "k_index", None, "K", float),
        ("profiles", "shortName=cape", "cape", None, "J kg**-1", float),
        ("profiles", "shortName=cin", "cin", None, "J kg**-1", float),
        ("profiles", "shortName=mucape", "mucape", None, "J kg**-1", float),
    ],
)
def test_grib_ls_finds_the_same_values(made, pipeline, where, name, level, units, convert):
    path, product = next(iter(made[pipeline].items()))
    field = product[name].sel(pressure=level) if level else product[name]
    lat, lon = (28, 102.5) if pipeline == "tropopause" else (30, 112.5)
    shown = "validityDate,validityTime,centre:i,productionStatusOfProcessedData,numberOfMissing,units"
    grib = path.with_suffix(".grib2")
    (message,) = json.loads(run("grib_ls", "-j", "-w", where, "-p", shown, grib))["messages"]
    assert list(message.values()) == [20250115, 1200, 38, 1, field.isnull().sum(), units]
    value = run("grib_get", "-F", "%.8g", "-w", where, "-l", f"{lat},{lon},1", grib)
    assert float(value) == pytest.approx(convert(field.sel(lat=lat, lon=lon).item()), rel=1e-3)


def test_the_manuals_python_runs(filled_store, monkeypatch):
    monkeypatch.chdir(filled_store.parent)
    names = {}
    for text in blocks(ROOT / "docs/consumers.md", "python"):
        exec(text, names)
    assert names["over_lhasa"].sizes == {"time": 3}
    assert names["days"].sel(time="2024-03-21") == names["month"]["Ta"][480:504].mean()
    assert 0 < names["measured"].count() < names["month"]["Ta"].count()


def test_the_manuals_other_programs_run(filled_store):
    for name in ("cdo", "gdalinfo", "grib_ls"):
        program(name)
    (text,) = blocks(ROOT / "docs/consumers.md", "bash")
    subprocess.run(["bash", "-ec", text], cwd=filled_store.parent, check=True, capture_output=True)
    hours, days = (
        xr.load_dataset(filled_store / name)["Ta"] for name in ("stations/A/2024/A_202403.nc", "../days.nc")
    )
    np.testing.assert_allclose(days.squeeze(), hours.values.reshape(31, 24).mean(axis=1), atol=1e-5)
