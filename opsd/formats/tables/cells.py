"""The rows below a header, as time texts and numbers."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.tables.header import Header, split
from opsd.formats.tables.selection import Selector

_CHUNK_BYTES = 2**23
_EMPTY = ["", "NAN", "NaN", "nan", "NA", "na", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-", "--", "---"]
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)$"
_POINTS = pa.array(re.findall(r"\w+", "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"))
# By the column's name: a calm, and a trace of precipitation.
_WORDS_FOR_ZERO = {
    r"(?i)speed|spd|^ws": r"(?i)^\s*calm\s*$",
    r"(?i)prec|rain|prcp": r"(?i)^\s*(t|tr|trace)\s*$",
}
_DIRECTION_NAME = re.compile(r"(?i)dir|wd|dd|풍향|风向")


@dataclass
class Cells:
    times: dict[str, pa.Array] = field(default_factory=dict)
    # By column, then row.
    values: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))
    # Rows with too few or too many cells, and cells of text by column.
    ragged: list[str] = field(default_factory=list)
    texts: Counter[str] = field(default_factory=Counter)


def read_cells(body: bytes, header: Header, selector: Selector) -> Cells:
    """Parse a chunk of lines at a time, so that memory stays near the size of the result."""
    cells = Cells()
    times, values = [], []
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + _CHUNK_BYTES) + 1 or len(body)
        table = _split_rows(_tidied(body[start:end], header.delimiter), header, cells.ragged)
        table = selector.own_rows(table, header)
        times.append(table.select(list(header.time.values())))
        values.append(
            _numbers([table.column(i).combine_chunks() for i in header.values], header, cells.texts)
        )
        start = end
    columns = pa.concat_tables(times).columns
    cells.times = {
        r: pc.utf8_trim(c.combine_chunks(), " \t\xa0'") for r, c in zip(header.time, columns, strict=True)
    }
    cells.values = np.concatenate(values, axis=1)
    if header.declared:
        cells.values = header.declared.applied(cells.values)
    return cells


def _tidied(text: bytes, delimiter: str) -> bytes:
    if not text.isascii():
        text = text.decode("utf-8", "replace").encode()
    if b"\0" in text or b"\x1a" in text:
        # A power cut leaves zeros, and DOS tools an end-of-file mark.
        text = re.sub(rb"[^\n\0]*\0+|\x1a", b"", text) if b"\0\0" in text else text.translate(None, b"\0\x1a")
    if delimiter == " ":
        text = re.sub(rb"(?m)^ +| +(?=[ \r\n])", b"", text)
    elif f'{delimiter} "'.encode() in text:
        text = text.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())
    if b'"' in text and text.count(b'"') % 2:
        # A row cut inside quotes would swallow the rows after it.
        text = b"\n".join(
            line[:20].replace(b'"', b"") if line.count(b'"') % 2 else line for line in text.split(b"\n")
        )
    return text


def _split_rows(text: bytes, header: Header, ragged: list[str]) -> pa.Table:
    names = list(map(str, range(header.width)))
    odd: list[str] = []

    def keep(row: pa.csv.InvalidRow) -> str:
        odd.append(row.text)
        return "skip"

    def parse(data: bytes) -> pa.Table:
        return pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(delimiter=header.delimiter, invalid_row_handler=keep),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=_EMPTY,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    try:
        table = parse(text + b"\n")
    except pa.ArrowInvalid as error:
        raise BadInputError(Refusal.DAMAGED, f"its rows cannot be split into cells ({error})") from None
    mended = io.StringIO()
    writer = csv.writer(mended, delimiter=header.delimiter)
    # HOBO leaves out the event cells. Elsewhere a short row may have lost any cell, or half of one.
    needed = 2 if header.layout.stamps == "instant" else max(*header.values, *header.time.values()) + 1
    for line in odd:
        row = split(line, header.delimiter)
        if len(row) >= needed and not any(row[header.width :]):
            writer.writerow((row + [""] * header.width)[: header.width])
        elif re.match(r"""["\s]*\d""", line):
            ragged.append(line)
    return pa.concat_tables([table, parse(mended.getvalue().encode())]) if mended.tell() else table


