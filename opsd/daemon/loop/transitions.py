"""The life of a slot: one pure function from a slot and what has happened to its next state."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from opsd.ledger.slots import AT_ONCE, ProductRecord, Slot, State


class Event(StrEnum):
    # A file has come, or a scene or model that the slot needs has changed.
    WOKEN = "woken"

    # What the planner finds when there is nothing to run.
    WAITING = "waiting"
    MISSING = "missing"
    OUT_OF_SEASON = "out_of_season"
    SETTLED = "settled"

    # What comes of a run. These are the words in the log and in a request's results.
    MADE = "published"
    UNCHANGED = "unchanged"
    HELD = "held"
    ARCHIVED = "archived"
    NO_MODEL = "no_model"
    INCOMPLETE = "incomplete"
    RAW_GONE = "raw_gone"
    EMPTY = "empty"
    CANCELLED = "cancelled"
    POSTPONED = "postponed"
    CRASHED = "crashed"
    FAILED = "failed"

    # What becomes of a product.
    DELIVERED = "delivered"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


@dataclass(frozen=True)
class Change:
    event: Event
    reason: str = ""
    # When to look at the slot again or, for a delivery, when that was.
    time: datetime | None = None
    # The product that was made, delivered, or found to be up to date.
    product: ProductRecord | None = None
    # The request that the run was for or, for a withdrawal, the last request before it.
    request: int | None = None
    # Make the product at the next look, even though no input is new.
    rerun: bool = False


_LEADS_TO = {
    Event.WAITING: State.WAITING,
    Event.MISSING: State.MISSING,
    Event.OUT_OF_SEASON: State.OUT_OF_SEASON,
    Event.MADE: State.PUBLISHING,
    Event.HELD: State.HELD,
    Event.NO_MODEL: State.NO_MODEL,
    Event.EMPTY: State.MISSING,
    Event.FAILED: State.FAILED,
    Event.DELIVERED: State.PUBLISHED,
    Event.WITHDRAWN: State.WITHDRAWN,
    Event.EXPIRED: State.EXPIRED,
}
_LIFTS_WITHDRAWAL = {Event.MADE, Event.HELD, Event.EMPTY}
_PLANNED = {Event.WAITING, Event.MISSING, Event.OUT_OF_SEASON, Event.SETTLED}


def advance(slot: Slot, change: Change) -> Slot:
    state = _next_state(slot, change)
    if state is not None:
        slot = _with_product(replace(slot, state=state, reason=change.reason), change)
    return _scheduled(slot, change)


def _next_state(slot: Slot, change: Change) -> State | None:
    """None leaves the state and its reason as they are."""
    if slot.state is State.WITHDRAWN:
        # A request that comes to nothing leaves a withdrawal in force.
        is_lifted = change.event in _LIFTS_WITHDRAWAL and not slot.stays_withdrawn(change.request)
        # Withdrawn again, it also holds against the requests that were made in between.
        return _LEADS_TO[change.event] if is_lifted or change.event is Event.WITHDRAWN else None
    match change.event:
        case Event.UNCHANGED:
            return State.PUBLISHED if change.product and slot.state is not State.PUBLISHED else None
        case Event.ARCHIVED:
            return None if slot.issued else State.NO_MODEL
        case Event.OUT_OF_SEASON if slot.issued:
            return None
        case Event.INCOMPLETE:
            # So that a closed slot can say what was wrong with its files.
            return State.MISSING if slot.state is State.MISSING and change.reason else None
    return _LEADS_TO.get(change.event)


def _with_product(slot: Slot, change: Change) -> Slot:
    match change.event:
        case Event.MADE if change.product:
            return replace(slot, issued=change.product.revision)
        case Event.DELIVERED:
            return replace(slot, product=change.product, published=change.time)
        case Event.WITHDRAWN:
            return replace(slot, product=None, withdrawn_after=change.request or 0)
        case Event.EMPTY | Event.EXPIRED:
            return replace(slot, product=None)
    return slot


def _scheduled(slot: Slot, change: Change) -> Slot:
    rerun = slot.rerun or change.rerun
    match change.event:
        case Event.WOKEN:
            return replace(slot, due=AT_ONCE, rerun=rerun, attempts=0)
        case Event.DELIVERED | Event.WITHDRAWN:
            return slot
        case event if event in _PLANNED:
            return replace(slot, due=change.time)
        case event if change.request:
            # A request has its own queue. Live work on the slot stays due, but need not repeat this.
            return replace(slot, rerun=rerun and event is not Event.MADE)
        case Event.POSTPONED:
            return replace(slot, due=change.time)
        case Event.CRASHED:
            return replace(slot, due=AT_ONCE, rerun=rerun, attempts=slot.attempts + 1)
    return replace(slot, due=None, rerun=False, attempts=0)
