"""What opsd makes of station files, told before anything is configured or stored."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opsd.errors import BadInputError
from opsd.formats.tables import UndecidedError
from opsd.formats.tables.reader import Reading, Table, read_tables
from opsd.pipelines.stations.ingest.clock import file_offset, stamp_kind, steps_of
from opsd.pipelines.stations.ingest.daylight import clock_notes, format_offset, hours_late
from opsd.pipelines.stations.ingest.fates import Fate, column_fates
from opsd.pipelines.stations.ingest.layouts import known_layout
from opsd.pipelines.stations.ingest.rows import table_rows
from opsd.pipelines.stations.ingest.samples import setting_for
from opsd.pipelines.stations.settings import StationSettings

_PLACE = {"latitude": "degrees north", "longitude": "degrees east", "elevation": "metres"}


@dataclass
class TableReport:
    file: str
    layout: str
    rows: int
    # On the file's own clock.
    first: str
    last: str
    step_seconds: float | None
    stamps: str
    # None unless the file or its layout states it.
    utc_offset: str | None
    notes: list[str]
    columns: list[Fate]


@dataclass
class Inspection:
    tables: list[TableReport] = field(default_factory=list)
    # The cause, by file.
    refused: dict[str, str] = field(default_factory=dict)
    # TOML.
    settings: str = ""


def inspect_files(paths: Sequence[Path], name: str, configured: StationSettings | None) -> Inspection:
    unknown: dict[str, Any] = dict.fromkeys(_PLACE, math.nan)
    settings = configured or StationSettings.model_construct(name=name, utc_offset="+00:00", **unknown)
    result, choices = Inspection(), dict[str, list[Any]]()
    for path in paths:
        try:
            reading = _read(path, settings, choices)
        except BadInputError as error:
            result.refused[str(path)] = str(error)
            continue
        result.tables += (
            _report(path, table, reading, settings, bool(configured)) for table in reading.tables
        )
    if result.tables:
        lines = [f"[stations.{_toml(name) if '.' in name else name}]"]
        lines += [] if configured else _place_lines(result.tables)
        result.settings = "\n".join(
            [*lines, *_choice_lines(choices), *_column_lines(result.tables, lines[0], settings)]
        )
    return result


def _read(path: Path, settings: StationSettings, choices: dict[str, list[Any]]) -> Reading:
    """Where a file leaves a setting open, the likeliest value is tried, and `choices` gains them all."""
    while True:
        tried = settings.model_copy(update={setting: values[0] for setting, values in choices.items()})
        try:
            return read_tables(path, None, tried.reading)
        except UndecidedError as error:
            if error.setting in choices:
                raise
            choices[error.setting] = error.choices


def _report(
    path: Path, table: Table, reading: Reading, settings: StationSettings, is_placed: bool
) -> TableReport:
    rows = table_rows(table, str(path))
    rows = rows[np.argsort(rows.stamps, kind="stable")]
    steps, offset = steps_of(rows, settings), file_offset(rows.layout)
    notes = [
        *reading.notes,
        *(
            f"{count} cells of {name} hold text"
            for name, count in table.texts.items()
            if 0 < count < len(rows)
        ),
    ]
    if repeats := len(rows) - len(np.unique(rows.stamps)):
        notes.append(f"{repeats} rows repeat a stamp; if the clock keeps summer time, set timezone")
    if is_placed:
        notes += clock_notes(rows, settings)
    else:
        at_greenwich = settings.model_copy(update={"longitude": 0, "ignore_file_offset": True})
        if (found := hours_late(rows, at_greenwich)) is not None:
            notes.append(f"by {found[0]}, solar noon is at about {(12 + found[1]) % 24:.1f} h on this clock")
    return TableReport(
        rows.origins[0],
        known_layout(rows.layout).name,
        len(rows),
        str(rows.stamps[0].astype("datetime64[s]")),
        str(rows.stamps[-1].astype("datetime64[s]")),
        float(np.nanmedian(steps)) if np.isfinite(steps).any() else None,
        stamp_kind(rows, settings),
        None if offset is None else format_offset(offset),
        notes,
        column_fates(rows, settings),
    )


def _place_lines(tables: Sequence[TableReport]) -> list[str]:
    lines = [f"# {key} = ...  # required: {unit}" for key, unit in _PLACE.items()]
    if stated := next((table.utc_offset for table in tables if table.utc_offset), None):
        return [*lines, f'utc_offset = "{stated}"  # by the file itself']
    return [*lines, '# utc_offset = "+00:00"  # required: the logger\'s clock; or timezone = "Europe/Zurich"']


def _choice_lines(choices: dict[str, list[Any]]) -> list[str]:
    return [
        f"{setting} = {_toml(first)}  # confirm; or {', '.join(map(_toml, others[:11]))}"
        for setting, (first, *others) in choices.items()
    ]


def _column_lines(tables: Sequence[TableReport], heading: str, settings: StationSettings) -> list[str]:
    fates = [fate for table in tables for fate in table.columns]
    served = {fate.variable for fate in fates if fate.fate in ("used", "assumed")}
    lines: dict[str, str] = {}
    unused = list(settings.ignore_columns)
    for fate in fates:
        if (
            fate.setting is not None
            and fate.variable not in lines
            and (fate.fate == "refused" or fate.variable not in served)
        ):
            lines[fate.variable] = (
                f"{setting_for(fate.variable, fate.column, fate.setting)}  # confirm: {fate.why}"
            )
        elif fate.fate == "unused":
            unused.append(fate.column)
    for fate in fates:
        if fate.fate in ("assumed", "refused") or (fate.fate == "unused" and fate.variable):
            unit = fate.unit if fate.fate == "assumed" else "..."
            lines.setdefault(
                fate.variable, f"# {setting_for(fate.variable, fate.column, {'units': unit})}  # {fate.fate}"
            )
    head = (
        [f"# ignore_columns = {_toml(list(dict.fromkeys(unused)))}  # to hear no more of them"]
        if len(unused) > len(settings.ignore_columns)
        else []
    )
    return [*head, "", f"{heading[:-1]}.columns]", *lines.values()] if lines else head


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(own)}' for key, own in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
