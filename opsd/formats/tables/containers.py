"""The text inside a station file, whether plain, gzipped, zipped or a workbook."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

import chardet

from opsd.errors import BadInputError, Refusal

MAX_BYTES = 2**30
MAX_MEMBERS = 10_000
MAX_SHEET_CELLS = 20_000_000
# EUC-KR holds all of CP949 that is in ordinary use. The rest would take Windows-1252's "°F" for a syllable.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030", "euc-kr", "cp1252")
_SAMPLE_BYTES = 2**16
_GZIP, _ZIP, _XLS = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadInputError(Refusal.TOO_LARGE, f"has more than {limit:,} {what}; split it")


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise BadInputError(Refusal.DAMAGED, f"is cut short or damaged ({error}); copy it again") from None


def members(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """Each text's name and stream. A file that is one text gives it the name ""."""
    magic, size = file.read(4), file.seek(0, io.SEEK_END)
    check_limit(size, MAX_BYTES, "bytes")
    file.seek(max(size - 4, 0))
    declared = int.from_bytes(file.read(4), "little")
    file.seek(0)
    if magic == _XLS:
        raise BadInputError(Refusal.FOREIGN, "is an old or encrypted Excel workbook; save it as xlsx or CSV")
    if magic == _ZIP:
        yield from _zipped(file)
    elif magic.startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=file)
        # The last bytes of a cut file are no size, so a large one is confirmed, without keeping the text.
        if declared > MAX_BYTES:
            check_limit(stream.seek(MAX_BYTES + 1), MAX_BYTES, "bytes when unpacked")
            stream.seek(0)
        yield "", stream
    else:
        yield "", file


def as_utf8(stream: IO[bytes]) -> IO[bytes]:
    head = stream.read(_SAMPLE_BYTES)
    stream.seek(0)
    # Lines of digits say nothing about the encoding, and would drown the few that do.
    sample = b"\n".join(line for line in head.splitlines() if not line.isascii()) or head[:256]
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "ascii"
    if encoding.lower() in ("ascii", "utf-8", "utf-8-sig"):
        return stream
    data = stream.read(MAX_BYTES + 1)
    check_limit(len(data), MAX_BYTES, "bytes when unpacked")
    return io.BytesIO(data.decode(encoding, "replace").encode())


def _zipped(file: IO[bytes], nested: bool = False) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
        check_limit(len(entries), MAX_MEMBERS, "members")
        check_limit(sum(entry.file_size for entry in entries), MAX_BYTES, "bytes when unpacked")
        if "xl/workbook.xml" in archive.namelist():
            yield from _sheets(file)
            return
        for entry in entries:
            name = PurePosixPath(entry.filename)
            if entry.is_dir() or name.name.startswith(".") or nested:
                continue
            try:
                stream = archive.open(entry)
            except (RuntimeError, NotImplementedError) as error:
                raise BadInputError(
                    Refusal.FOREIGN, f"cannot be unpacked ({error}); zip it plainly"
                ) from None
            if name.suffix.lower() == ".xlsx":
                sheets = _zipped(io.BytesIO(stream.read()), nested=True)
                yield from ((f"{name}#{sheet}", text) for sheet, text in sheets)
            else:
                yield str(name), stream


def _sheets(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    from openpyxl import load_workbook

    cells = 0
    try:
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            # Some programs write a wrong size for the sheet, which would cut it short.
            sheet.reset_dimensions()
            width = 0
            for row in sheet.iter_rows(values_only=True):
                width = max(width, len(row))
                cells += max(width, 1)
                check_limit(cells, MAX_SHEET_CELLS, "cells")
                row = tuple(" ".join(cell.split()) if isinstance(cell, str) else cell for cell in row)
                writer.writerow(row + (None,) * (width - len(row)))
            yield sheet.title, io.BytesIO(text.getvalue().encode())
    except (KeyError, ValueError, TypeError, SyntaxError, IndexError) as error:
        raise BadInputError(Refusal.DAMAGED, f"is not a readable workbook ({error}); save it again") from None
