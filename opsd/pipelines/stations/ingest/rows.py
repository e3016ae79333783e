"""A station's rows as its loggers wrote them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from opsd.formats.tables.header import Layout
from opsd.formats.tables.reader import Table

# A row this far from every other has a wrong stamp.
STRAY_SECONDS = 86400
# The fields of Rows that have one element for each row, besides `origin`.
ROW_FIELDS = ("stamps", "spans", "read", "marks")


class Mark(IntEnum):
    """What was made of a row when it was read. The numbers are stored."""

    ACCEPTED = 0
    # A copy of an accepted row, which says that its file no longer holds it.
    REMOVED = 1
    # A later row of the same file corrects it.
    REPEATED = 2
    # Its clock had been set back, on to times that the file had measured already.
    CLOCK_RAN_BACK = 3
    # Its clock had jumped away, or was not set yet.
    CLOCK_JUMPED = 4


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
    # When each row was first read, in milliseconds since 1970; 0 in a scene of format 1.
    read: NDArray[np.int64]
    marks: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.stamps)

    def __getitem__(self, index: Any) -> Self:
        parts = {name: getattr(self, name)[index] for name in (*ROW_FIELDS, "origin")}
        return replace(self, values=self.values[:, index], **parts)

    def come_from(self, origin: str) -> NDArray[np.bool_]:
        return self.origin == (self.origins.index(origin) if origin in self.origins else -1)

    def marked(self, mark: Mark) -> Self:
        return replace(self, marks=np.full(len(self), mark, np.int8))

    def read_at(self, milliseconds: int) -> Self:
        return replace(self, read=np.full(len(self), milliseconds, np.int64))

    def among(self, others: Self) -> NDArray[np.bool_]:
        """Which rows have a twin, with the same stamp and values, in `others`."""
        return found_in(self.digests, others.digests)

    @cached_property
    def digests(self) -> NDArray[np.uint64]:
        # NaN has many bit patterns.
        cells = np.where(np.isnan(self.values), np.float32("nan"), self.values).view(np.uint32)
        return digests_of([self.stamps, self.spans, *cells])


def found_in(digests: NDArray[np.uint64], others: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """As np.isin, but quick in the usual case, in which one array begins with the other."""
    shared = min(len(digests), len(others))
    found = np.zeros(len(digests), bool)
    found[:shared] = digests[:shared] == others[:shared]
    if shared:
        found[~found] = np.isin(digests[~found], others)
    return found


def digests_of(columns: Sequence[NDArray[np.integer]]) -> NDArray[np.uint64]:
    """A 64-bit hash of each row of some columns of integers."""
    digests = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        # An odd multiplier and a shift each mix bits, and lose none.
        digests = (digests ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        digests ^= digests >> np.uint64(32)
    return digests


def table_rows(table: Table, origin: str) -> Rows:
    origins = (f"{origin}#{table.member}" if table.member else origin,)
    zeros = np.zeros(len(table.stamps), np.int64)
    own, marks = zeros.astype(np.int32), zeros.astype(np.int8)
    return Rows(table.layout, table.stamps, table.spans, table.values, own, origins, zeros, marks)


def file_name(origin: str) -> str:
    path, _, member = origin.partition("#")
    return path.split("?")[0].rsplit("/", 1)[-1] + (f"#{member}" if member else "")


def precedence(origin: str) -> tuple[str, str]:
    """Of two files that disagree, the one whose name sorts last wins."""
    return file_name(origin), origin


def by_layout(blocks: Iterable[Rows]) -> list[Rows]:
    """One block for each layout, by stamp, then origin, then time of reading."""
    groups: dict[Layout, list[Rows]] = {}
    for rows in blocks:
        if len(rows):
            groups.setdefault(rows.layout, []).append(rows)
    return [_joined(groups[layout]) for layout in sorted(groups, key=repr)]


def _joined(blocks: Sequence[Rows]) -> Rows:
    origins = sorted({rows.origins[i] for rows in blocks for i in np.unique(rows.origin)}, key=precedence)
    positions = {origin: i for i, origin in enumerate(origins)}
    renumbered = [np.array([positions.get(o, 0) for o in r.origins], np.int32)[r.origin] for r in blocks]
    joined = Rows(
        blocks[0].layout,
        values=np.concatenate([rows.values for rows in blocks], axis=1),
        origin=np.concatenate(renumbered),
        origins=tuple(origins),
        **{name: np.concatenate([getattr(rows, name) for rows in blocks]) for name in ROW_FIELDS},
    )
    if (np.diff(joined.stamps) > 0).all():
        return joined
    # Of two rows read together the accepted one comes last, and so has the last word.
    return joined[np.lexsort((-joined.marks, joined.read, joined.origin, joined.stamps))]


def strays(stamps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of these sorted, distinct stamps stand alone."""
    far = np.r_[True, np.diff(stamps) > STRAY_SECONDS, True]
    return (far[:-1] & far[1:])[: len(stamps)]
