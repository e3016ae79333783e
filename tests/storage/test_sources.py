import os
from datetime import UTC, datetime

import pytest

from opsd.errors import StoreError
from opsd.settings.base import Location
from opsd.storage.sources import Source, local_copy
from opsd.storage.store import open_store
from tests.servers import new_bucket, web_server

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


@pytest.mark.parametrize("suffix", ["", "/*.nc", "/{time:%Y}/"])
def test_a_missing_root_is_an_error(tmp_path, suffix):
    with pytest.raises(StoreError, match="unmounted"):
        Source(Location(url=f"{tmp_path}/unmounted{suffix}"), tmp_path).entries([HOUR])


def hub(url, tmp_path):
    location = Location(
        url=url + "/LE1B/{each}/FD/data?date={time:%Y%m%d%H%M}&authKey={secret:KMA_KEY}",
        name="gk2a_{each}_{time:%Y%m%d%H%M}.nc",
        each=("IR105", "IR112", "IR123", "IR133"),
    )
    return Source(location, tmp_path)


def test_a_web_source_takes_only_real_files_and_each_once(tmp_path, monkeypatch):
    monkeypatch.setenv("KMA_KEY", "s3cr/et")
    answers = {
        "IR105": (200, b"\x89HDFdata"),
        "IR112": (404, b""),
        "IR123": (200, b""),
        "IR133": (200, b"<html>"),
    }
    asked = []
    with web_server(lambda path, body: asked.append(path) or answers[path.split("/")[2]]) as url:
        source = hub(url, tmp_path)
        assert [entry.name for entry in source.entries([HOUR])] == ["gk2a_IR105_202501020300.nc"]
        answers["IR112"] = (200, b"\x89HDFlate")
        assert len(source.entries([HOUR])) == 2
    assert asked.count("/LE1B/IR105/FD/data?date=202501020300&authKey=s3cr%2Fet") == 1


def test_a_spent_quota_is_left_alone_and_the_key_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("KMA_KEY", "s3cret")
    asked = []
    with web_server(lambda path, body: asked.append(path) or (403, path.encode())) as url:
        source = hub(url, tmp_path)
        for message in ("answered 403", "quota"):
            with pytest.raises(StoreError, match=message) as refusal:
                source.entries([HOUR])
            assert "s3cret" not in str(refusal.value)
    assert len(asked) == 1
