"""What the parent asks of a worker, and what comes back. Both travel by value, to a cluster too."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from opsd.contract.intake import Least, Mode
from opsd.contract.pipeline import Pipeline
from opsd.ledger.facts import WithdrawnHours
from opsd.ledger.inputs import Input
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import ProductRecord
from opsd.pipelines import PIPELINES
from opsd.processing.files import FileResult
from opsd.registry.bundle import Bundle
from opsd.series import SlotId
from opsd.settings.base import Location, PipelineSettings, Publisher


class Task(StrEnum):
    # Undated files to scenes.
    INGEST = "ingest"
    # Scenes to a product, after an ingest of the slot's own files if it has any.
    MAKE = "make"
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
    # The scenes hold nothing for the slot.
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
    settings: PipelineSettings
    store: Location
    now: datetime
    # None on another machine.
    state_dir: Path | None = None
    simulated: bool = False
    inputs: tuple[Input, ...] = ()
    mode: Mode = Mode.ADD
    least: Least = Least.REQUIRED
    scenes: dict[SlotId, SceneRecord] = field(default_factory=dict)
    withdrawn: tuple[WithdrawnHours, ...] = ()
    # The first that is valid for the scene serves.
    models: tuple[Bundle, ...] = ()
    overridden: frozenset[str] = frozenset()
    # No product is made if it would have this fingerprint.
    current: str | None = None
    revision: int = 1
    rerun: bool = False
    publish: bool = True
    request: int | None = None
    publisher: Publisher = field(default_factory=Publisher)

    @property
    def pipeline(self) -> Pipeline[Any]:
        return PIPELINES[self.slot.pipeline]


@dataclass
class Outcome:
    result: Result = Result.UNCHANGED
    note: str = ""
    files: dict[str, FileResult] = field(default_factory=dict)
    scenes: dict[SlotId, tuple[SceneRecord, bytes]] = field(default_factory=dict)
    product: tuple[ProductRecord, bytes] | None = None
    # The product's other forms, by their SHA-256.
    outputs: dict[str, bytes] = field(default_factory=dict)
    picture: bytes | None = None
    # From an ingest: the slots to make again, and the newest observation.
    slots: set[datetime] = field(default_factory=set)
    observed: datetime | None = None
    stage_seconds: dict[str, float] = field(default_factory=dict)
    traceback: str | None = None
    # Set when the worker was lost, with the file that it was reading, if any.
    worker_lost: bool = False
    suspect: str | None = None
