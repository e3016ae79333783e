"""Station files to scenes of rows, and scenes of rows to a month of checked hours."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.intake import Ingested
from opsd.errors import BadInputError, Refusal
from opsd.formats.tables.header import Layout
from opsd.formats.tables.reader import Table, read_tables
from opsd.pipelines.stations.ingest.clock import HOUR, utc_stamps, widest_offset
from opsd.pipelines.stations.ingest.columns import choose_columns
from opsd.pipelines.stations.ingest.month import checked_month
from opsd.pipelines.stations.ingest.notes import absent_columns, table_notes, why_nothing_is_used
from opsd.pipelines.stations.ingest.rows import (
    Rows,
    by_layout,
    changed_stamps,
    file_name,
    from_scene,
    strays,
    superseded,
    to_scene,
)
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.pipelines.stations.settings import StationSettings
from opsd.times import months, next_month

# The rows that a month reads: its margin, and the rows that straddle the margin's ends.
_REACH = (MARGIN_HOURS + 2) * HOUR


def ingest(
    path: Path,
    origin: str,
    cursor: Mapping[str, Any],
    scenes: Mapping[str, xr.Dataset],
    settings: StationSettings,
) -> Ingested:
    reading = read_tables(path, cursor, settings.reading)
    blocks = [table_rows(table, origin) for table in reading.tables]
    if not reading.appended and not any(choose_columns(rows.layout, settings) for rows in blocks):
        raise BadInputError(Refusal.FOREIGN, why_nothing_is_used(blocks[0], settings))
    # What a rewritten file no longer holds goes, if it lies among the rows that it does hold.
    rewritten: dict[str, NDArray[np.int64]] = {}
    for rows in () if reading.appended else blocks:
        rewritten[rows.origins[0]] = np.union1d(rows.stamps, rewritten.get(rows.origins[0], rows.stamps))

    changed: dict[str, xr.Dataset] = {}
    slots: set[datetime] = set()
    latest: list[Rows] = []
    stamps = [np.empty(0, np.int64)]
    stored: set[Layout] = set()
    for label, added in _by_month(blocks):
        before = from_scene(scenes[label]) if label in scenes else []
        stored |= {rows.layout for rows in before}
        latest = by_layout([*(_outliving(rows, rewritten) for rows in before), *added])
        stamps += [utc_stamps(rows, settings) for rows in latest]
        if len(differing := changed_stamps(before, latest)):
            changed[label] = to_scene(latest, settings.name)
            offsets = np.concatenate([rows.stamps - utc_stamps(rows, settings) for rows in before + latest])
            slots.update(
                months(
                    _time(differing.min() - offsets.max() - _REACH),
                    _time(differing.max() - offsets.min() + _REACH + 1),
                )
            )
    every = np.unique(np.concatenate(stamps))
    trusted = every[~strays(every)]
    notes = list(reading.notes)
    # A file that grows is not told again.
    for table, rows in () if reading.appended else zip(reading.tables, blocks, strict=True):
        notes += table_notes(rows, table.texts, settings, is_new=rows.layout not in stored)
        notes += _stamp_notes(table)
    notes += () if reading.appended else absent_columns([*blocks, *latest], settings)
    newest = _time(trusted[-1]) if len(trusted) else None
    return Ingested(changed, reading.cursor, frozenset(slots), newest, tuple(dict.fromkeys(notes)))


def _time(seconds: Any) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(seconds))


def table_rows(table: Table, origin: str) -> Rows:
    origin = f"{origin}#{table.member}" if table.member else origin
    own = np.zeros(len(table.stamps), np.int32)
    return Rows(table.layout, table.stamps, table.spans, table.values, own, (origin,))


def _by_month(blocks: Sequence[Rows]) -> Iterator[tuple[str, list[Rows]]]:
    labels = [rows.stamps.astype("datetime64[s]").astype("datetime64[M]") for rows in blocks]
    positions: dict[Any, list[tuple[Rows, Any]]] = {}
    for rows, own in zip(blocks, labels, strict=True):
        order = np.argsort(own, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
            positions.setdefault(own[index[0]], []).append((rows, index))
    for month in sorted(positions):
        yield str(month).replace("-", ""), [rows[index] for rows, index in positions[month]]


def _outliving(rows: Rows, rewritten: Mapping[str, NDArray[np.int64]]) -> Rows:
    for origin in rewritten.keys() & set(rows.origins):
        rows = rows[~(rows.come_from(origin) & superseded(rows.stamps, rewritten[origin]))]
    return rows


def _stamp_notes(table: Table) -> Iterator[str]:
    stamps = np.unique(table.stamps)
    if repeats := len(table.stamps) - len(stamps):
        yield f"{repeats} rows repeat a stamp; the last row of each counts (for summer time, set timezone)"
    if 0 < len(alone := stamps[strays(stamps)]) < len(stamps):
        example = f"{_time(alone[0]):%Y-%m-%d %H:%M}"
        yield f"{len(alone)} rows are over a day from any other and are not used, such as {example}"


def month_scene(
    month: datetime, scenes: Mapping[str, xr.Dataset], settings: StationSettings
) -> xr.Dataset | None:
    first, end = int(month.timestamp()), int(next_month(month).timestamp())
    # A month without rows is not worth loading its neighbours for.
    offset = widest_offset(settings)
    if not _labels(first - offset, end + offset, scenes):
        return None
    blocks = by_layout(
        _within(rows, first - _REACH, end + _REACH, settings)
        for label in _labels(first - _REACH - offset, end + _REACH + offset, scenes)
        for rows in from_scene(scenes[label])
    )
    scene = checked_month(blocks, month, settings)
    return None if scene is None else scene.assign_attrs(inputs=json.dumps(_inputs(blocks)))


def _labels(first: int, end: int, scenes: Mapping[str, xr.Dataset]) -> list[str]:
    return [label for month in months(_time(first), _time(end)) if (label := f"{month:%Y%m}") in scenes]


def _within(rows: Rows, first: int, end: int, settings: StationSettings) -> Rows:
    stamps = utc_stamps(rows, settings)
    rows = rows[(stamps >= first) & (stamps < end)]
    if rows.layout.stamps != "instant":
        return rows
    # A HOBO event has a row of its own, with a number and no readings, which would look like a shorter step.
    chosen = [choice.index for choice in choose_columns(rows.layout, settings).values()]
    return rows[np.isfinite(rows.values[chosen]).any(axis=0)]


def _inputs(blocks: Sequence[Rows]) -> list[dict[str, str]]:
    """Files grow, so a digest covers those of a file's rows that this month used."""
    digests: dict[str, Any] = {}
    for rows in blocks:
        order = np.argsort(rows.origin, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(rows.origin[order])) + 1):
            digest = digests.setdefault(rows.origins[rows.origin[index[0]]], hashlib.sha256())
            digest.update(rows.stamps[index].tobytes() + rows.values[:, index].tobytes())
    return [{"name": file_name(origin), "digest": digests[origin].hexdigest()} for origin in sorted(digests)]
