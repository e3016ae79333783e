"""Writing a file so that a reader, or a crash, sees the old one or the new one."""

import os
import time
import uuid
from pathlib import Path


def write_atomically(path: Path, data: bytes, staging: Path | None = None) -> None:
    """`staging` is a folder on the same file system; by default the file's own."""
    partial = (staging or path.parent) / f".{uuid.uuid4().hex}.partial"
    for folder in {path.parent, partial.parent}:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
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
