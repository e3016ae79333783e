"""The one reader of station tables: from a file to stamps and numbers, as they were written."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any
from zoneinfo import ZoneInfo

import numpy as np
from deflate import crc32
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.tables import Options, UndecidedError
from opsd.formats.tables.cells import Cells, read_cells
from opsd.formats.tables.containers import MAX_BYTES, as_utf8, check_limit, members, refusing_damage
from opsd.formats.tables.header import HEAD_BYTES, HEAD_LINES, Header, Layout, find_header
from opsd.formats.tables.selection import Selector
from opsd.formats.tables.stamps import DAY, Floats, StampReader, with_closing_midnights, zone_offsets

MAX_ROWS = 6_000_000
MAX_CELLS = 200_000_000
MAX_HEADERS = 100
# In seconds. Synoptic reports come every three or six hours; coarser rows are summaries.
LONGEST_STEP = 6 * 3600
_BLOCK_BYTES, _LARGE_BYTES = 2**22, 2**28
# METER exports its sensors' counts beside their values, under the same names and units.
_RAW_COUNTS = re.compile(r"Raw Data Config|-Raw-Configuration")


@dataclass(frozen=True)
class Table:
    """The rows under one header, in the file's order."""

    # The sheet or the member of a ZIP file, if any.
    member: str
    layout: Layout
    # Seconds since 1970 on the file's own clock, and each row's length if the file gives it, else 0.
    stamps: NDArray[np.int64]
    spans: NDArray[np.int32]
    # By column, then row.
    values: NDArray[np.float32]
    # How many cells of each column held text.
    texts: Mapping[str, int]


@dataclass
class Reading:
    tables: list[Table] = field(default_factory=list)
    # True if the tables hold only what was added since the cursor.
    appended: bool = False
    cursor: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # True if some of it could not be read, so that a row's absence means nothing.
    damaged: bool = False


def read_tables(path: Path, cursor: Mapping[str, Any] | None, options: Options) -> Reading:
    """Read a file, or only its new end if all that the cursor saw is still there."""
    cursor = cursor if cursor and cursor["options"] == asdict(options) else {}
    whole, refusals = Reading(), []
    with path.open("rb") as file, refusing_damage():
        for member, stream in members(file):
            if not member:
                return _read_text(stream, "", cursor, options)
            if _RAW_COUNTS.search(member):
                continue
            try:
                reading = _read_text(stream, member, {}, options)
            except UndecidedError as error:
                raise UndecidedError(f"{member}: {error}", error.setting, error.choices) from None
            except BadInputError as error:
                # Archives and workbooks hold notes and daily tables beside the rows.
                refusal = BadInputError(error.reason, f"{member}: {error}")
                if error.reason not in (Refusal.FOREIGN, Refusal.EMPTY, Refusal.COVERAGE):
                    raise refusal from None
                refusals.append(refusal)
                continue
            whole.tables += reading.tables
            whole.damaged |= reading.damaged
            whole.notes += (f"{member}: {note}" for note in reading.notes)
            check_limit(sum(table.values.size for table in whole.tables), MAX_CELLS, "cells")
    if not whole.tables:
        raise refusals[0] if refusals else BadInputError(Refusal.EMPTY, "is an archive with no table in it")
    whole.notes += (f"skipped {refusal}" for refusal in refusals if refusal.reason != Refusal.EMPTY)
    return whole


