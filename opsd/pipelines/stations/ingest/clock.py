"""From stamps as written to UTC, and how long each row lasted."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opsd.formats.tables.header import Layout
from opsd.formats.tables.reader import LONGEST_STEP
from opsd.formats.tables.stamps import DAY, zone_offsets
from opsd.pipelines.stations.ingest.layouts import known_layout
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.settings import StationSettings

HOUR = 3600
# Clocks jitter, so this much of a row, or of an hour's sum, counts as the whole.
WHOLE = 0.95
_NEIGHBOURS = 6
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def file_offset(layout: Layout) -> int | None:
    """The seconds ahead of UTC that a file states, or that its provider always uses."""
    hours = known_layout(layout).hours_ahead
    return hours * HOUR if layout.utc_offset is None and hours is not None else layout.utc_offset


def utc_stamps(rows: Rows, settings: StationSettings) -> NDArray[np.int64]:
    stamps = _unshifted(rows, settings)
    return stamps + _shifts(stamps, settings)


def is_shifted(rows: Rows, settings: StationSettings) -> Mask:
    return _shifts(_unshifted(rows, settings), settings) != 0


def widest_offset(settings: StationSettings) -> int:
    """The most seconds by which a stamp can differ from UTC."""
    return 15 * HOUR + settings.widest_shift


def _unshifted(rows: Rows, settings: StationSettings) -> NDArray[np.int64]:
    stated = file_offset(rows.layout)
    if stated is not None and not settings.ignore_file_offset:
        return rows.stamps - stated
    if settings.timezone is None:
        return rows.stamps - zone_offsets(np.zeros(1), settings.zone, 0)
    # The reader gave the second rows of a repeated hour their offset, and that is no false one.
    first, second = (zone_offsets(rows.stamps, settings.zone, fold) for fold in (0, 1))
    return rows.stamps - np.where(second == stated, second, first)


def _shifts(stamps: NDArray[np.int64], settings: StationSettings) -> NDArray[np.int64]:
    shifts = np.zeros_like(stamps)
    for adjustment in settings.adjust:
        shifts[(stamps >= adjustment.first) & (stamps < adjustment.last)] += adjustment.shift_minutes * 60
    return shifts


def stamp_kind(rows: Rows, settings: StationSettings) -> str:
    return "both" if rows.layout.stamps == "both" else settings.stamps or rows.layout.stamps


def row_steps(stamps: NDArray[np.int64]) -> Floats:
    """How long each end-stamped row lasted: the time since the row before, unless rows are missing there.

    Rows are missing where that time is longer than the step after the row, and is not the step before it.
    A long step that repeats is meant: such rows are synoptic reports or daily means.
    """
    since = np.r_[np.nan, np.diff(stamps)]
    padding = np.full(_NEIGHBOURS, np.nan)
    shortest = np.fmin.reduce(sliding_window_view(np.r_[padding, since, padding], _NEIGHBOURS), axis=1)
    before, after = shortest[: len(since)], shortest[_NEIGHBOURS + 1 :]
    usual = np.where(
        after * WHOLE <= HOUR, after, np.where(before * WHOLE <= HOUR, before, np.fmin(before, after))
    )
    before, after = (np.where(side * WHOLE <= HOUR, side, np.nan) for side in (before, after))
    is_too_long = (since * WHOLE > np.fmax(before, after)) | (since * WHOLE > after) & (
        since < before * WHOLE
    )
    steps = np.where(np.isnan(since) | is_too_long | (since > LONGEST_STEP), usual, since)
    previous, following = np.r_[np.nan, since[:-1]], np.r_[since[1:], np.nan]
    since = np.where(np.isnan(since) & (following == DAY), DAY, since)
    repeats = (since == previous) | (since == following)
    return np.where(repeats & np.isin(since, (3 * HOUR, 6 * HOUR, DAY)), since, steps)


def steps_of(rows: Rows, settings: StationSettings) -> Floats:
    """The length in seconds of each of one table's rows."""
    kind = stamp_kind(rows, settings)
    if kind == "both":
        return rows.spans.astype(float)
    stamps, position = np.unique(rows.stamps, return_inverse=True)
    return (row_steps(-stamps[::-1])[::-1] if kind == "start" else row_steps(stamps))[position]
