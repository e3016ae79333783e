"""What the parent asks of a worker, and what comes back. Both travel by value, to a cluster too."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from opsd.errors import Refusal
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.slots import ProductRecord, SceneRecord, SlotId
from opsd.registry.bundle import Bundle
from opsd.settings.base import Location


class Task(StrEnum):
    HOUR = "hour"
    INGEST = "ingest"
    MONTH = "month"
    PICTURE = "picture"


class Result(StrEnum):
    PRODUCT = "published"
    UNCHANGED = "unchanged"
    # A scene was made or kept, and no product was asked for.
    ARCHIVED = "archived"
    NO_MODEL = "no_model"
    # Too few of the files could be used.
    INCOMPLETE = "incomplete"
    RAW_GONE = "raw_gone"
    # A station's month holds no observation.
    EMPTY = "empty"
    # The store, a source or the disk failed. That is never held against the slot.
    POSTPONED = "postponed"
    # The worker died, hung or met an error of our own: worth another try.
    CRASHED = "crashed"
    FAILED = "failed"


@dataclass(frozen=True)
class Job:
    task: Task
    slot: SlotId
    settings: Any
    store: Location
    # None on another machine.
    state_dir: Path | None
    simulated: bool = False
    inputs: tuple[Input, ...] = ()
    scenes: dict[datetime, SceneRecord] = field(default_factory=dict)
    # The first that is valid for the scene serves.
    models: tuple[Bundle, ...] = ()
    overridden: frozenset[str] = frozenset()
    # No product is made if it would have this fingerprint.
    current: str | None = None
    revision: int = 1
    # Before the deadline, a scene needs every kind of input.
    needs_all: bool = False
    from_raw: bool = False
    rerun: bool = False
    publish: bool = True
    request: int | None = None


@dataclass(frozen=True)
class Verdict:
    """What became of one file. It stays new if it was not ready."""

    fate: InputState
    note: str = ""
    refusal: Refusal | None = None
    cursor: dict[str, Any] | None = None


@dataclass
class Outcome:
    result: Result = Result.UNCHANGED
    note: str = ""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    scenes: dict[datetime, tuple[SceneRecord, bytes]] = field(default_factory=dict)
    product: tuple[ProductRecord, bytes] | None = None
    picture: bytes | None = None
    # From an ingest: the months to make again, and the newest observation.
    months: set[datetime] = field(default_factory=set)
    observed: datetime | None = None
    stage_seconds: dict[str, float] = field(default_factory=dict)
    traceback: str | None = None
    # Set when the worker was lost, with the file that it was reading, if any.
    worker_lost: bool = False
    suspect: str | None = None
