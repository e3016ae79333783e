"""Which stored rows count. That follows from the scene and the settings, so it can be worked out again."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest.clock import utc_stamps
from opsd.pipelines.stations.ingest.rows import Mark, Rows, digests_of, file_name, found_in
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.stored.overlap import Mask, same_measurements
from opsd.pipelines.stations.stored.scene import Stored

# A logger's clock may be this fast: the hour that its row ends is then mostly over.
FAST_SECONDS = 1800


def counting(stored: Stored, settings: StationSettings) -> list[Rows]:
    """At most one row of each file and layout for a stamp. Where files disagree, all their rows count."""
    blocks = []
    for history in stored.blocks:
        if stored.decisions:
            history = history[~stored.forgotten(history)]
        rows = current(history)
        if (ahead := is_ahead(rows, settings)).any():
            rows = rows[~ahead]
        if len(rows.origins) > 1:
            rows = _without_stale_namesakes(rows[~_is_stale_copy(rows, history)], settings)
        blocks.append(rows)
    return [rows for rows in blocks if len(rows)]


def current(history: Rows) -> Rows:
    """What each file last said about each stamp."""
    if not history.marks.any() and (np.diff(history.stamps) > 0).all():
        return history
    said = history[np.isin(history.marks, (Mark.ACCEPTED, Mark.REMOVED))]
    is_last = np.r_[(np.diff(said.stamps) != 0) | (np.diff(said.origin) != 0), True][: len(said)]
    return said[is_last & (said.marks == Mark.ACCEPTED)]


def is_ahead(rows: Rows, settings: StationSettings) -> Mask:
    """Which rows were dated in the future when they were read. Waiting does not make their stamps right."""
    read = np.where(rows.read > 0, rows.read / 1000, time.time())
    return utc_stamps(rows, settings) > read + FAST_SECONDS


def changed_times(
    before: Sequence[Rows], after: Sequence[Rows], settings: StationSettings
) -> NDArray[np.int64]:
    """The times, in UTC, of the rows that count in only one of two states of a month."""
    times = [np.empty(0, np.int64)]
    for ours, theirs in ((before, after), (after, before)):
        facts = {rows.layout: _facts(rows) for rows in theirs}
        for rows in ours:
            is_shared = found_in(_facts(rows), facts.get(rows.layout, np.empty(0, np.uint64)))
            times.append(utc_stamps(rows, settings)[~is_shared])
    return np.concatenate(times)


def _facts(rows: Rows) -> NDArray[np.uint64]:
    return digests_of([rows.digests, np.array([hash(origin) for origin in rows.origins])[rows.origin]])


def _places(rows: Rows) -> NDArray[np.uint64]:
    return digests_of([rows.stamps, rows.origin])


def _is_stale_copy(rows: Rows, history: Rows) -> Mask:
    """Which rows are copies, in a backup or an old folder, of one that no longer counts in its own file."""
    stale = np.zeros(len(rows), bool)
    if len(rows) == len(history):
        return stale
    past = history[~np.isin(_facts(history), _facts(rows))]
    names = np.array([file_name(origin) for origin in rows.origins])
    replaced = past[past.marks == Mark.ACCEPTED]
    is_correction = np.isin(_places(rows), _places(replaced))
    for origin in np.unique(past.origin[past.among(rows)]):
        own = rows[rows.origin == origin]
        is_copy = rows.among(past[past.origin == origin]) & (rows.origin != origin)
        position = np.searchsorted(own.stamps, rows.stamps)
        is_replaced = np.r_[own.stamps, -1][position] == rows.stamps
        corrected_since = is_replaced & (np.r_[own.read, 0][position] > rows.read)
        is_namesake = names[rows.origin] == names[origin]
        stale |= is_copy & (corrected_since | (is_namesake & ~is_correction))
    return stale


def _without_stale_namesakes(rows: Rows, settings: StationSettings) -> Rows:
    """Of the same measurements under one name in two folders, those that were read last count."""
    name = np.unique([file_name(origin) for origin in rows.origins], return_inverse=True)[1][rows.origin]
    first = np.flatnonzero((np.diff(rows.stamps) == 0) & (np.diff(name) == 0))
    if not len(first):
        return rows
    first = first[
        (rows.digests[first] != rows.digests[first + 1]) & (rows.read[first] != rows.read[first + 1])
    ]
    stale = np.zeros(len(rows), bool)
    for one, other in set(zip(rows.origin[first], rows.origin[first + 1], strict=True)):
        if same_measurements(rows[rows.origin == one], rows[rows.origin == other], settings):
            pairs = first[(rows.origin[first] == one) & (rows.origin[first + 1] == other)]
            stale[np.where(rows.read[pairs] < rows.read[pairs + 1], pairs, pairs + 1)] = True
    # A third folder's rows are next to the survivors only now.
    return _without_stale_namesakes(rows[~stale], settings) if stale.any() else rows
