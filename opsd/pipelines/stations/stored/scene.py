"""One month of a station's rows, with the operator's decisions on its files, and how a scene holds them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.formats.tables.header import Column, Layout
from opsd.pipelines.stations.ingest.rows import Mark, Rows, by_layout, digests_of, file_name

# Each field of Rows: its variable in a scene, and what that holds.
_VARIABLES = {
    "stamps": ("stamp", "stamp as written, in seconds since 1970-01-01"),
    "spans": ("span", "seconds from start stamp to end stamp; 0 without both"),
    "origin": ("origin", "position of the row's file in its table's origins"),
    "read": ("read", "when the row was first read, in milliseconds since 1970-01-01 UTC; 0 if unknown"),
    "marks": ("mark", ", ".join(f"{mark.value}: {mark.name.lower()}" for mark in Mark)),
}


class Decision(NamedTuple):
    """An `opsd forget`, or its undoing. Of those that name a file, the latest holds."""

    # Milliseconds since 1970.
    time: int
    forgotten: bool


def names_file(name: str, origin: str) -> bool:
    """Whether `name` is the file's name or path. An archive's name stands for all its members."""
    return any(name in (text, text.partition("#")[0]) for text in (origin, file_name(origin)))


@dataclass(frozen=True)
class Stored:
    """Every version of every row that was ever read for the month, as `by_layout` orders them."""

    blocks: Sequence[Rows]
    decisions: Mapping[str, Decision]

    @property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    def forgotten(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows of one of its blocks are of a forgotten file, or of a later copy of one."""
        if not self.decisions:
            return np.zeros(len(rows), bool)
        decided = [self._decision_on(origin) for origin in rows.origins]
        forgotten = np.array([bool(one and one.forgotten) for one in decided], bool)[rows.origin]
        originals = rows[forgotten]
        for origin in np.unique(rows.origin[rows.among(originals)]):
            if not decided[origin] and _is_later_copy(rows[rows.origin == origin], originals):
                forgotten |= rows.origin == origin
        return forgotten

    def _decision_on(self, origin: str) -> Decision | None:
        return max((one for name, one in self.decisions.items() if names_file(name, origin)), default=None)

    def merged(self, other: Self) -> "Stored":
        blocks = []
        for rows in by_layout([*self.blocks, *other.blocks]):
            facts = digests_of([rows.digests, rows.origin, rows.read, rows.marks])
            blocks.append(rows[np.sort(np.unique(facts, return_index=True)[1])])
        by_time = sorted([*self.decisions.items(), *other.decisions.items()], key=lambda item: item[1])
        return Stored(blocks, dict(by_time))

    def to_scene(self, station: str) -> xr.Dataset:
        """The same few variables whatever the columns, because each costs milliseconds to write and read."""
        variables: dict[str, Any] = {
            name: (
                "row",
                np.concatenate([getattr(rows, field) for rows in self.blocks]),
                {"long_name": meaning},
            )
            for field, (name, meaning) in _VARIABLES.items()
        }
        cells = np.concatenate([rows.values.ravel() for rows in self.blocks])
        variables["value"] = (
            "cell",
            cells,
            {"long_name": "values as written, by table, then column, then row"},
        )
        # A variable, and no attribute, so that a decision changes the scene's digest.
        text = json.dumps(self.decisions, sort_keys=True).encode()
        meaning = "JSON: by file name, the time of the last `opsd forget`, and false if that was an undoing"
        variables["decisions"] = "byte", np.frombuffer(text, np.int8), {"long_name": meaning}
        tables = [
            {**rows.layout._asdict(), "origins": rows.origins, "rows": len(rows)} for rows in self.blocks
        ]
        attrs = {"title": f"Rows of station {station}", "station": station, "tables": json.dumps(tables)}
        return xr.Dataset(variables, attrs=attrs)

    @classmethod
    def from_scene(cls, scene: xr.Dataset) -> Self:
        arrays: dict[Any, Any] = {name: variable.values for name, variable in scene.variables.items()}
        if "mark" not in arrays:
            arrays |= _absent_from_format_1(len(arrays["stamp"]))
        blocks, row, cell = [], 0, 0
        for table in json.loads(scene.attrs["tables"]):
            count, origins = table.pop("rows"), tuple(table.pop("origins"))
            layout = Layout(**table | {"columns": tuple(Column(*column) for column in table["columns"])})
            size = count * len(layout.columns)
            fields = {field: arrays[name][row : row + count] for field, (name, _) in _VARIABLES.items()}
            values = arrays["value"][cell : cell + size].reshape(-1, count)
            blocks.append(Rows(layout, values=values, origins=origins, **fields))
            row, cell = row + count, cell + size
        decisions = json.loads(arrays["decisions"].tobytes())
        return cls(blocks, {name: Decision(*decision) for name, decision in decisions.items()})


def _is_later_copy(rows: Rows, originals: Rows) -> bool:
    """A rotated file may have a few rows more than was read of it. A mended one has some that differ."""
    twins = rows.among(originals)
    # The last original may have been unfinished.
    is_mended = np.isin(rows.stamps[~twins], originals.stamps[:-1]).any()
    return bool(twins.mean() > 0.5 and not is_mended and rows.read.min() > originals.read.min())


def _absent_from_format_1(rows: int) -> dict[str, NDArray[Any]]:
    """Such a scene has one accepted version of each row, read at an unknown time."""
    return {
        "read": np.zeros(rows, np.int64),
        "mark": np.full(rows, Mark.ACCEPTED, np.int8),
        "decisions": np.frombuffer(b"{}", np.int8),
    }
