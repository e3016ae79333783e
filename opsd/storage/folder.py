"""A store in a local folder."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from opsd.errors import DamagedMetadataError, StoreError
from opsd.storage.atomic import write_atomically
from opsd.storage.keys import checked


class FolderStore:
    """Files are staged and metadata kept under `.opsd/`, so the other folders hold whole objects only."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._staging = root / ".opsd" / "staging"

    def get(self, key: str) -> bytes | None:
        with self._answering(key):
            return _read(self._root / checked(key))

    def part(self, key: str, start: int, stop: int | None) -> bytes | None:
        with (
            self._answering(key),
            suppress(FileNotFoundError),
            (self._root / checked(key)).open("rb") as stream,
        ):
            start, stop, _ = slice(start, stop).indices(os.fstat(stream.fileno()).st_size)
            stream.seek(start)
            return stream.read(stop - start)
        return None

    def put(self, key: str, data: bytes, metadata: Mapping[str, str] | None = None) -> None:
        with self._answering(key):
            write_atomically(self._root / checked(key), data, self._staging)
            if metadata:
                write_atomically(self._metadata(key), json.dumps(dict(metadata)).encode(), self._staging)
            else:
                self._metadata(key).unlink(missing_ok=True)

    def head(self, key: str) -> dict[str, str] | None:
        with self._answering(key):
            if not (self._root / checked(key)).is_file():
                return None
            try:
                return dict(json.loads(_read(self._metadata(key)) or "{}"))
            except (ValueError, TypeError):
                raise DamagedMetadataError(
                    f"the metadata of {key} is damaged; delete {self._metadata(key)}"
                ) from None

    def delete(self, key: str) -> None:
        with self._answering(key):
            (self._root / checked(key)).unlink(missing_ok=True)
            self._metadata(key).unlink(missing_ok=True)

    def list(self, prefix: str) -> Iterator[str]:
        with self._answering(prefix):
            walk = os.walk(self._root / prefix, onerror=_raise_unless_absent)
            files = [Path(folder, name) for folder, _, names in walk for name in names]
        keys = (path.relative_to(self._root).as_posix() for path in files)
        return iter(sorted(key for key in keys if not key.startswith(".")))

    def _metadata(self, key: str) -> Path:
        return self._root / ".opsd" / "metadata" / f"{key}.json"

    @contextmanager
    def _answering(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"the store {self._root} failed at {key or 'its top'}: {error.strerror}"
            ) from None


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _raise_unless_absent(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise error
