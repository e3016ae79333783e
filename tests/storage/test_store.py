"""One contract for every store."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from opsd.errors import StoreError, UsageError
from opsd.processing import keys
from opsd.settings.base import Location
from opsd.storage import s3
from opsd.storage.store import open_store
from tests.servers import free_port, new_bucket, web_server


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
        with pytest.raises(StoreError, match="the/key"):
            open_store(location).put("the/key", b"")


def test_keys_are_those_of_the_manual():
    hour = datetime(2025, 2, 26, 7, tzinfo=UTC)
    key = keys.product_key("tropopause", "", hour)
    assert key == "tropopause/2025/02/26/tropopause_20250226T0700Z.nc"
    assert keys.product_key("stations", "Tib_r2", hour) == "stations/Tib_r2/2025/Tib_r2_202502.nc"
    assert keys.slot_of(key).slot == hour
    assert keys.origin_of(keys.revision_key("stations/Tib_r2/2025/Tib_r2_202502.nc", 12))[1] == 12


def test_damaged_metadata_is_named_and_can_be_written_over(tmp_path):
    store = open_store(Location(url=str(tmp_path)))
    store.put("a/b.nc", b"one", {"revision": "1"})
    (tmp_path / ".opsd/metadata/a/b.nc.json").write_bytes(b"\xff{")
    with pytest.raises(StoreError, match=r"metadata of a/b\.nc is damaged"):
        store.head("a/b.nc")
    store.put("a/b.nc", b"one", {"revision": "2"})
    assert store.head("a/b.nc") == {"revision": "2"}


def s3_at(url, **settings):
    return open_store(Location(url="s3://bucket", endpoint_url=url, **settings))


def test_a_404_on_delete_is_no_error():
    with web_server(lambda path, body: (404, b"<Error><Code>NoSuchKey</Code></Error>")) as url:
        assert s3_at(url).delete("gone") is None
        with pytest.raises(StoreError, match="answered NoSuchKey to ListObjects"):
            list(s3_at(url).list(""))


def test_a_403_names_the_key_and_the_right_that_may_be_lacking():
    with (
        web_server(lambda path, body: (403, b"")) as url,
        pytest.raises(StoreError, match=r"a/b.*ListBucket"),
    ):
        s3_at(url).get("a/b")


def test_a_download_has_a_deadline(monkeypatch):
    monkeypatch.setattr(s3, "_TRANSFER_SECONDS", -1)
    with web_server(lambda path, body: (200, b"data")) as url, pytest.raises(StoreError, match="not whole"):
        s3_at(url).get("key")


@pytest.mark.parametrize(
    ("endpoint", "addressing", "expected"),
    [
        ("https://s3.example.org", "auto", "https://s3.example.org/bucket/key"),
        ("https://s3.example.org", "virtual", "https://bucket.s3.example.org/key"),
        ("https://oss-cn-beijing.aliyuncs.com", "auto", "https://bucket.oss-cn-beijing.aliyuncs.com/key"),
    ],
)
def test_the_bucket_is_named_in_the_path_or_the_host(endpoint, addressing, expected):
    # Making a signed URL sends nothing.
    with s3.Bucket(
        Location(url="s3://bucket", endpoint_url=endpoint, addressing=addressing)
    ).client() as client:
        signed = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "key"})
    assert signed.startswith(f"{expected}?")


def test_each_location_has_its_credentials_and_late_or_renewed_ones_are_found(tmp_path, monkeypatch):
    def grant(**profiles):
        lines = (
            f"[{name}]\naws_access_key_id={key}\naws_secret_access_key=x\n" for name, key in profiles.items()
        )
        (tmp_path / "aws").write_text("".join(lines))

    def answer(path, body):
        key = seen[-1]["Authorization"].partition("Credential=")[2].partition("/")[0]
        return (403, b"") if key == "expired" else (200, key.encode())

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    seen = []
    with web_server(answer, seen) as url:
        with pytest.raises(StoreError, match="credentials"):
            s3_at(url).get("key")
        grant(default="ours", partner="expired")
        with pytest.raises(StoreError, match="403"):
            s3_at(url, profile="partner").get("key")
        grant(default="ours", partner="theirs")
        assert (s3_at(url).get("key"), s3_at(url, profile="partner").get("key")) == (b"ours", b"theirs")
