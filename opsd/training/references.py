"""A pipeline's reference files, brought to local paths."""

import hashlib
import shutil
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path

from opsd.settings.base import Location
from opsd.storage.sources import Entry, Source, local_copy


def list_references(
    locations: Sequence[Location], downloads: Path, slots: Collection[datetime]
) -> list[tuple[Location, Entry]]:
    """Only the web, which cannot be listed, is asked for particular hours."""
    return [
        (location, entry)
        for location in locations
        for entry in Source(location, downloads).entries(slots if location.is_web else None)
    ]


def local_path(location: Location, entry: Entry, downloads: Path) -> Path:
    """An object in S3 is copied once for each of its versions. The daemon's retention prunes the copies."""
    if location.scheme != "s3":
        return Path(entry.url)
    version = hashlib.sha256(f"{entry.url} {entry.stamp}".encode()).hexdigest()[:12]
    # The name leads, because a later name wins among references for one hour.
    path = downloads / "references" / f"{entry.name}.{version}" / entry.name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        with local_copy(entry, location, path.parent) as copy:
            shutil.move(copy, path)
    return path