def _read_text(stream: IO[bytes], member: str, cursor: Mapping[str, Any], options: Options) -> Reading:
    stream, time_column = as_utf8(stream), options.time_column
    reading = Reading(appended=bool(cursor) and _checksum(stream, cursor["size"]) == cursor["checksum"])
    if not reading.appended:
        stream.seek(0)
        cursor = {"size": 0, "checksum": 0, "header": "", "date_order": options.date_order, "shortest": 0}
    known = cursor["header"].encode()
    head = stream.read(HEAD_BYTES)
    first = _first_header(known or head, time_column)
    data = _within_limits(head, stream, cursor["size"], first.width)
    # Names that no row follows in a long file are words of its preamble.
    if first.end is None and (known or head).count(b"\n") > HEAD_LINES:
        raise _no_header(time_column)
    reading.damaged = b"\0" in data
    complete = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    checksum = crc32(memoryview(data)[:complete], cursor["checksum"])
    text = known[: first.end] + (data if b"\n" in head else data.replace(b"\r", b"\n"))

    sections, last, last_text = _sections(text, first, time_column)
    last_text = known if known and last is first else last_text
    rows = _RowReader(
        StampReader(cursor["date_order"], options.ignore_file_offset, set(cursor.get("numbers", ()))),
        Selector(options.where, dict(cursor.get("stations", {}))),
        ZoneInfo(options.timezone) if options.timezone else None,
        cursor.get("last_stamp", 0),
    )
    shortest = cursor["shortest"]
    for header, parts in sections:
        if _key(header) == _key(last):
            parts[-1], shortest = _without_cut_row(parts[-1], header, shortest, reading.notes)
        if (body := b"".join(parts)).strip():
            reading.tables += rows.tables(member, header, body, reading)
    if not reading.tables and not reading.appended:
        if others := ", ".join(list(rows.selector.others)[:12]):
            raise BadInputError(Refusal.FOREIGN, f"has no row that `where` chooses, only those of {others}")
        raise BadInputError(Refusal.EMPTY, "has a header but no whole row")
    if last_text:
        reading.cursor = {
            "options": asdict(options),
            "size": cursor["size"] + complete,
            "checksum": checksum,
            "header": last_text.decode("utf-8", "replace"),
            "date_order": rows.stamps.date_order,
            "numbers": sorted(rows.stamps.numbers),
            "stations": rows.selector.named,
            "last_stamp": rows.last_stamp,
            "shortest": shortest,
        }
    return reading


def _within_limits(head: bytes, stream: IO[bytes], skipped: int, width: int) -> bytes:
    """`head` and the rest of the stream, which is read no further than the first limit that it passes."""
    data, block, rows = io.BytesIO(), head, 0
    line_end = b"\n" if b"\n" in head else b"\r"
    while block:
        data.write(block)
        rows += block.count(line_end)
        if data.tell() - len(block) < _LARGE_BYTES <= data.tell():
            _check_size(stream)
        check_limit(skipped + data.tell(), MAX_BYTES, "bytes when unpacked")
        check_limit(rows, MAX_ROWS, "rows")
        check_limit(rows * width, MAX_CELLS, "cells")
        block = stream.read(_BLOCK_BYTES)
    return data.getvalue()


def _check_size(stream: IO[bytes]) -> None:
    """Look ahead without keeping the text, so that a stream which is too long is refused in little memory."""
    position = stream.tell()
    stream.seek(MAX_BYTES)
    check_limit(MAX_BYTES + len(stream.read(1)), MAX_BYTES, "bytes when unpacked")
    stream.seek(position)


def _checksum(stream: Any, size: int) -> int | None:
    """A correction may be anywhere in a file. This finds it at several gigabytes a second."""
    checksum, buffer = 0, memoryview(bytearray(2**18))
    while size:
        if not (count := stream.readinto(buffer[:size])):
            return None
        checksum = crc32(buffer[:count], checksum)
        size -= count
    return checksum


def _no_header(time_column: str | None) -> BadInputError:
    cause = "has no line of names with a time column, such as TIMESTAMP or date and time, beside others"
    remedy = "put one on top, or set time_column if the column has another name"
    if time_column:
        remedy = f"time_column is {time_column!r}, which is in none of its first lines"
    return BadInputError(Refusal.FOREIGN, f"{cause}; {remedy}")


