"""Find a station table's header. The makers' dialects differ only in the lines around the names."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from opsd.config.stations import Stamps
from opsd.errors import BadInputError, Refusal
from opsd.formats.containers import check_limit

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
_ZONE = re.compile(r"(?<![a-z])(?:gmt|utc)(?![a-z])\s*(?:([+-])(\d{1,2}):?(\d\d)?)?", re.IGNORECASE)
_STAMP_LIKE = re.compile(r"\d|(?:[a-z]{3,9}\.?[ ,-]+){1,2}\d{1,2}\b.*\d\d", re.IGNORECASE)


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


def find_header(head: bytes, time_column: str | None) -> Header | None:
    """The widest line that names a time column and stands before the first row."""
    lines = list(islice(re.finditer(rb"[^\r\n]*[^\s][^\r\n]*", head[:HEAD_BYTES]), _HEAD_LINES))
    texts = [line[0].decode("utf-8-sig", "replace") for line in lines]
    best: tuple[int, int, str, dict[str, int]] | None = None
    first_row = None
    for number, text in enumerate(texts):
        if best and _is_row(split(text, best[2]), best[3]):
            first_row = number
            break
        for delimiter in _DELIMITERS:
            if delimiter not in text or (delimiter == " " and re.search(r"[,;\t|]", text)):
                continue
            cells = split(text, delimiter)
            # A title is more words than a header is names, so blanks are the last resort.
            count = sum(map(bool, cells)) / (MAX_COLUMNS if delimiter == " " else 1)
            roles = _time_roles(cells, time_column)
            if roles and len(roles) < len(cells) and (best is None or count > best[0]):
                best = (count, number, delimiter, roles)
    if best is None:
        return None
    _, number, delimiter, roles = best
    below = [split(text, delimiter) for text in texts[number:first_row] if text.strip(f'{delimiter}" ')]
    above = split(texts[number - 1], delimiter) if number else []
    layout, values = _layout(above, below, roles)
    marker = re.split(r"[\s,\"\ufffd]", below[0][min(roles.values())])[0].encode()
    end = None if first_row is None else lines[first_row].start()
    return Header(layout, delimiter, len(below[0]), roles, values, marker, lines[number].start(), end)


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.strip()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        raise BadInputError(Refusal.FOREIGN, "is not a text table") from None


def _is_row(cells: Sequence[str], roles: dict[str, int]) -> bool:
    position = min(roles.values())
    return position < len(cells) and len(cells) > 1 and bool(_STAMP_LIKE.match(cells[position]))


def _time_roles(cells: Sequence[str], time_column: str | None) -> dict[str, int]:
    found: dict[str, int] = {}
    for position, cell in enumerate(cells):
        if time_column and cell.casefold() == time_column.casefold():
            return {"stamp": position}
        name = re.sub(
            r"[\W\d_]|(local|lst)$", "", _ZONE.sub("", re.split(r"[(\[]", cell)[0]).casefold().strip()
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
    check_limit(len(names), MAX_COLUMNS, "columns")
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
