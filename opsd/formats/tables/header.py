"""Find a station table's header. The makers' dialects differ only in the lines around the names."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.tables import Stamps
from opsd.formats.tables.containers import check_limit
from opsd.formats.tables.preamble import Preamble, read_preamble
from opsd.formats.tables.stamps import stated_offset

MAX_COLUMNS = 2000
HEAD_BYTES = 2**19
HEAD_LINES = 200
_DELIMITERS = ",;\t| "
# What a time column's name says that it holds, once reduced to lower-case letters.
_ROLES = {
    name: role
    for role, names in {
        "start": "timestampstart starttime startdate datetimestart timestart start",
        "end": "timestampend endtime enddate datetimeend timeend end",
        "middle": "timestampmiddle timestampmid",
        "stamp": "timestamp timestamps datetime dateandtime tmstamp datumzeit yymmddhhmi 日期时间 일시",
        "date": "date datum 日期",
        "time": "time zeit uhrzeit hhmm hourminute 时间",
        "year": "year yyyy 年",
        "month": "month mon monthofyear 月",
        "day": "day dayofmonth 日",
        "doy": "doy dayofyear jday julianday",
        "hour": "hour hr hourofday 时",
        "minute": "minute min 分",
        "zone": "timezone tz",
    }.items()
    for name in names.split()
}
# Cells that prove their column to be the whole stamp, or the time of day, whatever its name.
_WHOLE_STAMP = re.compile(
    r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}[ T_]+\d\d?:\d\d.{0,18}|(19|20)\d\d[01]\d[0-3]\d[0-2]\d([0-5]\d)?"
)
# Here the first "mm" is the month, and the second the minute.
_LETTERS = re.compile(r"#?yy(yy)? mm dd hh( m[min])?\b")
_NUMBER = re.compile(r"-?\d*[.,]?\d+")
_TIME_OF_DAY = re.compile(r"(?i)\d\d?:\d\d(:\d\d)? ?([ap]m?)?")
_STAMP_LIKE = re.compile(r"\d|(?:[a-z]{3,9}\.?[ ,-]+){1,2}\d{1,2}\b.*\d\d", re.IGNORECASE)
# A quoted name may be wrapped over lines.
_LINE = re.compile(rb'(?:(?<![^,;\t\r\n])"[^"]{0,200}"|[^\r\n])++')


class Column(NamedTuple):
    name: str
    unit: str = ""
    # A Campbell logger's processing: Avg, Max, Tot and so on.
    statistic: str = ""


class Layout(NamedTuple):
    """What a file says about its rows."""

    columns: tuple[Column, ...]
    # A Campbell table's name, or "SMET" or "NEAD".
    table: str = ""
    # "both" where each row has a start and an end.
    stamps: Stamps | str = "end"
    utc_offset: int | None = None


class Declared(NamedTuple):
    """A header's own marker of missing values, and its factor and offset for each of the layout's columns."""

    missing: tuple[float, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    def applied(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        scaled = values * np.array(self.scales)[:, None] + np.array(self.offsets)[:, None]
        return np.where(np.isin(values, np.array(self.missing, np.float32)), np.nan, scaled).astype(
            np.float32
        )


@dataclass(frozen=True)
class Header:
    layout: Layout
    delimiter: str
    width: int
    # Positions by role, and of the layout's columns.
    time: dict[str, int]
    values: tuple[int, ...]
    # The name of the first time column, by which a repeated header is found.
    marker: bytes
    # Where the names start and where the rows start. The latter is None if there are no rows.
    start: int
    end: int | None
    declared: Declared | None = None


class _Candidate(NamedTuple):
    number: int
    delimiter: str
    names: list[str]
    roles: dict[str, int]

    def fit(self, line: str) -> tuple[bool, bool, int] | None:
        """How well a line suits as the first row under these names; None if it is no row."""
        cells = split(line, self.delimiter)
        position = min(position for role, position in self.roles.items() if role != "zone")
        if len(cells) <= max(position, 1) or not _STAMP_LIKE.match(cells[position]):
            return None
        if len(self.roles) == 1 and sum(map(str.isdigit, cells[position])) < 4:
            return None
        return self.delimiter != " ", len(cells) == len(self.names), sum(map(bool, self.names))


def find_header(head: bytes, time_column: str | None) -> Header | None:
    lines = [line for line in islice(_LINE.finditer(head[:HEAD_BYTES]), HEAD_LINES) if line[0].strip()]
    texts = [re.sub(r"[\r\n]+", " ", line[0].decode("utf-8-sig", "replace")) for line in lines]
    starts = [line.start() for line in lines]
    if preamble := read_preamble(texts):
        rows = (i for i in range(preamble.length, len(texts)) if not texts[i].lstrip('"').startswith("#"))
        row, end = next(((texts[i], starts[i]) for i in rows), ("", None))
        return _declared_header(preamble, row, end, time_column)
    best, first_row = _by_name(texts, time_column)
    if first_row is None:
        best, first_row = _by_value(texts) or (best, None)
    if best is None:
        return None
    number, delimiter, names, roles = best
    if list(roles) == ["date"] and first_row is not None:
        # The time of day may stand beside the date under any name.
        beside = split(texts[first_row], delimiter)[: min(len(names), roles["date"] + 2)]
        if _TIME_OF_DAY.fullmatch(beside[-1]):
            roles["time"] = len(beside) - 1
    above = texts[number - 1] if number else ""
    if names[:3] == ["Date", "Time", "Out"] and (tops := _tops(above, texts[number], delimiter))[2] == "Temp":
        # Davis writes the first word of each name on the line before.
        names = [f"{top} {name}".strip() for top, name in zip(tops, names, strict=False)]
    below = (split(text, delimiter) for text in texts[number + 1 : first_row])
    below = (cells for cells in below if cells != names)
    notes = [cells for cells in below if len(cells) > 1 and re.search(r"[^\W\d]|%", "".join(cells))]
    layout, values = _layout(split(above, delimiter), [names, *notes], roles)
    zones = (stated_offset(text) for text in texts[:number] if re.match(r"(?i)\W*time ?zone\b", text))
    if layout.utc_offset is None:
        layout = layout._replace(utc_offset=next(zones, None))
    marker = re.split(r"[\s,\"\ufffd]", names[min(roles.values())])[0].encode()
    end = None if first_row is None else starts[first_row]
    return Header(layout, delimiter, len(names), roles, values, marker, starts[number], end)


def _by_name(texts: list[str], time_column: str | None) -> tuple[_Candidate | None, int | None]:
    """Of the lines that name a time column, the one that best suits the first row below; and that row."""
    candidates: list[_Candidate] = []
    for number, text in enumerate(texts):
        if fits := [(fit, candidate) for candidate in candidates if (fit := candidate.fit(text))]:
            return max(fits, key=lambda pair: pair[0])[1], number
        for delimiter in _DELIMITERS:
            names = split(text, delimiter)
            check_limit(len(names) * (delimiter != " "), MAX_COLUMNS, "columns")
            roles = _time_roles(names, time_column)
            # A title such as "Date,2024-01-31" is no header.
            if 0 < len(roles) < len(names) and not any(re.match(r"\d+[-/.:]\d+[-/.:]", n) for n in names):
                candidates = [*candidates[-20:], _Candidate(number, delimiter, names, roles)]
    candidates = [candidate for candidate in candidates if candidate.delimiter != " "]
    return max(candidates, key=lambda candidate: len(candidate.names), default=None), None


def _by_value(texts: list[str]) -> tuple[_Candidate, int] | None:
    """The first row with a whole stamp and a number, under the uppermost line of its width above it."""
    for first_row, text in enumerate(texts):
        for delimiter in _DELIMITERS:
            cells = split(text, delimiter)
            stamps = [i for i, cell in enumerate(cells) if _WHOLE_STAMP.fullmatch(cell)]
            found = None
            for number in reversed(range(max(first_row - 3, 0), first_row) if stamps else ()):
                names = split(texts[number], delimiter)
                if len(names) != len(cells):
                    break
                if sum(bool(re.match(r"\W*[^\W\d]", name)) for name in names) >= max(len(names) / 2, 1):
                    found = _Candidate(number, delimiter, names, {"stamp": stamps[0]})
            has_number = any(_NUMBER.fullmatch(cell) for i, cell in enumerate(cells) if i not in stamps)
            if found and has_number:
                return found, first_row
    return None


def _tops(above: str, line: str, delimiter: str) -> list[str]:
    """For each cell of a line, what stands over it."""
    if delimiter != " ":
        return split(above, delimiter) + [""] * len(line)
    tops = list(re.finditer(r"\S+( \d\b)?", above))
    return [
        next((top[0] for top in tops if top.start() < word.end() and word.start() < top.end()), "")
        for word in re.finditer(r"\S+", line)
    ]


def _declared_header(preamble: Preamble, row: str, end: int | None, time_column: str | None) -> Header | None:
    names = preamble.cells("fields")
    if not (roles := _time_roles(names, time_column)):
        return None
    layout, values = _layout([], [names, preamble.cells("units")], roles)
    scales = preamble.numbers("units_multiplier", "scale_factor") or (1,) * len(names)
    offsets = preamble.numbers("units_offset", "add_value", "add_offset") or (0,) * len(names)
    if not len(scales) == len(offsets) == len(names):
        raise BadInputError(Refusal.DAMAGED, "its header does not give one factor and offset for each field")
    # SMET is in UTC unless it says otherwise.
    zone = (
        preamble.entries.get("tz") or preamble.entries.get("timezone") or ("0" * (preamble.format == "SMET"))
    )
    is_hours = re.fullmatch(r"[+-]?\d\d?(\.\d*)?", zone := zone.replace(",", "."))
    offset = round(float(zone) * 3600) if is_hours else stated_offset(re.sub(r"^(?=[+-])", "UTC", zone))
    stamps = "start" if preamble.entries.get("timestamp_meaning") == "beginning" else "end"
    layout = Layout(layout.columns, preamble.format, stamps, offset)
    declared = Declared(
        preamble.numbers("nodata"), *(tuple(own[i] for i in values) for own in (scales, offsets))
    )
    marker = preamble.format.encode()
    delimiter = next((mark for mark in ";|\t, " if len(split(row, mark)) >= len(names)), " ")
    return Header(layout, delimiter, len(names), roles, values, marker, 0, end, declared)


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        # A blank after the mark makes it a comment's, not a column's name.
        line = line.strip().removeprefix("# ").strip()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        raise BadInputError(Refusal.FOREIGN, "is not a text table") from None
    if cells[:2] in (["#", "YYMMDDHHMI"], ["#", "KST"]):
        # In a spreadsheet the mark before KMA's names takes a cell, and moves them all.
        cells = [*cells[1:], ""]
    return [cell.strip() for cell in cells]


def _time_roles(cells: Sequence[str], time_column: str | None) -> dict[str, int]:
    if letters := _LETTERS.match(" ".join(cells[:5]).lower()):
        return dict(
            zip(("year", "month", "day", "hour", "minute"), range(len(letters[0].split())), strict=False)
        )
    found: dict[str, int] = {}
    for position, cell in enumerate(cells):
        if time_column and cell.casefold() == time_column.casefold():
            return {"stamp": position}
        name = re.sub(
            r"[\W\d_]|(local|lst)$",
            "",
            re.sub(r"(?i)gmt|utc", "", re.split(r"[(\[]", cell)[0]).casefold().strip(),
        )
        if role := _ROLES.get(name.removeprefix("local")):
            found.setdefault(role, position)
        elif re.fullmatch(r"[A-Z]{3,4}", cell) and stated_offset(cell) is not None:
            # The time of day, under the name of its zone.
            found.setdefault("time", position)
    calendars = (["date"], ["year", "month", "day"], ["year", "doy"])
    clocks = (["time"], ["hour", "minute"], ["hour"])
    choices = [
        ["start", "end"],
        ["stamp"],
        ["end"],
        ["middle"],
        *(day + clock for day in calendars for clock in clocks),
    ]
    for roles in (*choices, ["start"], ["date"], ["time"]):
        if all(role in found for role in roles):
            has_date = "date" in found and roles[-1] in ("start", "end") and "stamp" not in found
            return {role: found[role] for role in ["date"] * has_date + roles + ["zone"] * ("zone" in found)}
    return {}


def _layout(
    above: list[str], lines: list[list[str]], roles: dict[str, int]
) -> tuple[Layout, tuple[int, ...]]:
    names, *notes = lines
    units, statistics = ([*line, *[""] * len(names)] for line in (*notes, [], [])[:2])
    values = tuple(i for i, name in enumerate(names) if name and i not in roles.values())
    columns = tuple(Column(names[i], units[i], statistics[i]) for i in values)
    clock = " ".join(f"{names[i]} {units[i]}" for i in roles.values())
    offset = stated_offset(clock)
    stamps = "end"
    if "start" in roles:
        stamps = "both" if "end" in roles else "start"
    elif "middle" in roles:
        stamps = "middle"
    elif names[0] == "#" or any("S/N" in name.upper() for name in names):
        # HOBO loggers sample; they do not average.
        stamps = "instant"
    table = above[7] if len(above) > 7 and above[0].upper() == "TOA5" else ""
    return Layout(columns, table, stamps, offset), values
