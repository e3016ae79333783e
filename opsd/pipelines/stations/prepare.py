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
from opsd.formats.tables.reader import Table, read_tables
from opsd.pipelines.stations.ingest import quality
from opsd.pipelines.stations.ingest.columns import answers_to, choose_columns, foreign_units
from opsd.pipelines.stations.ingest.hourly import HOUR, hourly_series, utc_stamps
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
from opsd.pipelines.stations.ingest.samples import read_samples
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import COVARIATES, TARGETS, VARIABLES
from opsd.times import format_time, months, next_month

# The rows that a month reads: its margin, and the rows that straddle the margin's ends.
_REACH = (MARGIN_HOURS + 2) * HOUR
_WIDEST_OFFSET = 15 * HOUR


def ingest(
    path: Path,
    origin: str,
    cursor: Mapping[str, Any],
    scenes: Mapping[str, xr.Dataset],
    settings: StationSettings,
) -> Ingested:
    reading = read_tables(path, cursor, settings.time_column, settings.date_order)
    if not reading.appended and not any(choose_columns(table.layout, settings) for table in reading.tables):
        names = ", ".join(column.name for column in reading.tables[0].layout.columns[:12])
        remedy = f"name them under [stations.{settings.name}.columns]"
        raise BadInputError(
            Refusal.FOREIGN, f"none of its columns ({names}) is a measured variable that opsd knows; {remedy}"
        )
    blocks = [_rows(table, origin) for table in reading.tables]
    # What a rewritten file no longer holds goes, if it lies among the rows that it does hold.
    rewritten: dict[str, NDArray[np.int64]] = {}
    for rows in () if reading.appended else blocks:
        rewritten[rows.origins[0]] = np.union1d(rows.stamps, rewritten.get(rows.origins[0], rows.stamps))

    changed: dict[str, xr.Dataset] = {}
    slots: set[datetime] = set()
    latest: list[Rows] = []
    stamps = [np.empty(0, np.int64)]
    for label, added in _by_month(blocks):
        before = from_scene(scenes[label]) if label in scenes else []
        latest = by_layout([*(_outliving(rows, rewritten) for rows in before), *added])
        stamps += [utc_stamps(rows, settings) for rows in latest]
        if len(differing := changed_stamps(before, latest)):
            changed[label] = to_scene(latest, settings.name)
            offsets = [int(rows.stamps[0] - utc_stamps(rows, settings)[0]) for rows in before + latest]
            slots.update(
                months(
                    _time(differing.min() - max(offsets) - _REACH),
                    _time(differing.max() - min(offsets) + _REACH + 1),
                )
            )
    every = np.unique(np.concatenate(stamps))
    trusted = every[~strays(every)]
    notes = [*reading.notes, *_advice(reading.tables, blocks, latest, reading.appended, settings)]
    newest = _time(trusted[-1]) if len(trusted) else None
    return Ingested(changed, reading.cursor, frozenset(slots), newest, tuple(dict.fromkeys(notes)))


def _time(seconds: Any) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(seconds))


def _rows(table: Table, origin: str) -> Rows:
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


def _advice(
    tables: Sequence[Table],
    blocks: Sequence[Rows],
    latest: Sequence[Rows],
    appended: bool,
    settings: StationSettings,
) -> Iterator[str]:
    """What the operator should know about a file. A file that grows is not told again."""
    if appended:
        return
    for table, rows in zip(tables, blocks, strict=True):
        chosen = choose_columns(table.layout, settings)
        for variable, choice in (foreign_units(table.layout, chosen) | dict(chosen)).items():
            if (variable in chosen or variable in TARGETS) and (
                problem := read_samples(rows, variable, choice, settings).problem
            ):
                yield problem
            if count := table.texts.get(choice.name):
                yield f"{count} cells of {choice.name} hold text, and count as missing"
        yield from _stamp_advice(table, settings)
    columns = {column for rows in (*blocks, *latest) for column in rows.layout.columns}
    for variable, mapped in settings.columns.items():
        if mapped.column and not any(
            answers_to(column, name) for column in columns for name in mapped.column
        ):
            yield f"no file of its month has the column {mapped.column[0]!r}, which is set for {variable}"


def _stamp_advice(table: Table, settings: StationSettings) -> Iterator[str]:
    if table.layout.utc_offset not in (None, settings.offset_seconds):
        yield f"its stamps state their own offset from UTC, which is used in place of {settings.utc_offset}"
    stamps = np.unique(table.stamps)
    if repeats := len(table.stamps) - len(stamps):
        yield f"{repeats} rows repeat a stamp; the last row of each counts"
    if 0 < len(alone := stamps[strays(stamps)]) < len(stamps):
        example = f"{_time(alone[0]):%Y-%m-%d %H:%M}"
        yield f"{len(alone)} rows are over a day from any other and are not used, such as {example}"


def month_scene(
    month: datetime, scenes: Mapping[str, xr.Dataset], settings: StationSettings
) -> xr.Dataset | None:
    first, end = int(month.timestamp()), int(next_month(month).timestamp())
    # A month without rows is not worth loading its neighbours for.
    if not _labels(first - _WIDEST_OFFSET, end + _WIDEST_OFFSET, scenes):
        return None
    blocks = by_layout(
        _within(rows, first - _REACH, end + _REACH, settings)
        for label in _labels(first - _REACH - _WIDEST_OFFSET, end + _REACH + _WIDEST_OFFSET, scenes)
        for rows in from_scene(scenes[label])
    )
    start, hours = first - MARGIN_HOURS * HOUR, (end - first) // HOUR + 2 * MARGIN_HOURS
    found = hourly_series(blocks, start, hours, settings)
    series = {name: found[name] for name in TARGETS + COVARIATES if name in found}
    if not any(np.isfinite(own.observed[MARGIN_HOURS:-MARGIN_HOURS]).any() for own in series.values()):
        return None
    quality.check(series, start, settings)

    variables: dict[str, Any] = {}
    for name, own in series.items():
        attrs = {"units": VARIABLES[name].units, "source_column": "; ".join(own.columns)}
        variables[name] = ("time", own.accepted.astype(np.float32), attrs)
        if name in TARGETS:
            variables[f"{name}_observed"] = ("time", own.observed.clip(-1e30, 1e30).astype(np.float32))
            variables[f"{name}_flag"] = ("time", own.flags)
    variables["logged"] = (
        "time",
        np.logical_or.reduce([own.logged for own in series.values()]).astype(np.int8),
    )
    times = (start + HOUR * np.arange(1, hours + 1)).astype("datetime64[s]").astype("datetime64[ns]")
    described: dict[str, Any] = {
        "station": settings.name,
        **settings.model_dump(include={"latitude", "longitude", "elevation"}),
        "slot": format_time(month),
        "inputs": json.dumps(_inputs(blocks)),
    }
    problems = "\n".join(dict.fromkeys(problem for own in series.values() for problem in own.problems))
    described |= {key: text for key, text in (("comment", problems), ("license", settings.license)) if text}
    return xr.Dataset(variables, {"time": times}, described)


def _labels(first: int, end: int, scenes: Mapping[str, xr.Dataset]) -> list[str]:
    return [label for month in months(_time(first), _time(end)) if (label := f"{month:%Y%m}") in scenes]


def _within(rows: Rows, first: int, end: int, settings: StationSettings) -> Rows:
    rows = rows[slice(*np.searchsorted(utc_stamps(rows, settings), [first, end]))]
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
