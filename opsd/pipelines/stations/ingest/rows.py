"""A station's rows as its loggers wrote them: how they are merged, and how a scene holds them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.formats.tables.header import Column, Layout

# A rewritten file speaks for the time between its rows, unless they are further apart than this.
SUPERSEDED_SECONDS = 7 * 86400
# A row this far from every other has a wrong stamp.
STRAY_SECONDS = 86400


@dataclass(frozen=True)
class Rows:
    """Rows of one layout, from any number of files."""

    layout: Layout
    stamps: NDArray[np.int64]
    spans: NDArray[np.int32]
    # By column, then row.
    values: NDArray[np.float32]
    # Each row's position in `origins`, which is in the order of `precedence`.
    origin: NDArray[np.int32]
    origins: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.stamps)

    def __getitem__(self, index: Any) -> Self:
        parts = self.stamps[index], self.spans[index], self.values[:, index], self.origin[index]
        return type(self)(self.layout, *parts, self.origins)

    def come_from(self, origin: str) -> NDArray[np.bool_]:
        return self.origin == (self.origins.index(origin) if origin in self.origins else -1)


def file_name(origin: str) -> str:
    path, _, member = origin.partition("#")
    return path.split("?")[0].rsplit("/", 1)[-1] + (f"#{member}" if member else "")


def precedence(origin: str) -> tuple[str, str]:
    """Of two files that disagree, the one whose name sorts last wins."""
    return file_name(origin), origin


def by_layout(blocks: Iterable[Rows]) -> list[Rows]:
    """One block for each layout, by time and origin. Of a file's rows at one stamp the last stays."""
    groups: dict[Layout, list[Rows]] = {}
    for rows in blocks:
        if len(rows):
            groups.setdefault(rows.layout, []).append(rows)
    return [_joined(groups[layout]) for layout in sorted(groups, key=repr)]


def _joined(blocks: Sequence[Rows]) -> Rows:
    origins = sorted({rows.origins[i] for rows in blocks for i in np.unique(rows.origin)}, key=precedence)
    positions = {origin: i for i, origin in enumerate(origins)}
    joined = Rows(
        blocks[0].layout,
        np.concatenate([rows.stamps for rows in blocks]),
        np.concatenate([rows.spans for rows in blocks]),
        np.concatenate([rows.values for rows in blocks], axis=1),
        np.concatenate(
            [np.array([positions.get(o, 0) for o in r.origins], np.int32)[r.origin] for r in blocks]
        ),
        tuple(origins),
    )
    if (np.diff(joined.stamps) > 0).all():
        return joined
    order = np.lexsort((joined.origin, joined.stamps))
    is_last = np.r_[(np.diff(joined.stamps[order]) != 0) | (np.diff(joined.origin[order]) != 0), True]
    return joined[order[is_last]]


def superseded(old: NDArray[np.int64], new: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of a file's earlier stamps its new content speaks for. The others outlive it."""
    after = np.searchsorted(new, old)
    padded = np.r_[-np.inf, new, np.inf]
    return (padded[after + 1] == old) | (padded[after + 1] - padded[after] <= SUPERSEDED_SECONDS)


def strays(stamps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of these sorted, distinct stamps stand alone."""
    far = np.r_[True, np.diff(stamps) > STRAY_SECONDS, True]
    return (far[:-1] & far[1:])[: len(stamps)]


def changed_stamps(before: Sequence[Rows], after: Sequence[Rows]) -> NDArray[np.int64]:
    """The stamps of the rows that are in only one of two states of a scene, or differ between them."""
    old, new = ({rows.layout: rows for rows in state} for state in (before, after))
    changed = [rows.stamps for layout, rows in (old | new).items() if layout not in old or layout not in new]
    for layout in old.keys() & new.keys():
        a, b = old[layout], new[layout]
        positions = {origin: i for i, origin in enumerate({*a.origins, *b.origins})}
        keys = [
            r.stamps * len(positions) + np.array([positions[o] for o in r.origins])[r.origin] for r in (a, b)
        ]
        _, i, j = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
        same = (a.values[:, i].view(np.int32) == b.values[:, j].view(np.int32)).all(axis=0) & (
            a.spans[i] == b.spans[j]
        )
        changed += [np.delete(a.stamps, i[same]), np.delete(b.stamps, j[same])]
    return np.concatenate([np.empty(0, np.int64), *changed])


def to_scene(blocks: Sequence[Rows], station: str) -> xr.Dataset:
    """Four variables whatever the number of columns, because each costs milliseconds to write and read."""
    tables = [{**rows.layout._asdict(), "origins": rows.origins, "rows": len(rows)} for rows in blocks]
    stamps, spans, origin, values = (
        np.concatenate([getattr(rows, name).ravel() for rows in blocks])
        for name in ("stamps", "spans", "origin", "values")
    )
    variables = {
        "stamp": ("row", stamps, {"long_name": "stamp as written, in seconds since 1970-01-01"}),
        "span": ("row", spans, {"long_name": "seconds from start stamp to end stamp; 0 without both"}),
        "origin": ("row", origin, {"long_name": "position of the row's file in its table's origins"}),
        "value": ("cell", values, {"long_name": "values as written, by table, then column, then row"}),
    }
    return xr.Dataset(
        variables,
        attrs={"title": f"Rows of station {station}", "station": station, "tables": json.dumps(tables)},
    )


def from_scene(scene: xr.Dataset) -> list[Rows]:
    stamps, spans, origin, values = (
        scene.variables[name].values for name in ("stamp", "span", "origin", "value")
    )
    blocks, row, cell = [], 0, 0
    for table in json.loads(scene.attrs["tables"]):
        count, origins = table.pop("rows"), tuple(table.pop("origins"))
        layout = Layout(**table | {"columns": tuple(Column(*column) for column in table["columns"])})
        own, size = slice(row, row + count), count * len(layout.columns)
        cells = values[cell : cell + size].reshape(-1, count)
        blocks.append(Rows(layout, stamps[own], spans[own], cells, origin[own], origins))
        row, cell = row + count, cell + size
    return blocks
