"""What a slot needs next. These are pure functions of the ledger's records and a given time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from opsd.contract.spec import HourlySpec, Spec
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.requests import Reprocess
from opsd.ledger.slots import SceneRecord, Slot, State
from opsd.processing.fingerprints import product_recipe, scene_recipe
from opsd.registry.bundle import Bundle, Traits
from opsd.times import format_time

ChooseModel = Callable[[Traits], Bundle | None]


@dataclass(frozen=True)
class Run:
    inputs: tuple[Input, ...]
    needs_all: bool


@dataclass(frozen=True)
class Wait:
    """Nothing to run. A state of None leaves the slot's state and reason as they are."""

    state: State | None = None
    reason: str = ""
    until: datetime | None = None


def deadline_of(slot: datetime, settings: Any) -> datetime:
    return slot + timedelta(minutes=settings.deadline_minutes + getattr(settings, "scan_minute", 0))


def decide(
    spec: HourlySpec,
    settings: Any,
    slot: Slot,
    inputs: Sequence[Input],
    scene: SceneRecord | None,
    now: datetime,
) -> Run | Wait:
    """An hour runs once its inputs are complete and, from its deadline, once the required ones are there."""
    if slot.id.slot.month not in settings.months:
        return Wait(
            None if slot.issued else State.OUT_OF_SEASON, "its month is not among the configured `months`"
        )
    deadline = deadline_of(slot.id.slot, settings)
    is_early = now < deadline
    kinds = set(scene.kinds.split(",")) if scene else set()
    usable, later = [], []
    for item in inputs:
        granule = spec.identify(item.entry.name, settings)
        if granule is None or item.state in (InputState.REFUSED, InputState.GONE):
            continue
        if item.state is InputState.NEW and item.retry and item.retry > now:
            later.append(item.retry)
        elif granule.fallback and is_early:
            later.append(deadline)
        else:
            usable.append(item)
            if item.state is InputState.NEW or not scene:
                kinds.add(granule.kind)
    lacking = [
        kind for kind in (spec.kinds if is_early and not scene else spec.required) if kind not in kinds
    ]
    has_run = bool(scene) or slot.state is State.FAILED
    if not lacking and (slot.rerun or not has_run or any(item.state is InputState.NEW for item in usable)):
        return Run(tuple(usable), is_early and not scene)
    if has_run:
        return Wait(until=min(later, default=None))
    refusals = [
        f"; {item.entry.name} was refused: {item.note}" for item in inputs if item.state is InputState.REFUSED
    ]
    cause = "".join(refusals[-1:])
    if is_early or later:
        until = f" until {format_time(deadline)}" if is_early else ", which is still being written"
        return Wait(
            State.WAITING,
            f"waiting for {', '.join(lacking)}{until}{cause}",
            min([*later, deadline] if is_early else later),
        )
    return Wait(
        State.MISSING, f"no usable {', '.join(lacking)} file had come by {format_time(deadline)}{cause}"
    )


def staleness(
    spec: Spec, settings: Any, slot: Slot, scene: SceneRecord | None, choose: ChooseModel
) -> str | None:
    """Why the product would be made differently today; None if it would not."""
    if slot.product is None:
        return None
    if scene and scene.recipe != scene_recipe(spec, settings):
        return "its scene was prepared with other settings or by another release"
    if slot.product.recipe != product_recipe(spec, settings):
        return "it was made with other settings or by another release"
    model = choose(Traits.model_validate_json(slot.product.traits))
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
    spec: Spec,
    settings: Any,
    slot: Slot,
    scene: SceneRecord | None,
    choose: ChooseModel,
    now: datetime,
) -> tuple[Action, str]:
    """What a request does about a slot, and why. A station's month has no scene of its own."""
    is_hourly = isinstance(spec, HourlySpec)
    if is_hourly and slot.id.slot.month not in settings.months:
        return Action.SKIP, "out of season"
    if is_hourly and not scene and now < deadline_of(slot.id.slot, settings):
        return Action.SKIP, "its deadline has not passed"
    is_lacking = is_hourly and (scene is None or scene.recipe != scene_recipe(spec, settings))
    if command.scenes_only:
        return (Action.FROM_RAW, "no current scene") if is_lacking else (Action.SKIP, "has a scene")
    why = _selected(command, slot, staleness(spec, settings, slot, scene, choose))
    if why is None:
        return Action.SKIP, "up to date" if command.only is None else f"not {command.only}"
    if is_lacking or (is_hourly and command.from_raw):
        return Action.FROM_RAW, why
    traits = scene.traits if scene else slot.product and slot.product.traits
    if traits and (spec.needs_model or command.model) and not choose(Traits.model_validate_json(traits)):
        return Action.SKIP, "no valid model"
    return Action.FROM_SCENE, why


def _selected(command: Reprocess, slot: Slot, stale: str | None) -> str | None:
    if slot.state in (State.FAILED, State.WITHDRAWN):
        condition: str | None = slot.state
    elif slot.product is None and slot.state is not State.PUBLISHING:
        condition = "missing"
    else:
        condition = "stale" if stale else None
    if command.only == "all" or (command.only is None and command.from_raw):
        return condition or "asked for"
    if command.only == "stale" and stale:
        return f"stale: {stale}"
    if condition and command.only in (None, condition):
        return f"stale: {stale}" if condition == "stale" else str(condition)
    return None
