"""What one reading of a file adds to the stored rows. It changes and deletes none of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from opsd.formats.tables.header import Layout
from opsd.formats.tables.reader import Reading
from opsd.pipelines.stations.ingest.columns import choose_columns
from opsd.pipelines.stations.ingest.rows import Mark, Rows, by_layout, file_name
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.stored.counting import counting, current, is_ahead
from opsd.pipelines.stations.stored.overlap import (
    Mask,
    between,
    blanked,
    clashes,
    in_shared_columns,
    is_recalibrated,
    same_measurements,
    usual_step,
)
from opsd.pipelines.stations.stored.runs import DECADE_SECONDS, FAR_SECONDS, split_runs
from opsd.pipelines.stations.stored.scene import Stored

# A corrected file speaks for the time between its rows, unless they are further apart than this.
_SPOKEN_FOR_SECONDS = 7 * 86400
# Rows dated in the future are stored as accepted, since a mended utc_offset may put them in the past.
_AHEAD = Mark.ACCEPTED
_NOTES = {
    Mark.CLOCK_RAN_BACK: "are set aside, since the clock ran back. If they are corrections, give them a "
    "file of their own whose name sorts last; if summer time has ended, set timezone",
    Mark.CLOCK_JUMPED: "are set aside, since the clock had jumped or was not set",
    _AHEAD: "are set aside, since they are dated in the future; check the logger's clock, and utc_offset",
    Mark.REMOVED: "have lost values that the file held before it was rewritten; to have them back, "
    "restore the file",
    Mark.REPEATED: "are replaced by a later row with the same stamp",
}


class NeedsWholeFileError(Exception):
    """What was appended does not simply follow on, so it can be judged only with the rest of the file."""


@dataclass
class _Run:
    """Rows of a file whose stamps rise."""

    rows: Rows
    is_first: bool
    # Whether it is known to hold the file's stored measurements again, so that where it differs it corrects.
    corrects: bool = False

    @cached_property
    def lone_ends(self) -> list[tuple[int, int]]:
        """A row with a wrong stamp begins or ends a run, and stands apart. Gives it and its neighbour."""
        stamps = self.rows.stamps
        ends = (stamps[:3], stamps[::-1][:3]) if len(stamps) >= 3 else ()
        return [(end, near) for end, near, far in ends if abs(end - near) > 2.5 * abs(near - far)]

    def strays(self, stored: Rows) -> list[int]:
        """The stamps of the lone ends that no gap in the `stored` rows explains."""
        return [
            end
            for end, near in self.lone_ends
            if ((stored.stamps > min(end, near)) & (stored.stamps < max(end, near))).any()
        ]


class Delivery:
    """The tables that were read from one file: all of it, or what was appended since `order` was taken."""

    def __init__(
        self,
        tables: Sequence[Rows],
        reading: Reading,
        order: Mapping[str, Any],
        scenes: Mapping[str, xr.Dataset],
        settings: StationSettings,
        now: datetime,
    ) -> None:
        self._now = int(1000 * now.timestamp())
        self._tables = [rows.read_at(self._now) for rows in tables]
        self._appended, self._damaged = reading.appended, reading.damaged
        self._order, self._settings = order, settings
        if self._appended and not self._follows_on():
            raise NeedsWholeFileError
        self._runs: list[_Run] = []
        self._others: list[Rows] = []
        for table in self._tables:
            # A file may be replaced by an earlier part of the record, but hardly by one of another decade.
            if table.stamps.max() < order.get("since", -np.inf) - DECADE_SECONDS:
                self._others.append(table.marked(Mark.CLOCK_RAN_BACK))
                continue
            runs, others = split_runs(table, self._was_ahead(table, scenes), settings)
            self._runs += (_Run(rows, is_first=rows is runs[0]) for rows in runs)
            self._others += others
        self._set_aside: dict[Mark, list[Rows]] = defaultdict(list)
        self._forgotten = False
        self._contested = 0

    @property
    def labels(self) -> list[str]:
        """The months that it has rows for, in order."""
        return sorted({label for rows in self._tables for label in _labels(rows)})

    def take_for_correction(self) -> None:
        """Let it replace the file's stored rows, however little they agree."""
        for run in self._runs:
            run.corrects = run.is_first

    def added_to(self, stored: Stored, label: str) -> Stored:
        """Call this for each of `labels` in turn."""
        added: list[Rows] = []
        for run in self._runs:
            if len(rows := _in_month(run.rows, label)):
                added += self._add_run(run, rows, stored)
        for others in self._others:
            if len(rows := _in_month(others, label)):
                added += self._add_others(rows, stored)
        # Later readings must sort later, even if this computer's clock has been set back.
        read = max([self._now, *(int(rows.read.max()) + 1 for rows in stored.blocks)])
        stored = replace(stored, blocks=by_layout([*stored.blocks, *(rows.read_at(read) for rows in added)]))
        self._forgotten |= any(stored.forgotten(rows)[rows.read == read].any() for rows in stored.blocks)
        return stored

    def order(self) -> dict[str, Any]:
        """For next time: its `first` and `last` stamps unless in doubt, and `since` when it is sound."""
        if not self._tables:
            return dict(self._order)
        order = {"last": max(int(rows.stamps[-1]) for rows in self._tables)}
        if not self._appended:
            order["first"] = int(self._tables[0].stamps[0])
        for rows in (*self._set_aside[Mark.CLOCK_RAN_BACK], *self._set_aside[Mark.CLOCK_JUMPED]):
            order = {end: stamp for end, stamp in order.items() if stamp not in rows.stamps}
        sound = [run.rows.stamps[0] for run in self._runs if not is_ahead(run.rows[:1], self._settings)[0]]
        if sound and not self._appended:
            order["since"] = int(min(sound))
        kept = ("first", "since") if self._appended else ("since",)
        return {name: self._order[name] for name in kept if name in self._order} | order

    def notes(self) -> Iterator[str]:
        for kind, text in _NOTES.items():
            with_values = [
                rows.stamps[np.isfinite(rows.values).any(axis=0)] for rows in self._set_aside[kind]
            ]
            if len(stamps := np.concatenate([np.empty(0, np.int64), *with_values])):
                first, last = (
                    str(np.datetime64(int(stamp), "s"))[:16] for stamp in (min(stamps), max(stamps))
                )
                yield f"{len(stamps)} rows from {first} to {last} {text}"
        if self._contested:
            yield (
                f"{self._contested} rows give other weather for times that were measured already, and may "
                "replace it; if the clock was wrong, `opsd forget` the file or exclude those hours"
            )
        if self._forgotten:
            name = file_name(self._tables[0].origins[0]).partition("#")[0]
            yield f"it is forgotten, until `opsd forget {self._settings.name} --file {name} --undo`"

    def _follows_on(self) -> bool:
        if not self._tables:
            return True
        if "last" not in self._order:
            return False
        steps = np.diff(np.concatenate([[self._order["last"]], *(rows.stamps for rows in self._tables)]))
        # The last row comes again if it was unfinished.
        return bool(steps[0] >= 0 and (steps[1:] > 0).all() and steps.max() < FAR_SECONDS)

    def _was_ahead(self, table: Rows, scenes: Mapping[str, xr.Dataset]) -> Mask:
        """Which rows are dated in the future, or were when they were first read."""
        ahead = is_ahead(table, self._settings)
        if not self._appended and (np.diff(table.stamps) <= 0).any():
            for label in _labels(table):
                if label in scenes:
                    history = _history(Stored.from_scene(scenes[label]), table, table.layout)
                    ahead |= table.among(history[is_ahead(history, self._settings)])
        return ahead

    def _add_run(self, run: _Run, rows: Rows, stored: Stored) -> Iterator[Rows]:
        history = _history(stored, rows, rows.layout)
        old = current(history)
        old_is_ahead = is_ahead(old, self._settings)
        trusted = self._trusted(run, old[~old_is_ahead], stored)
        # A row of format 1 that lies ahead is added again, so that the time of reading is known.
        is_stored = rows.among(old[~old_is_ahead | (old.read > 0)])
        ran_back_before = rows.among(history[history.marks == Mark.CLOCK_RAN_BACK]) & ~is_stored
        self._set_aside[Mark.CLOCK_RAN_BACK].append(rows[ran_back_before])
        rows, is_stored = rows[~ran_back_before], is_stored[~ran_back_before]

        ran_back = self._ran_back(run, rows, trusted) | self._ran_back_under_new_header(run, rows, stored)
        ran_back &= ~is_stored
        self._set_aside[Mark.CLOCK_RAN_BACK].append(rows[ran_back])
        yield rows[ran_back].marked(Mark.CLOCK_RAN_BACK)
        # An empty row says nothing against a measured one.
        is_void = np.isnan(rows.values).all(axis=0) & between(rows.stamps, old.stamps[~old_is_ahead], 0)
        accepted = rows[~ran_back & ~is_stored & ~is_void]
        self._set_aside[Mark.REMOVED].append(blanked(old, accepted))
        if not self._appended:
            self._note_other_weather(accepted, stored)
        yield accepted
        self._set_aside[_AHEAD].append(rows[is_ahead(rows, self._settings) | rows.among(old[old_is_ahead])])
        if len(rows) and not self._appended:
            yield from self._removed(run, rows, ran_back, stored)

    def _note_other_weather(self, accepted: Rows, stored: Stored) -> None:
        """Count the new rows that contest stored ones of any file, and have little in common with them."""
        for rows in counting(stored, self._settings) if len(accepted) else ():
            if rows.layout == accepted.layout:
                old = rows[np.unique(rows.stamps, return_index=True)[1]]
                contested = accepted[clashes(old, accepted)]
                if len(contested) and not same_measurements(old, accepted, self._settings):
                    self._contested += len(contested)

    def _trusted(self, run: _Run, own: Rows, stored: Stored) -> Rows:
        """The stored rows that a run must not contradict, unless it corrects them."""
        for others in self._others:
            if others.layout == own.layout and others.marks[0] == Mark.CLOCK_JUMPED:
                own = own[~own.among(others)]
        if run.is_first:
            return own
        # Stamps that have fallen may have fallen on to yesterday's file.
        for rows in counting(stored, self._settings):
            if rows.layout == own.layout:
                rows = rows[~rows.come_from(run.rows.origins[0]) & ~np.isin(rows.stamps, own.stamps)]
                own = next(iter(by_layout([own, rows[np.unique(rows.stamps, return_index=True)[1]]])), own)
        return own

    def _ran_back(self, run: _Run, rows: Rows, trusted: Rows) -> Mask:
        """Which rows of a run contradict what the file said earlier, without being corrections."""
        if not (len(rows) and len(trusted)):
            return np.zeros(len(rows), bool)
        # A file that is merely read again needs no judging.
        if len(rows) == len(trusted) and rows.among(trusted).all():
            run.corrects = True
            return np.zeros(len(rows), bool)
        clashing = clashes(trusted, rows)
        if self._appended:
            if clashing.any():
                raise NeedsWholeFileError
            return clashing
        self._judge(run, rows, trusted)
        if run.corrects:
            return clashing & np.isin(rows.stamps, run.strays(trusted))
        return np.logical_or.accumulate(clashing) & (rows.stamps <= trusted.stamps[-1])

    def _ran_back_under_new_header(self, run: _Run, rows: Rows, stored: Stored) -> Mask:
        """The same, by the columns that the file also had before. A new program may well reset the clock."""
        ran_back = np.zeros(len(rows), bool)
        for block in stored.blocks:
            if block.layout == rows.layout or block.layout.table != rows.layout.table:
                continue
            old = current(_history(stored, rows, block.layout))
            trusted, new = in_shared_columns(old[~is_ahead(old, self._settings)], rows)
            # Under another offset, as when summer time ends, the same stamps mean other times.
            has_same_clock = block.layout.utc_offset == rows.layout.utc_offset
            if has_same_clock:
                ran_back |= self._ran_back(run, new, trusted)
            elif len(trusted) and not self._appended:
                self._judge(run, new, trusted)
        return ran_back

    def _judge(self, run: _Run, rows: Rows, trusted: Rows) -> None:
        """Look for a sign that the run is a correction. One that is found holds for its later months too."""
        if run.corrects or same_measurements(trusted, rows, self._settings):
            run.corrects = True
        elif self._starts_again(run, trusted):
            # A logger that restarts at its old first stamp has yet to write the rest.
            was_in_doubt = any(map(len, self._set_aside[Mark.CLOCK_RAN_BACK]))
            is_whole = run.rows.stamps[-1] >= self._order.get("last", -np.inf) and not was_in_doubt
            run.corrects = is_whole or is_recalibrated(trusted, rows, self._settings)

    def _starts_again(self, run: _Run, trusted: Rows) -> bool:
        """Whether the file begins where it began before, as a file that was written afresh does."""
        first = run.rows.stamps[0]
        if not run.is_first:
            return False
        is_at_the_oldest_row = abs(first - trusted.stamps[0]) < max(usual_step(trusted.stamps), 1)
        return first == self._order.get("first") or is_at_the_oldest_row

    def _removed(self, run: _Run, rows: Rows, refused: Mask, stored: Stored) -> Iterator[Rows]:
        """The rows that a corrected file no longer holds, though it holds those on either side."""
        near = np.searchsorted(run.rows.stamps, rows.stamps[[0, -1]])
        posts = run.rows.stamps[max(near[0] - 1, 0) : near[1] + 2]
        posts = posts[~np.isin(posts, [*(end for end, _ in run.lone_ends), *rows.stamps[refused]])]
        for block in stored.blocks:
            if run.corrects and block.layout.table == rows.layout.table:
                old = current(_history(stored, run.rows, block.layout))
                old = old[between(old.stamps, posts, 0 if self._damaged else _SPOKEN_FOR_SECONDS)]
                if block.layout == rows.layout:
                    old = old[~between(old.stamps, rows.stamps, 0)]
                if len(old):
                    yield from self._retire(old[~_holds(old, self._tables)], rows)

    def _retire(self, old: Rows, new: Rows) -> Iterator[Rows]:
        """Take out rows that the file has dropped, or has again under a new header.

        A variable that the new header lacks stands, in a copy of the old row without its other values.
        """
        is_replaced = between(old.stamps, new.stamps, 0)
        self._set_aside[Mark.REMOVED].append(old[~is_replaced])
        continued = choose_columns(new.layout, self._settings)
        chosen = choose_columns(old.layout, self._settings)
        standing = [choice.index for variable, choice in chosen.items() if variable not in continued]
        if not standing:
            yield old.marked(Mark.REMOVED)
            return
        yield old[~is_replaced].marked(Mark.REMOVED)
        values = np.full_like(old.values, np.nan)
        values[standing] = old.values[standing]
        rest = replace(old, values=values)[is_replaced]
        yield rest[~rest.among(old)]

    def _add_others(self, rows: Rows, stored: Stored) -> Iterator[Rows]:
        """Rows that the file's own order speaks against."""
        history = _history(stored, rows, rows.layout)
        mark = Mark(rows.marks[0])
        accepted = [run.rows for run in self._runs]
        # A row that was merely sent twice is no news.
        for own in accepted:
            if (own.layout, own.origins) == (rows.layout, rows.origins):
                rows = rows[~rows.among(own)]
        self._set_aside[mark].append(rows)
        yield rows[~rows.among(history)]
        if mark is not Mark.REPEATED:
            # They were accepted before the file showed that their clock was wrong.
            yield rows[rows.among(current(history)) & ~_holds(rows, accepted)].marked(Mark.REMOVED)


def _holds(rows: Rows, blocks: Sequence[Rows]) -> Mask:
    """At which of one file's rows' stamps `blocks` have a row of that file and layout."""
    held = np.zeros(len(rows), bool)
    for block in blocks:
        if block.layout == rows.layout:
            held |= rows.come_from(block.origins[0]) & np.isin(rows.stamps, block.stamps)
    return held


def _history(stored: Stored, table: Rows, layout: Layout) -> Rows:
    """All that is stored of the table's file under one layout."""
    for rows in stored.blocks:
        if rows.layout == layout:
            return rows[rows.come_from(table.origins[0])]
    return table[:0]


def _labels(rows: Rows) -> list[str]:
    months = np.unique(np.unique(rows.stamps // 86400).astype("datetime64[D]").astype("datetime64[M]"))
    return [str(month).replace("-", "") for month in months]


def _in_month(rows: Rows, label: str) -> Rows:
    month = np.datetime64(f"{label[:-2]}-{label[-2:]}")
    first, end = np.array([month, month + 1]).astype("datetime64[s]").astype(np.int64)
    return rows[np.flatnonzero((rows.stamps >= first) & (rows.stamps < end))]