def _numbers(columns: list[pa.Array], header: Header, texts: Counter[str]) -> NDArray[np.float32]:
    values = np.empty((len(columns), len(columns[0])), np.float32)
    untidy = []
    for index, column in enumerate(columns):
        try:
            values[index] = _floats(column)
        except pa.ArrowInvalid:
            untidy.append(index)
    if any(_any(columns[index], r"^[\s\d.+\x{2212}-]*,\d") for index in untidy):
        columns = _with_decimal_points(columns, header.delimiter)
        untidy = list(range(len(columns)))
    for index in untidy:
        with suppress(pa.ArrowInvalid):
            values[index] = _floats(columns[index])
            continue
        column = _with_degrees(columns[index], header.layout.columns[index].name)
        for name, word in _WORDS_FOR_ZERO.items():
            if re.search(name, header.layout.columns[index].name):
                column = pc.replace_substring_regex(column, word, "0")
        column = pc.replace_substring(column, "\N{MINUS SIGN}", "-")
        column = pc.replace_substring_regex(column, r"^[\s\pZ']+|[\s\pZ]*%?[\s\pZ]*$", "")
        column = pc.replace_substring_regex(column, r"(\d)[\pZ'\x{2019}](\d{3})\b", r"\1\2")
        column = pc.replace_substring_regex(column, r"^\(([\d.]+)\)$|^([\d.]+)-$", r"-\1\2")
        is_number = pc.match_substring_regex(column, _NUMBER)
        values[index] = _floats(pc.if_else(is_number, column, None))
        is_text = pc.invert(pc.or_(is_number, pc.is_in(column, pa.array(_EMPTY))))
        texts[header.layout.columns[index].name] += pc.sum(is_text).as_py() or 0
    return values


def _with_degrees(column: pa.Array, name: str) -> pa.Array:
    """Compass points as degrees. Under another name a lone E or S is a code, such as that of an error."""
    points = pc.index_in(pc.utf8_upper(pc.utf8_trim_whitespace(column)), _POINTS)
    if pc.count_distinct(points).as_py() < (1 if _DIRECTION_NAME.search(name) else 5):
        return column
    return pc.coalesce(pc.multiply(points, 360 / len(_POINTS)).cast(pa.string()), column)


def _floats(column: pa.Array) -> NDArray[np.float32]:
    return column.cast(pa.float32()).to_numpy(zero_copy_only=False)


def _any(column: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _with_decimal_points(columns: list[pa.Array], delimiter: str) -> list[pa.Array]:
    """Decide from the whole table whether a comma marks decimals or thousands."""

    def marks_decimals(mark: str) -> bool:
        # Only three digits after the mark, and one to three before it, leave room for doubt.
        number = rf"0?[{mark}]\d+|[\d.,]*[{mark}](\d\d?|\d{{4,}})|\d{{4,}}[{mark}]\d+"
        pattern = rf"^[\s+\x{{2212}}-]*({number})\s*([eE%].*)?$"
        return any(_any(column, pattern) for column in columns)

    comma, point = marks_decimals(","), marks_decimals(".")
    if point and not comma:
        return [pc.replace_substring_regex(column, r",(\d{3})\b", r"\1") for column in columns]
    if comma == point and (comma or delimiter == ","):
        cause = "a comma in its numbers may mark decimals or thousands"
        raise BadInputError(Refusal.AMBIGUOUS, f"{cause}; save it with one decimal mark and no grouping")
    ungrouped = (
        pc.replace_substring_regex(c, r"\.(\d{3})\b", r"\1") if _any(c, r"\.") else c for c in columns
    )
    return [pc.replace_substring(column, ",", ".") for column in ungrouped]
