"""Look through reference files, each once, so that a bad one is named in the log and stops no other."""

import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import structlog

from opsd.errors import BadInputError, Refusal

T = TypeVar("T")
# What netCDF4, the archive modules and number parsing raise for a broken file.
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, OverflowError, zipfile.BadZipFile, zlib.error)


def survey(files: Iterable[Path], read: Callable[..., Iterable[T]], *arguments: Hashable) -> Iterator[T]:
    """What `read(path, *arguments)` finds in each file, remembered until the file changes.

    Later names come first: a reprocessed MERRA-2 stream and a later download sort after what they replace.
    """
    # A dot file is a download in progress.
    for path in sorted({path for path in files if not path.name.startswith(".")}, reverse=True):
        with skipping_bad(path):
            status = path.stat()
            version, memory = (
                (status.st_size, status.st_mtime_ns, status.st_ctime_ns),
                _memory(path, read, arguments),
            )
            if version not in memory:
                memory.clear()
                # If reading fails, this stays, and the file is not tried or logged again.
                memory[version] = []
                memory[version] = list(read(path, *arguments))
            yield from memory[version]


@contextmanager
def skipping_bad(path: Path) -> Iterator[None]:
    try:
        yield
    except (BadInputError, *_DAMAGE) as error:
        reason = error.reason if isinstance(error, BadInputError) else Refusal.DAMAGED
        structlog.get_logger().warning(
            "reference_skipped", file=str(path), reason=str(reason), cause=str(error)
        )


@lru_cache(maxsize=2**18)
def _memory(*key: Hashable) -> dict[tuple[int, ...], list[Any]]:
    """Holds the newest version of a file only, since some are replaced every day."""
    return {}
