"""A bundle as one file, to carry between sites."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from opsd.registry.bundle import FILE_NAME, MANIFEST, BadBundleError, Bundle

MAX_FILES = 4096
MAX_BYTES = 2 << 30


def export_bundle(bundle: Bundle, out: Path) -> None:
    """Write a ZIP file. The same bundle always gives the same bytes."""
    bundle.verify()
    with zipfile.ZipFile(out, "w") as archive:
        for name in (MANIFEST, *bundle.manifest.files):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, (bundle.path / name).read_bytes(), zipfile.ZIP_DEFLATED)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A bundle's folder, from a folder or a ZIP file."""
    if path.is_dir():
        yield path
        return
    with TemporaryDirectory() as folder:
        try:
            _unpack(path, Path(folder))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
            raise BadBundleError(
                f"cannot read {path} as an export ({error}); see `opsd models export --help`"
            ) from None
        yield Path(folder)


def _unpack(path: Path, folder: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise BadBundleError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        # zipfile reads no more of a member than its declared size.
        if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_BYTES:
            raise BadBundleError(f"{path} is over the limit of {MAX_FILES} files or {MAX_BYTES >> 30} GiB")
        if MANIFEST not in archive.namelist():
            raise BadBundleError(f"{path} has no {MANIFEST} at its top; see `opsd models export --help`")
        for member in members:
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not (FILE_NAME.fullmatch(member.filename) and is_plain):
                raise BadBundleError(f"{path} holds {member.filename!r}, which no exported bundle would")
            with archive.open(member) as source, (folder / member.filename).open("wb") as target:
                shutil.copyfileobj(source, target)