def _first_header(head: bytes, time_column: str | None) -> Header:
    if not head.strip(b"\0 \t\r\n\xef\xbb\xbf"):
        raise BadInputError(Refusal.EMPTY, "is empty")
    if b"\0" in head[:64]:
        raise BadInputError(Refusal.FOREIGN, "is binary, not a text table; export it as CSV")
    header = find_header(head, time_column)
    if header is None or not header.values:
        raise _no_header(time_column)
    return header


def _sections(
    text: bytes, first: Header, time_column: str | None
) -> tuple[list[tuple[Header, list[bytes]]], Header, bytes]:
    """The rows under each distinct header; then the last header, and its text and first row."""
    sections: dict[Layout, tuple[Header, list[bytes]]] = {}
    header, lines, start = first, _with_first_row(text, 0, first), first.end or len(text)
    names = text[first.start : first.end]
    for position in _lines_with(first.marker, text, start):
        if position < start:
            continue
        found, end = header, position + len(names)
        if not text.startswith(names, position):
            # Campbell names the table on the line before, and Davis begins its columns' names there.
            before = text.rfind(b"\n", 0, max(position - 1, 0)) + 1
            before = before if re.search(rb"TOA5|Temp", text[before:position]) else position
            other = find_header(text[before : before + HEAD_BYTES], time_column)
            if other is None or not other.values or before + other.start > position:
                continue
            found, end = other, before + other.end if other.end else len(text)
            lines, names = _with_first_row(text, before, other), text[position:end]
        sections.setdefault(_key(header), (header, []))[1].append(text[start:position])
        check_limit(len(sections), MAX_HEADERS, "different headers")
        header, start = found, end
    sections.setdefault(_key(header), (header, []))[1].append(text[start:])
    return list(sections.values()), header, lines


def _with_first_row(text: bytes, start: int, header: Header) -> bytes:
    """All that `find_header` needs to find it again. Empty until a whole row shows the header is whole."""
    return b"" if header.end is None else text[start : text.find(b"\n", start + header.end) + 1]


def _key(header: Header) -> Any:
    return header.layout, header.delimiter, header.values, header.width, header.declared


def _lines_with(marker: bytes, text: bytes, start: int) -> Iterator[int]:
    while marker and (position := text.find(marker, start)) >= 0:
        yield text.rfind(b"\n", 0, position) + 1
        start = text.find(b"\n", position) + 1 or len(text)


def _without_cut_row(body: bytes, header: Header, shortest: int, notes: list[str]) -> tuple[bytes, int]:
    """A last line without its end counts if it has every cell.

    Its last cell may still be half a number, so that is left out if shorter than those above it.
    """
    end = body.rfind(b"\n") + 1
    delimiter, last = header.delimiter.encode(), body[end:]
    above = [line for line in body[max(end - 2**15, 0) : end].splitlines()[-24:] if line[-1:].isdigit()]
    lengths = [len(line.rpartition(delimiter)[2].lstrip(b"-")) for line in above]
    shortest = min(lengths + [shortest] * (len(lengths) < 24 and shortest > 0), default=0)
    if not last.strip() or last.endswith(b"\r"):
        return body, shortest
    before, _, cell = last.rpartition(delimiter)
    if last.count(delimiter) < header.width - 1 or last.count(b'"') % 2:
        notes.append("its last row is unfinished, and waits for the rest")
        return body[:end], shortest
    if cell and not cell.endswith(b'"') and (len(cell.lstrip(b"-")) < shortest or cell[-1:] in b".-+eE"):
        notes.append("its last value may be unfinished, and waits for the line's end")
        return body[:end] + before + delimiter, shortest
    return body, shortest


