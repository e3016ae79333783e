"""A store in a local folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from opsd.errors import StoreError
from opsd.storage.atomic import write_atomically
from opsd.storage.keys import checked


class FolderStore:
    """Files are staged and metadata kept under `.opsd/`, so the other folders hold whole objects only."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._staging = root / ".opsd" / "staging"

    def get(self, key: str) -> bytes | None:
        with self._answering():
            return _read(self._root / checked(key))

    def put(self, key: str, data: bytes, metadata: Mapping[str, str] | None = None) -> None:
        with self._answering():
            write_atomically(self._root / checked(key), data, self._staging)
            if metadata:
                write_atomically(self._metadata(key), json.dumps(dict(metadata)).encode(), self._staging)
            else:
                self._metadata(key).unlink(missing_ok=True)

    def head(self, key: str) -> dict[str, str] | None:
        with self._answering():
            if not (self._root / checked(key)).is_file():
                return None
            return json.loads(_read(self._metadata(key)) or "{}")

    def delete(self, key: str) -> None:
        with self._answering():
            (self._root / checked(key)).unlink(missing_ok=True)
            self._metadata(key).unlink(missing_ok=True)

    def list(self, prefix: str) -> Iterator[str]:
        with self._answering():
            files = [path for path in (self._root / prefix).rglob("*") if path.is_file()]
        keys = (path.relative_to(self._root).as_posix() for path in files)
        return iter(sorted(key for key in keys if not key.startswith(".")))

    def _metadata(self, key: str) -> Path:
        return self._root / ".opsd" / "metadata" / f"{key}.json"

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"the store {self._root} failed: {error.strerror}") from None


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
