"""What a slot needs next. These are pure functions of the ledger's records and a given time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from opsd.contract.intake import FORECAST, Granules, Least
from opsd.daemon.loop.transitions import Change, Event
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.requests import Reprocess
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing.fingerprints import product_recipe, scene_recipe
from opsd.registry.bundle import Bundle, Traits, choose_model
from opsd.settings.base import PipelineSettings
from opsd.times import format_time

NO_VALID_MODEL = "no valid model"


@dataclass(frozen=True)
class Run:
    inputs: tuple[Input, ...] = ()
    least: Least = Least.REQUIRED


def decide(
    settings: PipelineSettings, slot: Slot, inputs: Sequence[Input], scene: SceneRecord | None, now: datetime
) -> Run | Change:
    """Whether a slot that is due runs now and, if not, how it waits."""
    intake = PIPELINES[slot.id.pipeline].intake
    if not settings.in_season(slot.id.slot):
        return Change(Event.OUT_OF_SEASON, "its month is not among the configured `months`")
    if isinstance(intake, Granules):
        return _decide_on_granules(intake, settings, slot, inputs, scene, now)
    if now < slot.id.slot:
        return Change(Event.WAITING, "it lies in the future", slot.id.slot)
    return Run() if slot.rerun else Change(Event.SETTLED)


def _decide_on_granules(
    intake: Granules[Any],
    settings: PipelineSettings,
    slot: Slot,
    inputs: Sequence[Input],
    scene: SceneRecord | None,
    now: datetime,
) -> Run | Change:
    """A slot runs once its inputs are complete and, from its deadline, once the required ones are there."""
    deadline = settings.deadline(slot.id.slot) or slot.id.slot
    usable, later = _sort_out(intake, settings, inputs, deadline, now)
    present = set(scene.kinds.split(",")) if scene else set()
    present.update(kind for item, kind in usable.items() if item.state is InputState.NEW or not scene)
    needs_all = now < deadline and not scene
    chosen = intake.choose(present, settings, needs_all)
    lacking = ", ".join(chosen.lacking(present, needs_all))
    files = tuple(item for item, kind in usable.items() if kind in chosen.kinds)

    has_run = bool(scene or slot.product) or slot.state is State.FAILED
    has_news = any(item.state is InputState.NEW for item in files)
    if not lacking and (slot.rerun or has_news or not has_run):
        return Run(files, Least.ALL if needs_all else Least.REQUIRED)
    if has_run:
        return Change(Event.SETTLED, time=min(later, default=None))

    refused = [item for item in inputs if item.state is InputState.REFUSED]
    cause = f"; {refused[-1].entry.name} was refused: {refused[-1].note}" if refused else ""
    if now < deadline:
        reason = f"waiting for {lacking} until {format_time(deadline)}{cause}"
        return Change(Event.WAITING, reason, min([*later, deadline]))
    if later:
        return Change(
            Event.WAITING, f"waiting for {lacking}, which is still being written{cause}", min(later)
        )
    return Change(Event.MISSING, f"no usable {lacking} file had come by {format_time(deadline)}{cause}")


def _sort_out(
    intake: Granules[Any],
    settings: PipelineSettings,
    inputs: Sequence[Input],
    deadline: datetime,
    now: datetime,
) -> tuple[dict[Input, str], list[datetime]]:
    """The files that can be used now, with their kinds, and the times from which the others can."""
    usable, later = {}, []
    for item in inputs:
        granule = intake.identify(item.entry.name, settings)
        if granule is None or item.state in (InputState.REFUSED, InputState.GONE):
            continue
        if item.state is InputState.NEW and item.retry and item.retry > now:
            later.append(item.retry)
        elif granule.fallback and now < deadline:
            later.append(deadline)
        else:
            usable[item] = granule.kind
    return usable, later


def staleness(
    settings: PipelineSettings, slot: Slot, scene: SceneRecord | None, models: Sequence[Bundle]
) -> str | None:
    """Why the product would be made differently today; None if it would not."""
    pipeline = PIPELINES[slot.id.pipeline]
    if slot.product is None:
        return None
    if scene and scene.recipe != scene_recipe(pipeline, settings):
        return "its scene was prepared with other settings or by another release"
    if slot.product.recipe != product_recipe(pipeline, settings):
        return "it was made with other settings or by another release"
    model = choose_model(models, Traits.model_validate_json(slot.product.traits))
    serving = model.id if model else ""
    if serving != slot.product.model:
        return f"it was made with {slot.product.model or 'no model'}, and {serving or 'none'} serves now"
    return None


class Action(StrEnum):
    SKIP = "skip"
    FROM_SCENE = "from_scene"
    FROM_RAW = "from_raw"


def plan(
    command: Reprocess,
    settings: PipelineSettings,
    slot: Slot,
    scene: SceneRecord | None,
    models: Sequence[Bundle],
    now: datetime,
) -> tuple[Action, str]:
    """What a request does about a slot, and why. `scene` is None where slots have no files of their own."""
    pipeline = PIPELINES[slot.id.pipeline]
    deadline = settings.deadline(slot.id.slot)
    if not settings.in_season(slot.id.slot):
        return Action.SKIP, "out of season"
    if not scene and deadline and now < deadline:
        return Action.SKIP, "its deadline has not passed"
    has_own_files = not pipeline.intake.grows
    lacks_scene = has_own_files and (scene is None or scene.recipe != scene_recipe(pipeline, settings))
    if command.scenes_only:
        lacks_scene = lacks_scene or _is_half_filled(pipeline.intake, scene, settings)
        return (Action.FROM_RAW, "no current scene") if lacks_scene else (Action.SKIP, "has a scene")

    stale = "what it is made from has changed" if slot.rerun else staleness(settings, slot, scene, models)
    why = _selected(command, slot, stale)
    if why is None:
        return Action.SKIP, "up to date" if command.only is None else f"not {command.only}"
    # What was wrong with a withdrawn slot may well be in its scene.
    if slot.state is State.WITHDRAWN and has_own_files:
        lacks_scene = scene is None or not command.from_scene
    if lacks_scene or (has_own_files and command.from_raw):
        return Action.FROM_RAW, why
    known = scene or slot.product
    must_have_model = pipeline.needs_model or command.model
    if known and must_have_model and not choose_model(models, Traits.model_validate_json(known.traits)):
        return Action.SKIP, NO_VALID_MODEL
    return Action.FROM_SCENE, why


def _is_half_filled(intake: object, scene: SceneRecord | None, settings: PipelineSettings) -> bool:
    """Whether a scene has a forecast and no granule, or granules and not its forecast."""
    if not (scene and isinstance(intake, Granules)):
        return False
    kinds = scene.kinds.split(",")
    return kinds == [FORECAST] or FORECAST in intake.choose(kinds, settings).absent(kinds, needs_all=True)


def _selected(command: Reprocess, slot: Slot, stale: str | None) -> str | None:
    """Why a request takes a slot in; None if it does not."""
    if slot.state in (State.FAILED, State.WITHDRAWN):
        condition: str | None = slot.state
    elif slot.product is None and slot.state is not State.PUBLISHING:
        condition = "missing"
    else:
        condition = "stale" if stale else None
    if command.only == "all" or (command.only is None and command.from_raw):
        return condition or "asked for"
    # A slot is due for a rerun when the store has lost its scene.
    if stale and (command.only == "stale" or (command.only == "missing" and slot.rerun)):
        return f"stale: {stale}"
    if condition and command.only in (None, condition):
        return f"stale: {stale}" if condition == "stale" else str(condition)
    return None
