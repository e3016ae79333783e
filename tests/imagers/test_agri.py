import shutil
from datetime import timedelta

import h5py
import numpy as np
import pytest

from opsd.errors import Refusal
from opsd.imagers.agri import CHANNELS, disk_view
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.science.grids import TROPOPAUSE_GRID
from opsd.simulate import agri
from tests.imagers.granules import (
    SLOT,
    assert_refused,
    kelvin,
    read,
    replace_variable,
    set_attributes,
    write_agri,
)
from tests.imagers.real_granules import fy4b_expected, wrap_fy4b

LAT, LON = np.meshgrid(TROPOPAUSE_GRID.lat, TROPOPAUSE_GRID.lon, indexing="ij")
WINDOW = slice(380, 736), slice(560, 1392)
NOISE = np.random.default_rng(0).uniform(220, 290, (356, 832))


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    return write_agri(tmp_path_factory.mktemp("disk"), NOISE, window=WINDOW)


@pytest.fixture
def copy(disk, tmp_path):
    return shutil.copy(disk, tmp_path) and tmp_path / disk.name


def values(path, settings=None):
    return read(path, settings)["brightness_temperature"].values


def test_the_real_fy4b_scene_matches_an_independent_interpolation(real_data, tmp_path):
    scene = read(wrap_fy4b(real_data, tmp_path))
    expected = fy4b_expected(real_data, scene.lat.values, scene.lon.values)
    np.testing.assert_allclose(scene["brightness_temperature"], expected, atol=0.001, rtol=0)
    assert list(scene.channel.values) == [f"C{number:02d}" for number in range(9, 16)]
    assert (scene.satellite, scene.sub_satellite_longitude, scene.coverage) == ("FY-4B", 105, 1)
    assert "opsd_simulated" not in scene.attrs


@pytest.mark.parametrize(
    ("satellite", "longitude", "scan"),
    [("FY-4A", 104.7, "REGC"), ("FY-4A", 86.5, "REGX"), ("FY-4B", 133.0, "DISK")],
)
def test_each_channel_is_found_and_placed(tmp_path, satellite, longitude, scan):
    fields = {name: lambda lat, lon, n=n: kelvin(lat, lon) + n for n, name in enumerate(CHANNELS[satellite])}
    scene = read(agri.write_agri(tmp_path, SLOT, fields, satellite=satellite, longitude=longitude, scan=scan))
    expected = [field(LAT, LON) for field in fields.values()]
    np.testing.assert_allclose(scene["brightness_temperature"], expected, atol=0.06, rtol=0)
    assert (scene.satellite, scene.sub_satellite_longitude, scene.scan) == (satellite, longitude, scan)
    assert scene.scan_start == "2025-01-15T06:00:02Z"
    assert "opsd_simulated" in scene.attrs


@pytest.mark.parametrize(
    "options",
    [
        {"scan": "REGC"},
        {"scan": "REGX", "sector": (slice(377, 801), slice(517, 1400))},
        {"scan": "REGX", "sector": WINDOW, "storage": {}},
        {"storage": {"chunks": (1, 2748), "compression": "gzip", "compression_opts": 1, "shuffle": True}},
    ],
)
def test_a_sector_or_other_storage_gives_the_disks_scene(disk, tmp_path, options):
    np.testing.assert_array_equal(values(write_agri(tmp_path, NOISE, window=WINDOW, **options)), values(disk))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("satellite", "scan"), [("FY-4A", "REGX"), ("FY-4B", "DISK")])
def test_satpy_reads_the_same_pixels_at_the_same_places(tmp_path, satellite, scan):
    from satpy import Scene
    from scipy.ndimage import map_coordinates

    path = write_agri(tmp_path, NOISE, satellite, window=WINDOW, scan=scan)
    theirs = Scene([str(path)], reader=f"agri_{satellite.replace('-', '').lower()}_l1")
    theirs.load(["C12"])
    columns, rows = theirs["C12"].area.get_array_coordinates_from_lonlat(LON, LAT)
    ours = read(path)
    pixels = disk_view(ours.sub_satellite_longitude).crop(agri.SCANS[scan][0]).to_pixels(LAT, LON)
    np.testing.assert_allclose(pixels, (rows, columns), atol=0.01, rtol=0)
    expected = map_coordinates(theirs["C12"].values, pixels, order=1)
    np.testing.assert_allclose(
        ours["brightness_temperature"].sel(channel="C12"), expected, atol=0.001, rtol=0
    )


