"""What every part of the daemon works with."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from opsd.config import Config
from opsd.ledger.database import Ledger
from opsd.registry.registry import Registry
from opsd.times import HOUR, floor_hour

Series = tuple[str, str]
# Hands a call from another thread to the main loop, which alone touches the ledger.
Post = Callable[[Callable[[], None]], None]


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

    def live_since(self) -> datetime:
        return floor_hour(self.clock.now()) - HOUR

    def is_paused(self, pipeline: str) -> bool:
        return self.ledger.fact(f"paused/{pipeline}") is not None


def name_of(series: Series) -> str:
    return "/".join(filter(None, series))
