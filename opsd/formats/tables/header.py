"""Find a station table's header. The makers' dialects differ only in the lines around the names."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from opsd.errors import BadInputError, Refusal
from opsd.formats.tables import Stamps
from opsd.formats.tables.containers import check_limit

MAX_COLUMNS = 2000
HEAD_BYTES = 2**19
_HEAD_LINES = 200
_DELIMITERS = ",;\t| "
# What a time column's name says that it holds, once reduced to lower-case letters.
_ROLES = {
    name: role
    for role, names in {
        "start": "timestampstart starttime startdate datetimestart timestart start",
        "end": "timestampend endtime enddate datetimeend timeend end",
        "stamp": "timestamp datetime dateandtime tmstamp datumzeit 日期时间",
        "date": "date datum 日期",
        "time": "time zeit uhrzeit hhmm hourminute 时间",
        "year": "year yyyy 年",
        "month": "month 月",
        "day": "day 日",
        "doy": "doy dayofyear jday julianday",
        "hour": "hour hr 时",
        "minute": "minute min 分",
    }.items()
    for name in names.split()
}
_ZONE = re.compile(r"(?<![a-z])(?:gmt|utc)(?![a-z])\s*+(?:([+-])\s*(\d{1,2}):?(\d\d)?|(?!\d))", re.IGNORECASE)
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
    table: str = ""
    # "both" where each row has a start and an end.
    stamps: Stamps | str = "end"
    utc_offset: int | None = None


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


class _Candidate(NamedTuple):
    number: int
    delimiter: str
    names: list[str]
    roles: dict[str, int]

    def fit(self, line: str) -> tuple[bool, bool, int] | None:
        """How well a line suits as the first row under these names; None if it is no row."""
        cells, position = split(line, self.delimiter), min(self.roles.values())
        if len(cells) <= max(position, 1) or not _STAMP_LIKE.match(cells[position]):
            return None
        if len(self.roles) == 1 and sum(map(str.isdigit, cells[position])) < 4:
            return None
        return self.delimiter != " ", len(cells) == len(self.names), sum(map(bool, self.names))


def find_header(head: bytes, time_column: str | None) -> Header | None:
    """Of the lines that name a time column, the one that best suits the first row below them."""
    lines = [line for line in islice(_LINE.finditer(head[:HEAD_BYTES]), _HEAD_LINES) if line[0].strip()]
    texts = [re.sub(r"[\r\n]+", " ", line[0].decode("utf-8-sig", "replace")) for line in lines]
    candidates: list[_Candidate] = []
    for number, text in enumerate(texts):
        if fits := [(fit, candidate) for candidate in candidates if (fit := candidate.fit(text))]:
            best, first_row = max(fits, key=lambda pair: pair[0])[1], number
            break
        for delimiter in _DELIMITERS:
            names = split(text, delimiter)
            check_limit(len(names) * (delimiter != " "), MAX_COLUMNS, "columns")
            roles = _time_roles(names, time_column)
            # A title such as "Date,2024-01-31" is no header.
            if 0 < len(roles) < len(names) and not any(re.match(r"\d+[-/.:]\d+[-/.:]", n) for n in names):
                candidates = [*candidates[-20:], _Candidate(number, delimiter, names, roles)]
    else:
        if not (candidates := [candidate for candidate in candidates if candidate.delimiter != " "]):
            return None
        best, first_row = max(candidates, key=lambda candidate: len(candidate.names)), None
    number, delimiter, names, roles = best
    below = (split(text, delimiter) for text in texts[number + 1 : first_row])
    notes = [cells for cells in below if len(cells) > 1 and re.search(r"[^\W\d]|%", "".join(cells))]
    layout, values = _layout(split(texts[number - 1], delimiter) if number else [], [names, *notes], roles)
    marker = re.split(r"[\s,\"\ufffd]", names[min(roles.values())])[0].encode()
    end = None if first_row is None else lines[first_row].start()
    return Header(layout, delimiter, len(names), roles, values, marker, lines[number].start(), end)


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.strip()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        raise BadInputError(Refusal.FOREIGN, "is not a text table") from None
    return [cell.strip() for cell in cells]


def _time_roles(cells: Sequence[str], time_column: str | None) -> dict[str, int]:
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
    if (
        not found
        and len(cells) > 1
        and not cells[0]
        and all(re.match(r"[^\W\d]", cell) for cell in cells[1:])
    ):
        # pandas leaves its index without a name.
        return {"stamp": 0}
    calendars = (["date"], ["year", "month", "day"], ["year", "doy"])
    clocks = (["time"], ["hour", "minute"], ["hour"])
    choices = [["start", "end"], ["stamp"], ["end"], *(day + clock for day in calendars for clock in clocks)]
    for roles in (*choices, ["start"], ["date"], ["time"]):
        if all(role in found for role in roles):
            if "date" in found and roles[-1] in ("start", "end") and "stamp" not in found:
                return {"date": found["date"]} | {role: found[role] for role in roles}
            return {role: found[role] for role in roles}
    return {}


def _layout(
    above: list[str], lines: list[list[str]], roles: dict[str, int]
) -> tuple[Layout, tuple[int, ...]]:
    names, *notes = lines
    units, statistics = ([*line, *[""] * len(names)] for line in (*notes, [], [])[:2])
    values = tuple(i for i, name in enumerate(names) if name and i not in roles.values())
    columns = tuple(Column(names[i], units[i], statistics[i]) for i in values)
    clock = " ".join(f"{names[i]} {units[i]}" for i in roles.values())
    offset = None
    if zone := _ZONE.search(clock):
        offset = int(f"{zone[1] or '+'}1") * (int(zone[2] or 0) * 3600 + int(zone[3] or 0) * 60)
    stamps = "end"
    if "start" in roles:
        stamps = "both" if "end" in roles else "start"
    elif names[0] == "#" or any("S/N" in name.upper() for name in names):
        # HOBO loggers sample; they do not average.
        stamps = "instant"
    table = above[7] if len(above) > 7 and above[0].upper() == "TOA5" else ""
    return Layout(columns, table, stamps, offset), values