def test_the_simulated_table_has_the_shape_of_a_real_one(real_data, disk):
    counts, real = np.loadtxt(
        real_data / "fy4/fy4a_ch12_dn_to_bt_20200911T1645.csv", delimiter=",", skiprows=1
    ).T
    with h5py.File(disk) as file:
        np.testing.assert_allclose(file["CALChannel12"][:][counts.astype(int)], real, atol=2, rtol=0)


def test_headers_as_they_really_vary_give_the_same_scene(disk, copy):
    header = {
        "Observing Beginning Time": "06:00:01",
        "Satellite Name": np.array([b"FY-4A"]),
        "NOMCenterLon": 104.7,
        "NOMSatHeight": 42164000.0,
        "dEA": 6378137.0,
        "Responser": np.bytes_("国家卫星气象中心".encode("gbk")),
    }
    set_attributes(copy, "/", header)
    set_attributes(copy, "NOMChannel09", {"long_name": np.bytes_("水汽".encode("gbk"))})
    with h5py.File(copy, "r+") as file:
        file.move("CALChannel10", "Calibration/CALChannel10")
    renamed = copy.rename(copy.with_name(f"Z_SATE_C_BAWX_20250115061647_P_{copy.name}".lower()))
    np.testing.assert_array_equal(values(renamed), values(disk))


@pytest.mark.parametrize("word", [65535, 65534, 4096, 0])
def test_one_invalid_pixel_takes_out_its_node_alone(disk, copy, word):
    # A table for all 16 bits gives the fill a temperature, as that of FY-4A's channel 7 does.
    with h5py.File(copy, "r+") as file:
        file["NOMChannel11"][714, 596] = word
        table = np.pad(file["CALChannel11"][:], (0, 65536 - 4096), constant_values=250)
    expected = values(disk)
    expected[2, 0, 0] = np.nan
    np.testing.assert_array_equal(values(replace_variable(copy, "CALChannel11", data=table)), expected)


def test_too_little_coverage_is_refused_unless_allowed(tmp_path):
    path = write_agri(tmp_path, scan="REGX", sector=(slice(183, 600), slice(0, 2748)))
    assert_refused(path, Refusal.COVERAGE, "min_coverage is 90%")
    scene = read(path, TropopauseSettings(min_coverage=0.5))
    assert np.isnan(scene["brightness_temperature"].sel(lat=slice(26, 29))).all()
    assert np.isfinite(scene["brightness_temperature"].sel(lat=slice(32, 40))).all()
    south = write_agri(tmp_path, scan="REGX", sector=(slice(1500, 1800), slice(1000, 1700)))
    assert_refused(south, Refusal.COVERAGE, "holds no node")


def test_a_dead_channel_is_named(copy):
    with h5py.File(copy, "r+") as file:
        file["NOMChannel13"][WINDOW] = 65534
    assert_refused(copy, Refusal.COVERAGE, "C13")


@pytest.mark.parametrize(
    ("header", "reason", "words"),
    [
        ({"Satellite Name": "FY3D"}, Refusal.FOREIGN, "FY3D"),
        ({"Sensor Name": "GHI"}, Refusal.FOREIGN, "GHI"),
        ({"NOMCenterLon": None}, Refusal.FOREIGN, "NOMCenterLon"),
        ({"NOMCenterLon": np.nan}, Refusal.IMPLAUSIBLE, "NOMCenterLon"),
        ({"Begin Line Number": 1}, Refusal.AMBIGUOUS, "cannot be placed"),
        ({"Observing Beginning Date": "yesterday"}, Refusal.IMPLAUSIBLE, "not a time"),
        ({"Observing Beginning Time": "06:04:18"}, Refusal.MISNAMED, "06:04:18"),
    ],
)
def test_a_wrong_header_is_refused_by_name(copy, header, reason, words):
    assert_refused(set_attributes(copy, "/", header), reason, words)


def test_fy4b_under_fy4as_name_is_refused(tmp_path):
    path = write_agri(tmp_path, satellite="FY-4B")
    assert_refused(path.rename(path.with_name(path.name.replace("FY4B", "FY4A"))), Refusal.MISNAMED, "FY-4B")


def test_a_table_that_is_not_in_kelvin_is_refused(copy):
    replace_variable(copy, "CALChannel12", data=np.linspace(60, -80, 4096))
    assert_refused(copy, Refusal.IMPLAUSIBLE, "CALChannel12")


def test_a_sector_that_stands_in_for_the_disk_says_so(tmp_path):
    scene = read(write_agri(tmp_path, start=SLOT - timedelta(seconds=384), scan="REGC"))
    assert (scene.scan, scene.scan_start) == ("REGC", "2025-01-15T05:53:38Z")
    assert scene.time == np.datetime64("2025-01-15T06:00")
