import os
from datetime import UTC, datetime

import pytest

from opsd.errors import StoreError
from opsd.settings.base import Location
from opsd.storage.sources import Source, local_copy
from opsd.storage.store import open_store
from tests.servers import new_bucket

HOUR = datetime(2025, 1, 2, 3, tzinfo=UTC)
FILES = ["top.nc", "top.txt", "20250102/a.nc", "20250103/b.nc", "20250102/.a.nc.x7", "20250102/c.nc.part"]


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    location = Location(url=str(tmp_path / "in"))
    if request.param == "s3":
        location = new_bucket(request.getfixturevalue("moto_endpoint"), "in")
    for key in FILES:
        open_store(location).put(key, key.encode())
    open_store(location.model_copy(update={"url": f"{location.url}side"})).put("other.nc", b"")
    return location


@pytest.mark.parametrize(
    ("suffix", "hours", "recursive", "expected"),
    [
        ("", None, True, "a.nc b.nc top.nc top.txt"),
        ("/", None, False, "top.nc top.txt"),
        ("/top.nc", None, True, "top.nc"),
        ("/t*.nc", None, True, "top.nc"),
        ("/*.nc", None, False, "top.nc"),
        ("/**/*.nc", None, False, "a.nc b.nc top.nc"),
        ("/{time:%Y%m%d}/", [HOUR], True, "a.nc"),
        ("/{time:%Y%m%d}/*.nc", None, True, "a.nc b.nc"),
        ("/{time:%Y%m%d}/", [HOUR.replace(day=9)], True, ""),
    ],
)
def test_folders_and_buckets_list_alike(root, tmp_path, suffix, hours, recursive, expected):
    source = Source(root.model_copy(update={"url": root.url + suffix}), tmp_path, recursive=recursive)
    assert sorted(entry.name for entry in source.entries(hours)) == expected.split()


def test_a_listed_file_can_be_read_and_a_change_shows_in_its_stamp(root, tmp_path):
    source = Source(root, tmp_path, lambda name: name == "a.nc" or None)
    (before,) = source.entries()
    with local_copy(before, root) as path:
        assert (path.name, path.read_bytes()) == ("a.nc", b"20250102/a.nc")
    open_store(root).put("20250102/a.nc", b"corrected")
    assert source.entries()[0].stamp != before.stamp


def test_an_unchanged_folder_is_not_read_again_but_a_new_file_is_found(tmp_path):
    named = []
    source = Source(Location(url=str(tmp_path)), tmp_path, lambda name: named.append(name) or True)
    (tmp_path / "a").touch()
    os.utime(tmp_path, (0, 0))
    source.entries()
    source.entries()
    (tmp_path / "b").touch()
    assert sorted(entry.name for entry in source.entries()) == ["a", "b"]
    assert named == ["a", "b"]


@pytest.mark.parametrize("suffix", ["", ".v2", "/*.nc", "/{time:%Y}/"])
def test_a_missing_root_is_an_error(tmp_path, suffix):
    with pytest.raises(StoreError, match="unmounted"):
        Source(Location(url=f"{tmp_path}/unmounted{suffix}"), tmp_path).entries([HOUR])
