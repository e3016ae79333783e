"""What every part of the daemon works with."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from opsd.config import Config
from opsd.daemon.loop.transitions import Change, Event, advance
from opsd.ledger import facts, scenes, slots
from opsd.ledger.database import Ledger
from opsd.ledger.facts import Control
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing.needs import needed_by, readers_of, trusted
from opsd.registry.bundle import Bundle
from opsd.registry.registry import Registry
from opsd.series import UNDATED, Series, SlotId
from opsd.times import HOUR, floor_hour


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)


SYSTEM_CLOCK = Clock()


@dataclass
class Instance:
    config: Config
    ledger: Ledger
    registry: Registry
    clock: Clock

    @classmethod
    def open(cls, config: Config, clock: Clock = SYSTEM_CLOCK, writing: bool = False) -> Self:
        """`writing` is for the holder of the lock only."""
        ledger = (Ledger.for_writing if writing else Ledger.for_reading)(config.state_dir)
        registry = Registry(config.state_dir / "models", clock.now)
        if writing and config.bundled_models:
            registry.adopt_bundled()
        return cls(config, ledger, registry, clock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.ledger.close()

    @property
    def blobs(self) -> Path:
        """Scenes and products by their SHA-256: those not yet in the store, and the live scenes."""
        return self.config.state_dir / "blobs"

    @property
    def downloads(self) -> Path:
        return self.config.state_dir / "downloads"

    def open_hours(self) -> list[datetime]:
        """The hours that still take late and corrected files, newest first."""
        newest = floor_hour(self.clock.now())
        return [newest - age * HOUR for age in range(self.config.catch_up_hours + 1)]

    def open_since(self) -> datetime:
        return floor_hour(self.clock.now()) - self.config.catch_up_hours * HOUR

    def live_since(self) -> datetime:
        return floor_hour(self.clock.now()) - HOUR

    def control(self, pipeline: str) -> Control:
        return facts.CONTROL.get(self.ledger, pipeline) or Control()

    def is_paused(self, pipeline: str) -> bool:
        return self.control(pipeline).paused is not None

    def models(self, series: Series, chosen: str | None = None) -> list[Bundle]:
        """Those that may serve a series, best first: the active ones, or else the `chosen` one."""
        offered = [self.registry.get(chosen)] if chosen else self.registry.active(series.pipeline)
        return PIPELINES[series.pipeline].usable(offered, self.config.settings(*series))

    def scenes_for(self, slot: SlotId) -> dict[SlotId, SceneRecord]:
        """Those that a job may read. Undated files may change any scene of their series."""
        if slot.slot == UNDATED:
            return scenes.between(self.ledger, slot.series)
        others = scenes.among(self.ledger, needed_by(slot, self.config.series()) - {slot})
        return scenes.among(self.ledger, [slot]) | trusted(self.ledger, others)

    def advance(self, slot: SlotId, change: Change) -> Slot:
        """Record what has happened to a slot."""
        advanced = advance(slots.get(self.ledger, slot), change)
        slots.save(self.ledger, advanced)
        return advanced

    def wake_readers(self, scene: SlotId) -> None:
        """Have the other slots made again that have read a scene, or would have."""
        is_table = PIPELINES[scene.pipeline].intake.grows
        for reader in readers_of(scene, self.config.series()):
            # An ingest of tables names the slots of its own series more exactly.
            if is_table and reader.series == scene.series:
                continue
            if slots.get(self.ledger, reader).state in (State.PUBLISHED, State.PUBLISHING, State.FAILED):
                self.advance(reader, Change(Event.WOKEN, rerun=True))
