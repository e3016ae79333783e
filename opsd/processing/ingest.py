"""From files to scenes, for the daemon and the commands alike."""

import json
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, cast

import xarray as xr

from opsd.contract.intake import Granules, Ingested, Least, Mode, Tables
from opsd.contract.pipeline import Pipeline
from opsd.contract.scenes import Scenes
from opsd.errors import LostObjectError
from opsd.formats.netcdf import from_bytes
from opsd.ledger.inputs import Action, Input, InputState
from opsd.pipelines import find_pipeline
from opsd.processing import granules
from opsd.processing.files import FileReader, FileResult
from opsd.processing.fingerprints import scene_recipe
from opsd.series import SlotId

_NO_BETTER = "the scene is stale and this would not improve it; reprocessing rebuilds it"


@dataclass
class Changes:
    scenes: dict[SlotId, xr.Dataset] = field(default_factory=dict)
    # The slots of this series whose products they bear on.
    slots: set[datetime] = field(default_factory=set)
    newest_observation: datetime | None = None
    # The kinds of granule for want of which no scene was made.
    lacking: Sequence[str] = ()


def ingest(
    reader: FileReader,
    slot: SlotId,
    items: Sequence[Input],
    scenes: Scenes,
    mode: Mode = Mode.ADD,
    least: Least = Least.REQUIRED,
) -> Changes:
    """Read the files of one slot, or a series' undated files."""
    pipeline = find_pipeline(slot.pipeline)
    if isinstance(pipeline.intake, Granules):
        return _ingest_granules(pipeline.intake, reader, slot, items, scenes, mode, least)
    return _ingest_tables(pipeline, pipeline.intake, reader, slot, items, scenes)


def _ingest_granules(
    intake: Granules[Any],
    reader: FileReader,
    slot: SlotId,
    items: Sequence[Input],
    scenes: Scenes,
    mode: Mode,
    least: Least,
) -> Changes:
    previous = _previous(slot, scenes, mode)
    held = granules.inputs_of(previous)
    if mode is Mode.ADD and previous is not None:
        new = [item for item in items if item.state is InputState.NEW]
        parts = granules.read_parts(intake, reader, new, held)
    else:
        parts = granules.read_parts(intake, reader, items, {})
    if mode is Mode.REFRESH and granules.improves(parts, held):
        held = {}
    elif mode is Mode.REFRESH:
        parts = granules.keep_only(reader, parts, (), _NO_BETTER)

    present = {*parts, *held}
    chosen = intake.choose(present, reader.settings, least is Least.ALL)
    parts = granules.keep_only(reader, parts, chosen.kinds, f"the scene is made of {', '.join(chosen.kinds)}")
    if least is not Least.ANY and (lacking := chosen.lacking(present, least is Least.ALL)):
        return Changes(lacking=lacking)
    if not parts:
        return Changes(lacking=chosen.required if mode.is_from_raw else ())
    if held.keys().isdisjoint(chosen.kinds):
        previous = None
    with reader.stage("prepare"):
        return Changes(
            {slot: granules.make_scene(intake, parts, previous, slot, reader.settings)}, {slot.slot}
        )


def _previous(slot: SlotId, scenes: Scenes, mode: Mode) -> xr.Dataset | None:
    if mode is Mode.REPLACE or slot not in scenes:
        return None
    try:
        return scenes[slot]
    except LostObjectError:
        if mode.is_from_raw:
            return None
        raise


def _ingest_tables(
    pipeline: Pipeline[Any],
    intake: Tables[Any],
    reader: FileReader,
    slot: SlotId,
    items: Sequence[Input],
    scenes: Scenes,
) -> Changes:
    recipe = scene_recipe(pipeline, reader.settings)
    changed: dict[str, xr.Dataset] = {}
    known = ChainMap(changed, cast(Any, scenes.by_label(slot.series, pipeline.calendar)))

    def read(item: Input, path: Path) -> Ingested:
        tables = intake.reader()
        settings = reader.settings
        if item.action is Action.READ:
            cursor = json.loads(item.cursor or "{}")
            found = tables.ingest(
                path, item.entry.url, cursor, known, settings, reader.now, item.recipe != recipe
            )
        elif item.action is Action.MERGE:
            found = tables.merge(from_bytes(path.read_bytes()), item.entry.name, known, settings)
        else:
            found = tables.forget(item.entry.name, item.action is Action.UNFORGET, known, settings)
        for scene in found.scenes.values():
            reader.check_origin(scene)
        return found

    changes = Changes()
    for item in items:
        if found := reader.read(item, partial(read, item)):
            reader.results[item.entry.url] = FileResult(
                InputState.USED, "; ".join(found.notes), None, found.cursor
            )
            changed |= found.scenes
            changes.slots |= found.months
            newest = filter(None, [changes.newest_observation, found.newest_observation])
            changes.newest_observation = max(newest, default=None)
    changes.scenes = {slot.series.at(pipeline.calendar.from_label(key)): changed[key] for key in changed}
    return changes
