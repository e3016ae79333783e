"""An S3 prefix, as a store and as a source."""

import base64
import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from opsd.errors import StoreError
from opsd.settings.base import Location
from opsd.storage.keys import checked

_CONTENT_TYPES = {".nc": "application/x-netcdf", ".json": "application/json", ".png": "image/png"}
_OPERATIONS_ON_ABSENT_KEYS = {"GetObject", "HeadObject", "DeleteObject"}
# A download is given this long, and as much more as it would take at the slowest rate.
_TRANSFER_SECONDS = 120
_SLOWEST_BYTES_PER_SECOND = 50_000


class _Access(NamedTuple):
    endpoint_url: str | None
    region: str | None
    anonymous: bool
    profile: str | None
    addressing: str


_clients: dict[_Access, Any] = {}


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


class Bucket:
    """Objects by their full key. A missing object is a FileNotFoundError."""

    def __init__(self, location: Location) -> None:
        self._name = split_url(location.url)[0]
        self._access = _Access(*(getattr(location, name) for name in _Access._fields))

    @contextmanager
    def client(self, key: str = "") -> Iterator[Any]:
        """`key` is for error messages."""
        url = f"s3://{self._name}/{key}"
        try:
            yield _clients.get(self._access) or _clients.setdefault(self._access, _new_client(self._access))
        except ClientError as error:
            # The server's own message may quote the access key, so only its code is passed on.
            code, operation = error.response["Error"].get("Code"), error.operation_name
            if code in ("404", "NoSuchKey") and operation in _OPERATIONS_ON_ABSENT_KEYS:
                raise FileNotFoundError from None
            advice = ""
            if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (400, 401, 403):
                self._forget_credentials()
            if code in ("403", "AccessDenied"):
                advice = "; check the credentials and their rights, which must include s3:ListBucket"
            raise StoreError(f"{url} answered {code} to {operation}{advice}") from None
        except (BotoCoreError, ValueError) as error:
            if isinstance(error, NoCredentialsError):
                self._forget_credentials()
            raise StoreError(f"{url} did not answer: {error}") from None

    def call(self, operation: str, key: str, **arguments: Any) -> Any:
        with self.client(key) as client:
            answer = getattr(client, operation)(Bucket=self._name, Key=key, **arguments)
            return b"".join(self._chunks(key, answer)) if "Body" in answer else answer

    def objects(self, prefix: str) -> Iterator[dict[str, Any]]:
        with self.client(prefix) as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
                yield from page.get("Contents", ())

    def download(self, key: str, path: Path) -> None:
        with self.client(key) as client, path.open("wb") as stream:
            stream.writelines(self._chunks(key, client.get_object(Bucket=self._name, Key=key)))

    def _chunks(self, key: str, answer: Mapping[str, Any]) -> Iterator[bytes]:
        """boto3's timeout bounds a silence only, and not a trickle."""
        allowed = _TRANSFER_SECONDS + answer.get("ContentLength", 0) / _SLOWEST_BYTES_PER_SECOND
        deadline = time.monotonic() + allowed
        with closing(answer["Body"]) as body:
            for chunk in body.iter_chunks(1 << 16):
                if time.monotonic() > deadline:
                    raise StoreError(f"s3://{self._name}/{key} was not whole after {allowed:.0f} s")
                yield chunk

    def _forget_credentials(self) -> None:
        """A client looks for credentials only once, so late or renewed ones need a new client."""
        _clients.pop(self._access, None)


class S3Store:
    def __init__(self, location: Location) -> None:
        self._bucket = Bucket(location)
        prefix = split_url(location.url)[1].strip("/")
        self._prefix = f"{prefix}/" if prefix else ""

    def get(self, key: str) -> bytes | None:
        try:
            return self._bucket.call("get_object", self._prefix + checked(key))
        except FileNotFoundError:
            return None

    def part(self, key: str, start: int, stop: int | None) -> bytes | None:
        span = f"bytes={start}" if stop is None else f"bytes={start}-{stop - 1}"
        try:
            return self._bucket.call("get_object", self._prefix + checked(key), Range=span)
        except FileNotFoundError:
            return None

    def put(self, key: str, data: bytes, metadata: Mapping[str, str] | None = None) -> None:
        # One request, never multipart. MD5 is the only checksum that every store enforces.
        self._bucket.call(
            "put_object",
            self._prefix + checked(key),
            Body=data,
            Metadata=dict(metadata or {}),
            ContentMD5=base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode(),
            ContentType=_CONTENT_TYPES.get(Path(key).suffix, "application/octet-stream"),
        )

    def head(self, key: str) -> dict[str, str] | None:
        try:
            metadata = self._bucket.call("head_object", self._prefix + checked(key))["Metadata"]
        except FileNotFoundError:
            return None
        return {name.lower(): value for name, value in metadata.items()}

    def delete(self, key: str) -> None:
        # Google Cloud Storage answers 404 if the object is gone already.
        with suppress(FileNotFoundError):
            self._bucket.call("delete_object", self._prefix + checked(key))

    def list(self, prefix: str) -> Iterator[str]:
        return (
            item["Key"].removeprefix(self._prefix) for item in self._bucket.objects(self._prefix + prefix)
        )


def _new_client(access: _Access) -> Any:
    # Aliyun OSS refuses a bucket's name in the path, which is boto3's choice for any endpoint but AWS's.
    is_aliyun = (urlsplit(access.endpoint_url or "").hostname or "").endswith(".aliyuncs.com")
    addressing = "virtual" if access.addressing == "auto" and is_aliyun else access.addressing
    config = Config(
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 2},
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        signature_version=UNSIGNED if access.anonymous else None,
        s3=None if addressing == "auto" else {"addressing_style": addressing},
    )
    # A session is not safe across threads, though its client is.
    session = boto3.Session(profile_name=access.profile)
    return session.client("s3", endpoint_url=access.endpoint_url, region_name=access.region, config=config)
