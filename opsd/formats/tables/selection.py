"""One station's rows of a table that may hold several."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from opsd.formats.tables import UndecidedError
from opsd.formats.tables.header import Header

_STATION_NAME = re.compile(
    r"(?i)(stations?|stn|site)([\W_]*(id|no|name|code|number)([\W_]*[cd])?)?|지점|区?站号"
)
# Another column tells stations apart only if this share of rows repeat a stamp without it.
_REPEATING = 0.1


@dataclass
class Selector:
    where: Mapping[str, str]
    # By column, the station that the file's rows have named so far.
    named: dict[str, str]
    # The stations whose rows `where` left out.
    others: dict[str, None] = field(default_factory=dict)

    def own_rows(self, table: pa.Table, header: Header) -> pa.Table:
        positions = {column.name: i for column, i in zip(header.layout.columns, header.values, strict=True)}
        where = {name.casefold(): station for name, station in self.where.items()}
        wanted = {i: where[name.casefold()] for name, i in positions.items() if name.casefold() in where}
        for position, station in wanted.items():
            cells = pc.utf8_trim_whitespace(table.column(position))
            self.others |= dict.fromkeys(name for name in _distinct(cells) if name != station)
            table = table.filter(pc.equal(cells, station))
        times = [str(position) for position in header.time.values()]
        moments = len(table.group_by(times, use_threads=False).aggregate([]))
        repeats = moments < (1 - _REPEATING) * len(table)
        for name, position in () if wanted else positions.items():
            if _STATION_NAME.fullmatch(name) or (
                repeats and _tells_rows_apart(table, times, moments, position)
            ):
                is_row = pc.match_substring_regex(table.column(min(header.time.values())), r"\d")
                self._expect_one(name, _distinct(table.column(position).filter(is_row)))
        return table

    def _expect_one(self, name: str, stations: list[str]) -> None:
        if not stations:
            return
        stations = list(dict.fromkeys([self.named.setdefault(name, stations[0]), *stations]))
        if len(stations) > 1:
            cause = f"holds several stations in its column {name!r}: {', '.join(stations[:12])}"
            remedy = f'set where = {{ "{name}" = "{stations[0]}" }} for the station'
            if self.where:
                remedy = f"`where` names {', '.join(self.where)}, which is not one of its columns"
            raise UndecidedError(f"{cause}; {remedy}", "where", [{name: station} for station in stations])


def _distinct(cells: pa.ChunkedArray) -> list[str]:
    return [cell for cell in pc.unique(pc.utf8_trim_whitespace(cells)).to_pylist() if cell]


def _tells_rows_apart(table: pa.Table, times: list[str], moments: int, position: int) -> bool:
    """Whether it has about as many values as a stamp has rows, and each stamp comes once with each."""
    cells = table.column(position)
    # Stations' records may differ in length, but a coarse measurement must not pass for their numbers.
    is_text = any(char.isalpha() for char in cells[0].as_py() or "")
    if not is_text and not (moments > 2 and (cells[0].as_py() or "").strip().isdigit()):
        return False
    if not 1 < pc.count_distinct(cells).as_py() <= math.ceil(len(table) / moments) * (3 if is_text else 1):
        return False
    pairs = table.group_by([*times, str(position)], use_threads=False).aggregate([])
    return len(pairs) > max((1 - _REPEATING) * len(table), 12) and len(pairs) > (1 + _REPEATING) * moments
