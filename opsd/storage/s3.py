"""An S3 prefix, as a store and as a source."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from opsd.errors import StoreError
from opsd.settings.base import Location
from opsd.storage.keys import checked

_CONTENT_TYPES = {".nc": "application/x-netcdf", ".json": "application/json"}


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


class Bucket:
    """Objects by their full key. A missing object is a FileNotFoundError."""

    def __init__(self, location: Location) -> None:
        self._name = split_url(location.url)[0]
        self._access = location.endpoint_url, location.region, location.anonymous

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            yield _client(*self._access)
        except ClientError as error:
            # The server's own message may quote the access key, so only its code is passed on.
            code = error.response["Error"].get("Code")
            if code in ("404", "NoSuchKey"):
                raise FileNotFoundError from None
            raise StoreError(f"s3://{self._name} answered {code} to {error.operation_name}") from None
        except (BotoCoreError, ValueError) as error:
            raise StoreError(f"s3://{self._name} did not answer: {error}") from None

    def call(self, operation: str, key: str, **arguments: Any) -> Any:
        with self.client() as client:
            answer = getattr(client, operation)(Bucket=self._name, Key=key, **arguments)
            return answer["Body"].read() if "Body" in answer else answer

    def objects(self, prefix: str) -> Iterator[dict[str, Any]]:
        with self.client() as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
                yield from page.get("Contents", ())

    def download(self, key: str, path: Path) -> None:
        with self.client() as client, path.open("wb") as stream:
            stream.writelines(client.get_object(Bucket=self._name, Key=key)["Body"].iter_chunks(1 << 20))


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
        self._bucket.call("delete_object", self._prefix + checked(key))

    def list(self, prefix: str) -> Iterator[str]:
        return (
            item["Key"].removeprefix(self._prefix) for item in self._bucket.objects(self._prefix + prefix)
        )


@cache
def _client(endpoint_url: str | None, region: str | None, anonymous: bool) -> Any:
    config = Config(
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 2},
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        signature_version=UNSIGNED if anonymous else None,
    )
    # A session is not safe across threads, though its client is.
    return boto3.Session().client("s3", endpoint_url=endpoint_url, region_name=region, config=config)
