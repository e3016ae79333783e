import io
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from opsd.formats.netcdf import from_bytes, to_bytes
from opsd.processing.time_series import means
from opsd.storage.folder import FolderStore
from opsd.storage.s3 import S3Store
from tests.daemon.rig import NOON
from tests.servers import new_bucket

DAY = "--from", "2025-01-15", "--to", "2025-01-16"
SPRING = "--station", "A", "--from", "2024-03-20", "--to", "2024-04-09"


@pytest.fixture
def extract(rig, filled_store):
    def run(*words, store=filled_store, out="out.csv", status=0):
        answer = rig.opsd("extract", *words, "--store", store, "--out", rig.folder / out, status=status)
        if status:
            assert not (rig.folder / out).exists()
            return answer.err
        return pd.read_csv(rig.folder / out) if out.endswith(".csv") else xr.load_dataset(rig.folder / out)

    return run


def column(made, name, lat, lon):
    return np.array([product[name].sel(lat=lat, lon=lon) for product in made["profiles"].values()])


@pytest.mark.parametrize(("lat", "lon"), [(24, 95), (31.75, 103), (32, 102.75), (41, 113)])
def test_every_variable_of_a_column_is_the_products(made, extract, lat, lon):
    product = next(iter(made["profiles"].values()))
    names = [name for name in product.data_vars if "lat" in product[name].dims]
    series = extract("profiles", "--point", lat + 0.1, lon - 0.1, *DAY, "--variable", *names, out="out.nc")
    assert (series["lat"], series["lon"], series.opsd_simulated) == (lat, lon, "true")
    for name in names:
        np.testing.assert_array_equal(series[name], column(made, name, lat, lon))


def test_s3_is_read_in_two_small_requests_a_file(made, filled_store, extract, s3_endpoint, monkeypatch):
    bucket, sizes, part = new_bucket(s3_endpoint), [], S3Store.part
    for path in made["profiles"]:
        S3Store(bucket).put(path.relative_to(filled_store).as_posix(), path.read_bytes())
    monkeypatch.setattr(
        S3Store, "part", lambda *given: sizes.append(len(data := part(*given) or b"")) or data
    )
    words = "profiles", "--point", 30, 110, *DAY, "--variable", "air_temperature", "--level", 500
    table = extract(*words, "--endpoint-url", s3_endpoint, store=bucket.url)
    assert list(table) == ["time", "pressure", "lat", "lon", "air_temperature", "simulated"]
    assert table["time"].tolist() == [f"2025-01-15T{hour}:00:00Z" for hour in (12, 13, 14)]
    np.testing.assert_allclose(table["air_temperature"], column(made, "air_temperature", 30, 110)[:, 15])
    assert np.count_nonzero(sizes) == 6 and max(sizes) < 60_000


def test_hdf5_reads_a_level_from_a_small_part_of_the_file(made):
    class Counted(io.BytesIO):
        count = 0

        def readinto(self, buffer):
            self.count += len(buffer)
            return super().readinto(buffer)

    stream = Counted(next(iter(made["profiles"])).read_bytes())
    h5py.File(stream)["air_temperature"][0, 15]
    assert stream.count < len(stream.getvalue()) / 15


def test_files_of_the_first_format_join_those_of_the_second(made, filled_store, extract, rig, monkeypatch):
    store = shutil.copytree(filled_store, rig.folder / "copy")
    path, product = next(iter(made["profiles"].items()))
    with monkeypatch.context() as patch:
        patch.setattr("opsd.formats.netcdf.FORMAT_VERSION", 1)
        (store / path.relative_to(filled_store)).write_bytes(to_bytes(product.drop_vars("k_index")))
    table = extract("profiles", "--point", 30, 110, *DAY, "--variable", "tpw", "k_index", store=store)
    np.testing.assert_allclose(table["tpw"], column(made, "tpw", 30, 110), rtol=1e-6)
    assert table["k_index"].isna().tolist() == [True, False, False]


