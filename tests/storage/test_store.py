"""One contract for every store."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from opsd.errors import StoreError, UsageError
from opsd.settings.base import Location
from opsd.storage import keys
from opsd.storage.store import open_store
from tests.servers import free_port, new_bucket


@pytest.fixture(params=["folder", "moto", "minio"])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(Location(url=str(tmp_path / "store")))
    return open_store(new_bucket(request.getfixturevalue(f"{request.param}_endpoint")))


def test_an_object_comes_back_with_its_metadata(store):
    metadata = {
        "sha256": "abc",
        "traits": '{"month":1,"satellite":"FY-4A"}',
        "degraded": "without cld, ir105",
    }
    store.put("a/b.nc", b"one", metadata)
    assert (store.get("a/b.nc"), store.head("a/b.nc")) == (b"one", metadata)
    store.put("a/b.nc", b"two")
    assert (store.get("a/b.nc"), store.head("a/b.nc")) == (b"two", {})


def test_a_missing_object_is_none_and_can_be_deleted(store):
    store.put("a/b.nc", b"one", {"revision": "1"})
    store.delete("a/b.nc")
    store.delete("a/b.nc")
    assert (store.get("a/b.nc"), store.head("a/b.nc"), list(store.list(""))) == (None, None, [])


def test_a_listing_holds_the_prefix_only(store):
    for key in ("a/1", "a/b/2", "ab/3"):
        store.put(key, b"", {"revision": "1"})
    assert list(store.list("a/")) == ["a/1", "a/b/2"]


def test_a_reader_sees_a_whole_object_while_it_is_replaced(store):
    versions = [bytes([n]) * 300_000 for n in range(8)]
    store.put("key", versions[0])
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(lambda: [store.put("key", version) for version in versions])
        while not writing.done():
            assert store.get("key") in versions
    assert store.get("key") == versions[-1]


@pytest.mark.parametrize("key", ["../up", "a/../../up", "/root", "a//b"])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(UsageError, match="outside the store"):
        store.put(key, b"")


def test_a_listing_goes_past_one_page(s3_endpoint):
    store = open_store(new_bucket(s3_endpoint))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: store.put(f"many/{n:04}", b""), range(1005)))
    assert len(list(store.list("many/"))) == 1005


def test_failures_are_store_errors(moto_endpoint, tmp_path):
    (tmp_path / "file").touch()
    for location in (
        Location(url=str(tmp_path / "file" / "store")),
        Location(url="s3://no-such-bucket/x", endpoint_url=moto_endpoint),
        Location(url="s3://bucket/x", endpoint_url=f"http://127.0.0.1:{free_port()}"),
    ):
        with pytest.raises(StoreError):
            open_store(location).put("key", b"")


def test_keys_are_those_of_the_manual():
    hour = datetime(2025, 2, 26, 7, tzinfo=UTC)
    key = keys.product_key("tropopause", "", hour)
    assert key == "tropopause/2025/02/26/tropopause_20250226T0700Z.nc"
    assert keys.product_key("stations", "Tib_r2", hour) == "stations/Tib_r2/2025/Tib_r2_202502.nc"
    assert keys.slot_of(key) == hour
    assert keys.origin_of(keys.revision_key("stations/Tib_r2/2025/Tib_r2_202502.nc", 12))[1] == 12