@dataclass
class _RowReader:
    """Turns the text under each header into tables, and remembers what a file's earlier rows showed."""

    stamps: StampReader
    selector: Selector
    zone: ZoneInfo | None
    last_stamp: float

    def tables(self, member: str, header: Header, body: bytes, reading: Reading) -> list[Table]:
        cells = read_cells(body, header, self.selector)
        self.stamps.in_utc = False
        stamps, spans = self.stamps.read(cells.times) if cells.values.size else (np.empty(0), np.empty(0))
        good = np.isfinite(stamps)
        _report_bad_rows(cells, good, header, reading)
        if not good.any():
            return []
        stamps = with_closing_midnights(stamps[good], self.last_stamp)
        steps = np.diff(np.unique(stamps))
        if not reading.appended and len(steps) > 2 and steps.min() > LONGEST_STEP:
            cause = f"its rows are {steps.min() / 3600:g} hours apart"
            raise BadInputError(Refusal.COVERAGE, f"{cause}; opsd needs a step of six hours or less")
        hours = stamps % DAY // 3600
        if (
            not reading.appended
            and len(stamps) > max(1.5 * len(steps), 24)
            and set(hours) == set(range(1, 13))
        ):
            cause = "its hours run from 1 to 12 twice a day, with no AM or PM"
            raise BadInputError(Refusal.AMBIGUOUS, f"{cause}; export it with a 24-hour clock")
        layout = header.layout._replace(utc_offset=0) if self.stamps.in_utc else header.layout
        parts = self._by_clock(layout, stamps)
        # The highest of the last hour, so that a repeated hour is still known when it arrives row by row.
        recent = np.r_[self.last_stamp, stamps]
        self.last_stamp = float(recent[np.abs(recent - stamps[-1]) <= 3600].max())
        spans = spans[good].clip(0, 2**30).astype(np.int32)
        values = cells.values if good.all() else cells.values[:, good]
        return [
            Table(member, own, stamps[rows].astype(np.int64), spans[rows], values[:, rows], cells.texts)
            for own, rows in parts
        ]

    def _by_clock(self, layout: Layout, stamps: Floats) -> list[tuple[Layout, Any]]:
        """When summer time ends an hour comes twice. Its second rows get a table that states its offset."""
        if self.zone is None or (layout.utc_offset is not None and not self.stamps.ignore_offsets):
            return [(layout, slice(None))]
        order = -1 if stamps[0] > stamps[-1] + 3600 else 1
        summer, winter = (zone_offsets(stamps, self.zone, fold) for fold in (0, 1))
        earlier = np.maximum.accumulate(np.r_[self.last_stamp, stamps[::order][:-1]])[::order]
        has_turned = (stamps <= earlier) & (earlier - stamps < DAY)
        is_repeated = winter < summer
        if not self.last_stamp and is_repeated[::order][0] and not (is_repeated.all() or has_turned.any()):
            # A file that begins in that hour, and leaves it without turning back, began in its second round.
            has_turned = is_repeated
        if not (again := is_repeated & has_turned).any():
            return [(layout, slice(None))]
        parts = [(layout, ~again), (layout._replace(utc_offset=int(winter[again][0])), again)]
        return [(own, rows) for own, rows in parts if rows.any()]


def _report_bad_rows(cells: Cells, good: NDArray[np.bool_], header: Header, reading: Reading) -> None:
    problems = []
    if cells.ragged:
        cause = f"do not have the header's {header.width} cells, such as {cells.ragged[0][:60]!r}"
        names = ", ".join(repr(column.name) for column in header.layout.columns[:3])
        remedy = "check its separators, quotes and decimal marks"
        problems.append((len(cells.ragged), cause, f"{remedy}, and that {names} are among its column names"))
    if len(bad := np.flatnonzero(~good & np.isfinite(cells.values).any(axis=0))):
        example = " ".join(texts[bad[0]].as_py() or "" for texts in cells.times.values())[:60]
        remedy = "check the order of day and month, and that no spreadsheet has rounded the stamps"
        problems.append((len(bad), f"have no readable time stamp, such as {example!r}", remedy))
    for count, cause, remedy in problems:
        if count > good.sum() and not reading.appended:
            raise BadInputError(Refusal.DAMAGED, f"{count} rows {cause}; {remedy}")
        reading.damaged = True
        reading.notes.append(f"skipped {count} rows that {cause}")