def test_a_damaged_chunk_gives_an_error_and_no_number(made, filled_store, extract, rig):
    store = shutil.copytree(filled_store, rig.folder / "copy")
    path = store / next(iter(made["profiles"])).relative_to(filled_store)
    with h5py.File(path) as file:
        offset = file["tpw"].id.get_chunk_info(0).byte_offset
    data = bytearray(path.read_bytes())
    data[offset + 100] ^= 1
    path.write_bytes(data)
    assert path.name in extract(
        "profiles", "--point", 24, 95, *DAY, "--variable", "tpw", store=store, status=1
    )


def test_a_product_that_is_replaced_between_two_requests_is_read_whole(made, extract, monkeypatch):
    first, second, _ = (path.read_bytes() for path in made["profiles"])
    monkeypatch.setattr(
        FolderStore, "part", lambda _, key, start, stop: (first if stop else second)[start:stop]
    )
    table = extract(
        "profiles", "--point", 41, 113, "--from", NOON, "--to", "2025-01-15T13", "--variable", "tpw"
    )
    assert table["tpw"].item() == pytest.approx(from_bytes(first)["tpw"][-1, -1].item())


def test_a_stations_means_say_how_much_is_filled(made, extract, rig, check_cf):
    hours = extract("stations", *SPRING, "--variable", "Ta", "Ta_flag")
    assert (len(hours), hours["time"][0], hours["Ta_filled_share"].sum()) == (480, "2024-03-20T01:00:00Z", 3)
    days = extract("stations", *SPRING, "--variable", "Ta", "--every", "day")
    np.testing.assert_allclose(days["Ta"], hours["Ta"].to_numpy().reshape(20, 24).mean(axis=1), atol=1e-5)
    assert days.loc[1, ["time", "Ta_filled_share", "Ta_coverage"]].tolist() == [
        "2024-03-21T00:00:00Z",
        3 / 24,
        1,
    ]
    months = extract("stations", *SPRING, "--variable", "Ta", "--every", "month")
    assert months["Ta"].isna().all() and months["Ta_coverage"].tolist() == pytest.approx([12 / 31, 8 / 30])
    words = "--variable", "Ta", "--every", "month", "--min-coverage", 0.2
    assert extract("stations", *SPRING, *words, out="a.nc")["Ta"][0] == pytest.approx(
        hours["Ta"][:288].mean()
    )
    extract("stations", *SPRING, "--variable", "Ta", "Ta_flag", out="b.nc")
    extract("profiles", "--point", 30, 110, *DAY, "--variable", "air_temperature", "quality_flag", out="c.nc")
    check_cf(*rig.folder.glob("?.nc"))


def test_rain_is_summed_over_whole_days_and_directions_are_averaged_as_vectors():
    starts = pd.date_range("2024-03-01", periods=48, freq="h")
    variables = {
        "Prec": ("time", np.r_[np.full(47, 0.5), np.nan], {"cell_methods": "time: sum"}),
        "WD": ("time", np.tile([350.0, 30], 24), {"standard_name": "wind_from_direction"}),
    }
    days = means(xr.Dataset(variables, {"time": starts, "start": ("time", starts)}), "day", 0.8)
    np.testing.assert_allclose([days["Prec"], days["WD"]], [[12, np.nan], [10, 10]])


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (("tropopause", "--point", 91, 30, *DAY, "--variable", "flight_level"), 2, "outside the grid"),
        (("profiles", "--point", 30, 100, *DAY, "--variable", "TPW"), 2, "no TPW; they have .*tpw"),
        (("profiles", *DAY, "--variable", "tpw"), 2, "--point"),
        (
            ("profiles", "--point", 30, 100, *DAY, "--variable", "mixing_ratio", "--level", 1),
            2,
            "no level 1;",
        ),
        (("stations", *SPRING, "--variable", "Ta_flag", "--every", "day"), 2, "by the hour"),
        (("stations", "--station", "A", *DAY, "--variable", "Ta"), 1, "no product of stations/A"),
    ],
)
def test_what_cannot_be_given_is_refused(extract, words, status, said):
    assert re.search(said, extract(*words, status=status))
