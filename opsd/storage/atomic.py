"""Writing a file so that a reader, or a crash, sees the old one or the new one."""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, staging: Path | None = None) -> Iterator[Path]:
    """A place to write, which takes the name `path` if the block ends without an error.

    `staging` is a folder on the same file system; by default the file's own.
    """
    partial = (staging or path.parent) / f".{uuid.uuid4().hex}.partial"
    for folder in {path.parent, partial.parent}:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _flush(path.parent)


def write_atomically(path: Path, data: bytes, staging: Path | None = None) -> None:
    with replacing(path, staging) as partial:
        partial.write_bytes(data)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other thread or process works in a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def remove_abandoned(folder: Path) -> None:
    """Delete what killed writers left. No write takes an hour."""
    for partial in folder.glob(".*.partial"):
        try:
            if partial.stat().st_mtime < time.time() - 3600:
                partial.unlink()
        except FileNotFoundError:
            continue


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
