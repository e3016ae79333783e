"""Station files to scenes of rows, and scenes of rows to a month of checked hours."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from opsd.contract.intake import Ingested
from opsd.errors import BadInputError, Refusal
from opsd.formats.tables.header import Layout
from opsd.formats.tables.reader import Reading, read_tables
from opsd.pipelines.stations.ingest.clock import HOUR, utc_stamps, widest_offset
from opsd.pipelines.stations.ingest.columns import choose_columns
from opsd.pipelines.stations.ingest.month import checked_month
from opsd.pipelines.stations.ingest.notes import absent_columns, table_notes, why_nothing_is_used
from opsd.pipelines.stations.ingest.rows import Rows, by_layout, file_name, strays, table_rows
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.stored.counting import changed_times, counting
from opsd.pipelines.stations.stored.delivery import Delivery, NeedsWholeFileError
from opsd.pipelines.stations.stored.scene import Decision, Stored, names_file
from opsd.times import months, next_month

# The rows that a month reads: its margin, and the rows that straddle the margin's ends.
_REACH = (MARGIN_HOURS + 2) * HOUR


@dataclass
class _Changes:
    """The scenes that one operation changes, and the months whose products that bears on."""

    settings: StationSettings
    scenes: dict[str, xr.Dataset] = field(default_factory=dict)
    months: set[datetime] = field(default_factory=set)
    newest: datetime | None = None

    def record(self, label: str, before: Stored, after: Stored) -> None:
        blocks = counting(after, self.settings)
        stamps = np.sort(np.concatenate([np.empty(0, int), *(utc_stamps(r, self.settings) for r in blocks)]))
        stamps = stamps[np.diff(stamps, prepend=-np.inf) > 0]
        if len(trusted := stamps[~strays(stamps)]):
            self.newest = max(_time(trusted[-1]), self.newest or _time(trusted[-1]))
        if after.size == before.size and after.decisions == before.decisions:
            return
        self.scenes[label] = after.to_scene(self.settings.name)
        if len(times := changed_times(counting(before, self.settings), blocks, self.settings)):
            self.months.update(months(_time(times.min() - _REACH), _time(times.max() + _REACH + 1)))

    def result(self, cursor: dict[str, Any], notes: Iterable[str] = ()) -> Ingested:
        return Ingested(self.scenes, cursor, frozenset(self.months), self.newest, tuple(dict.fromkeys(notes)))


def ingest(
    path: Path,
    origin: str,
    cursor: Mapping[str, Any],
    scenes: Mapping[str, xr.Dataset],
    settings: StationSettings,
    now: datetime | None = None,
    afresh: bool = False,
) -> Ingested:
    now = now or datetime.now(UTC)
    reading = read_tables(path, {} if afresh else cursor, settings.reading)
    try:
        return _ingest(reading, origin, cursor, scenes, settings, now)
    except NeedsWholeFileError:
        return _ingest(read_tables(path, {}, settings.reading), origin, cursor, scenes, settings, now)


def _ingest(
    reading: Reading,
    origin: str,
    cursor: Mapping[str, Any],
    scenes: Mapping[str, xr.Dataset],
    settings: StationSettings,
    now: datetime,
) -> Ingested:
    blocks = [table_rows(table, origin) for table in reading.tables]
    if not reading.appended and not any(choose_columns(rows.layout, settings) for rows in blocks):
        raise BadInputError(Refusal.FOREIGN, why_nothing_is_used(blocks[0], settings))
    delivery = Delivery(blocks, reading, cursor.get("order", {}), scenes, settings, now)
    if cursor and reading.cursor and cursor["options"] != reading.cursor["options"]:
        # The settings for reading it have changed, and the operator expects its rows to.
        delivery.take_for_correction()
    changes = _Changes(settings)
    known: set[Layout] = set()
    latest: Sequence[Rows] = []
    for label in delivery.labels:
        before = _stored(label, scenes)
        after = delivery.added_to(before, label)
        changes.record(label, before, after)
        known |= {rows.layout for rows in before.blocks}
        latest = after.blocks

    notes = [*reading.notes, *delivery.notes()]
    # A file that grows is not told again.
    if not reading.appended:
        for table, rows in zip(reading.tables, blocks, strict=True):
            notes += table_notes(rows, table.texts, settings, is_new=rows.layout not in known)
            notes += _stray_notes(rows)
        notes += absent_columns([*blocks, *latest], settings)
    return changes.result(reading.cursor and {**reading.cursor, "order": delivery.order()}, notes)


def forget(name: str, undo: bool, scenes: Mapping[str, xr.Dataset], settings: StationSettings) -> Ingested:
    """Take the rows of a file out of the record, or put them back. `name` is its name or its whole path."""
    record = {label: Stored.from_scene(scenes[label]) for label in scenes}
    origins = {origin for stored in record.values() for rows in stored.blocks for origin in rows.origins}
    if not any(names_file(name, origin) for origin in origins):
        examples = ", ".join(sorted({file_name(origin) for origin in origins})[-5:]) or "none yet"
        cause = f"no row of {settings.name} comes from a file {name!r}; its files include {examples}"
        raise BadInputError(Refusal.FOREIGN, cause)
    earlier = [decision.time for stored in record.values() for decision in stored.decisions.values()]
    moment = max([int(1000 * datetime.now(UTC).timestamp()), *(time + 1 for time in earlier)])
    changes = _Changes(settings)
    # Every month gets the decision, since the file may yet bring rows for any of them.
    for label, before in record.items():
        decisions = {**before.decisions, name: Decision(moment, forgotten=not undo)}
        changes.record(label, before, replace(before, decisions=decisions))
    return changes.result({})


def merge(
    scene: xr.Dataset, label: str, scenes: Mapping[str, xr.Dataset], settings: StationSettings
) -> Ingested:
    """Add to the month `label` whatever another copy of its scene has, and it lacks."""
    before = _stored(label, scenes)
    changes = _Changes(settings)
    changes.record(label, before, before.merged(Stored.from_scene(scene)))
    return changes.result({})


def _stored(label: str, scenes: Mapping[str, xr.Dataset]) -> Stored:
    """A month without a scene begins with the operator's decisions, as the nearest month has them."""
    if label in scenes:
        return Stored.from_scene(scenes[label])
    nearest = min(scenes, key=lambda other: (other > label, abs(int(other) - int(label))), default=None)
    return Stored([], Stored.from_scene(scenes[nearest]).decisions if nearest else {})


def _time(seconds: Any) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(seconds))


def _stray_notes(rows: Rows) -> Iterator[str]:
    stamps = np.sort(rows.stamps)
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
        for rows in counting(Stored.from_scene(scenes[label]), settings)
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
