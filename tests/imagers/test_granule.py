"""Bad files of every kind get a refusal or the right values, and nothing else."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray as xr

from opsd.errors import BadInputError, NotReadyError, Refusal
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.simulate import ami
from tests.imagers.granules import (
    SECTOR,
    SLOT,
    assert_refused,
    read,
    replace_variable,
    set_attributes,
    stored,
    write,
)

IMAGES = {"agri": "NOMChannel14", "ir105": "image_pixel_values", "cld": "CLD", "tqprof": "T_profile"}
UNCOMPRESSED = {"storage": {}, "scan": "REGX", "sector": (slice(390, 720), slice(590, 1360))}


@pytest.fixture(scope="module", params=IMAGES)
def original(request, tmp_path_factory):
    return request.param, write(request.param, tmp_path_factory.mktemp("original"))


@pytest.fixture
def kind(original):
    return original[0]


@pytest.fixture
def path(original, tmp_path):
    copy = tmp_path / original[1].name
    copy.write_bytes(original[1].read_bytes())
    return copy


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda data: b"", Refusal.EMPTY),
        (lambda data: data[:5], Refusal.DAMAGED),
        (lambda data: data[: len(data) // 2], Refusal.DAMAGED),
        (lambda data: data[:-1], Refusal.DAMAGED),
        (lambda data: bytes(len(data)), Refusal.DAMAGED),
        (lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), Refusal.DAMAGED),
        (lambda data: b"<html>403 Forbidden</html>", Refusal.FOREIGN),
    ],
)
def test_broken_downloads_are_refused(path, spoil, reason):
    path.write_bytes(spoil(path.read_bytes()))
    assert_refused(path, reason)


@pytest.mark.parametrize("compressed", [True, False])
def test_zeros_from_any_point_on_never_give_other_values(kind, tmp_path, compressed):
    path = write(
        kind, tmp_path, **({} if compressed else UNCOMPRESSED if kind == "agri" else {"storage": {}})
    )
    data, whole = path.read_bytes(), read(path)
    for cut in np.linspace(8, len(data) * 0.98, 25).astype(int):
        path.write_bytes(data[:cut].ljust(len(data), b"\0"))
        try:
            part = read(path)
        except BadInputError:
            continue
        xr.testing.assert_equal(part, whole)


def test_a_zero_tail_is_noticed_beyond_the_chunks_that_the_grid_needs(tmp_path):
    path = ami.write_channel(
        tmp_path,
        SLOT,
        "ir105",
        np.array(250.0),
        ami.VIEWS["ela020ge"],
        storage=ami.STORAGE | {"chunksizes": (300, 950)},
    )
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    assert_refused(path, Refusal.DAMAGED, "ends in zeros")


def test_nothing_but_fill_is_refused(kind, path):
    with h5py.File(path, "r+") as file:
        image = file[IMAGES[kind]]
        image[...] = np.full(image.shape, np.iinfo(image.dtype).max, image.dtype)
    assert_refused(path, Refusal.COVERAGE)


def test_another_hours_name_is_refused(path):
    renamed = path.rename(path.with_name(path.name.replace("2025011506", "2025011507")))
    assert_refused(renamed, Refusal.MISNAMED, "07:00:00Z but it was observed at 2025-01-15T06:00")


def test_another_hdf5_file_is_foreign(path):
    with h5py.File(path, "w") as file:
        file["temperature"] = np.ones((3, 3))
    assert_refused(path, Refusal.FOREIGN)


@pytest.mark.parametrize(("side", "chunk"), [(10**6, 100), (30000, 30000)])
def test_huge_declared_arrays_are_refused_unread(kind, path, side, chunk):
    levels = (54,) if kind == "tqprof" else ()
    chunks = (chunk, chunk, *(1 for _ in levels))
    replace_variable(
        path, IMAGES[kind], shape=(side, side, *levels), dtype="u2", chunks=chunks, compression=1
    )
    assert_refused(path, Refusal.TOO_LARGE)


def test_many_huge_chunks_are_refused_unread(tmp_path):
    path = write("ir105", tmp_path)
    replace_variable(path, "image_pixel_values", shape=(65000, 65000), dtype="u2", chunks=(65000, 4000))
    set_attributes(path, "/", {"cfac": 1.6e8, "lfac": -1.6e8, "coff": 24000.0, "loff": 32000.0})
    assert_refused(path, Refusal.TOO_LARGE, "4 GiB", ProfileSettings(south=0, west=60, east=180))


def test_values_kept_in_another_file_are_not_followed(tmp_path):
    path, other = write("ir105", tmp_path), tmp_path / "other"
    words = stored(path, "image_pixel_values")
    other.write_bytes(words.tobytes())
    external = [(str(other), 0, words.nbytes)]
    replace_variable(path, "image_pixel_values", shape=SECTOR.view.shape, dtype="u2", external=external)
    assert_refused(path, Refusal.FOREIGN, "another file")


def test_a_file_held_by_a_writer_is_not_ready_and_one_that_is_gone_is_not_blamed(tmp_path):
    path = write("ir105", tmp_path)
    hold = "import sys, h5py; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input(); file.close()"
    with subprocess.Popen(
        [sys.executable, "-c", hold, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(NotReadyError):
            read(path)
        writer.communicate(b"\n")
    assert read(path).coverage == 1
    path.unlink()
    with pytest.raises(FileNotFoundError):
        read(path)
