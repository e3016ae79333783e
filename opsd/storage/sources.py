"""Listing the files that a source offers, and bringing one to a local path."""

import glob
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from opsd.digests import fingerprint
from opsd.errors import BadInputError, Refusal, StoreError
from opsd.settings.base import TIME_PATTERN, Location, fill_time
from opsd.storage.downloads import Downloads

MAX_FILE_BYTES = 8 << 30
_UNFINISHED = re.compile(r"^(\.|~\$)|(\.(part|partial|filepart|tmp|temp|crdownload|swp)|~)$", re.IGNORECASE)


class Entry(NamedTuple):
    # A local path or an s3:// URL. It never holds a secret.
    url: str
    name: str
    size: int
    modified: float
    # Changes whenever the content may have.
    stamp: str


class _Folder(NamedTuple):
    version: int
    subfolders: list[str]
    names: dict[Hashable, list[str]]


class Source:
    """One location. `group` sorts files by name, into slots for example; None passes a file over."""

    def __init__(
        self,
        location: Location,
        downloads: Path,
        group: Callable[[str], Hashable | None] = lambda name: True,
        recursive: bool = True,
        growing: bool = False,
    ) -> None:
        self.location = location
        self._group = group
        self._recursive = recursive
        self._downloads = Downloads(location, downloads, growing)
        self._folders: dict[str, _Folder] = {}

    def entries(
        self,
        hours: Collection[datetime] | None = None,
        groups: Collection[Hashable] = (True,),
        hurry: bool = False,
    ) -> list[Entry]:
        """The files of `groups`. A `{time:...}` pattern is filled with `hours`, or matches any time."""
        if self.location.is_web:
            paths = self._downloads.fetch(hours or (), hurry)
            return _stat(str(path) for path in paths if self._group(path.name) in groups)
        url = self.location.url
        urls = {_any_time(url)} if hours is None else {fill_time(url, hour) for hour in hours}
        if self.location.scheme == "s3":
            return [entry for url in sorted(urls) for entry in self._list_s3(url, groups)]
        try:
            return self._list_folders(sorted(urls), groups)
        except OSError as error:
            raise StoreError(f"cannot list {error.filename}: {error.strerror}") from None

    @property
    def problem(self) -> str | None:
        """What went wrong with some of the files, though the last `entries` gave others."""
        return self._downloads.problem

    def _list_folders(self, patterns: Iterable[str], groups: Collection[Hashable]) -> list[Entry]:
        # A folder for one day may not exist yet, but a missing root is a lost mount or a typing error.
        fixed = re.split(r"[*?[{]", self.location.url)[0]
        root = Path(fixed) if fixed == self.location.url else Path(f"{fixed}_").parent
        if not Path(self.location.url).exists():
            root.stat()
        paths: list[str] = []
        visited: dict[str, _Folder] = {}
        for pattern in patterns:
            for match in [pattern] if Path(pattern).exists() else glob.iglob(pattern, recursive=True):  # noqa: PTH207
                if Path(match).is_dir():
                    paths += self._walk(str(Path(match)), groups, visited)
                elif self._group_of(match.rpartition("/")[2]) in groups:
                    paths.append(match)
        self._folders = visited
        return _stat(dict.fromkeys(paths))

    def _walk(self, path: str, groups: Collection[Hashable], visited: dict[str, _Folder]) -> Iterator[str]:
        try:
            folder = visited[path] = self._read_folder(path)
        except FileNotFoundError:
            return
        for group in groups:
            yield from (f"{path}/{name}" for name in folder.names.get(group, ()))
        for subfolder in folder.subfolders if self._recursive else ():
            yield from self._walk(subfolder, groups, visited)

    def _read_folder(self, path: str) -> _Folder:
        """A folder is read again only when it has changed, so that years of files cost a poll nothing."""
        version = os.stat(path).st_mtime_ns  # noqa: PTH116
        known = self._folders.get(path)
        if known and known.version == version:
            return known
        earlier = {name: group for group, names in known.names.items() for name in names} if known else {}
        # A file may yet arrive within the same tick of a coarse file system clock.
        settled = abs(time.time_ns() - version) > 2e9
        folder = _Folder(version if settled else -1, [], defaultdict(list))
        with os.scandir(path) as items:
            for item in items:
                if not item.is_dir(follow_symlinks=False):
                    folder.names[earlier.get(item.name) or self._group_of(item.name)].append(item.name)
                elif not item.name.startswith(".") and item.name != "lost+found":
                    folder.subfolders.append(item.path)
        return folder

    def _list_s3(self, url: str, groups: Collection[Hashable]) -> Iterator[Entry]:
        from opsd.storage.s3 import Bucket, split_url

        bucket, pattern = split_url(url)
        for item in Bucket(self.location).objects(re.split(r"[*?[]", pattern)[0]):
            key, name = item["Key"], item["Key"].rpartition("/")[2]
            if name and self._matches(key, pattern) and self._group_of(name) in groups:
                modified = item["LastModified"].timestamp()
                yield Entry(f"s3://{bucket}/{key}", name, item["Size"], modified, item["ETag"])

    def _matches(self, key: str, pattern: str) -> bool:
        """Whether the pattern names the key or its folder, as it would on a disk."""
        parts, wanted = key.split("/"), [part for part in pattern.split("/") if part]
        depths = range(0 if self._recursive else len(parts) - 1, len(parts) + 1)
        return any(_glob_matches(parts[:depth], wanted) for depth in depths)

    def _group_of(self, name: str) -> Hashable | None:
        return None if _UNFINISHED.search(name) or not name.isprintable() else self._group(name)


@contextmanager
def local_copy(entry: Entry, location: Location | None, scratch: Path | None = None) -> Iterator[Path]:
    """The file itself or, for S3, a copy that lasts as long as the block. FileNotFoundError if it is gone."""
    if entry.size > MAX_FILE_BYTES:
        raise BadInputError(Refusal.TOO_LARGE, f"{entry.size} bytes is over the limit of 8 GiB")
    if location is None or not entry.url.startswith("s3://"):
        yield Path(entry.url)
        return
    from opsd.storage.s3 import Bucket, split_url

    with TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, entry.name)
        Bucket(location).download(split_url(entry.url)[1], path)
        yield path


def kept_copy(entry: Entry, location: Location, downloads: Path) -> Path:
    """An object in S3 is copied once for each of its versions."""
    if location.scheme != "s3":
        return Path(entry.url)
    version = fingerprint(entry.url, entry.stamp)
    # The name leads, because a later name wins among references for one hour.
    path = downloads / "references" / f"{entry.name}.{version}" / entry.name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        with local_copy(entry, location, path.parent) as copy:
            shutil.move(copy, path)
    return path


def local_entry(path: str) -> Entry:
    status = os.stat(path)  # noqa: PTH116
    stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Entry(path, path.rpartition("/")[2], status.st_size, status.st_mtime, stamp)


def _stat(paths: Iterable[str]) -> list[Entry]:
    entries = []
    for path in paths:
        try:
            entries.append(local_entry(path))
        except FileNotFoundError:
            continue
    return entries


def _glob_matches(parts: list[str], pattern: list[str]) -> bool:
    if pattern[:1] == ["**"]:
        return any(_glob_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    if not (parts and pattern):
        return parts == pattern
    return fnmatchcase(parts[0], pattern[0]) and _glob_matches(parts[1:], pattern[1:])


def _any_time(url: str) -> str:
    return TIME_PATTERN.sub(lambda match: re.sub(r"(%.)+", "*", match[1]), url)
