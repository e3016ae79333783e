"""Where products, scenes and models are kept: a folder or an S3 prefix, behind one interface."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Protocol

from opsd.settings.base import Location
from opsd.storage.folder import FolderStore


class Store(Protocol):
    """Keys are relative and use `/`. Every failure to answer is a StoreError. Safe across threads."""

    def get(self, key: str) -> bytes | None: ...

    def part(self, key: str, start: int, stop: int | None) -> bytes | None:
        """The bytes from `start` up to `stop`. With no stop, `start` is negative and counts from the end."""

    def put(self, key: str, data: bytes, metadata: Mapping[str, str] | None = None) -> None:
        """Replace the object whole. Metadata has lower-case ASCII keys and ASCII values."""

    def head(self, key: str) -> dict[str, str] | None:
        """The metadata, or None if there is no such object."""

    def delete(self, key: str) -> None:
        """It is no error if the object is gone already."""

    def list(self, prefix: str) -> Iterator[str]:
        """The keys under a prefix that is empty or ends in `/`."""


@cache
def open_store(location: Location) -> Store:
    if location.scheme == "s3":
        from opsd.storage.s3 import S3Store

        return S3Store(location)
    return FolderStore(Path(location.url))
