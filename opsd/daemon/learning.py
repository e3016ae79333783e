"""The daemon's side of the model life cycle. No array library may be imported from here."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opsd.config.site import Config
from opsd.registry.registry import Registry


class Learning:
    def __init__(self, config: Config, registry: Registry, clock: Any) -> None:
        self._config, self._registry, self._clock = config, registry, clock

    def tick(self) -> None:
        """Start or reap the learner. Returns at once."""

    def reconfigure(self, config: Config) -> None:
        self._config = config

    def close(self) -> None:
        """End the learner. It resumes at the next start."""

    @property
    def busy(self) -> bool:
        return False


def read_learning(state_dir: Path) -> list[dict[str, Any]]:
    return []


def collect(state_dir: Path) -> Iterator[Any]:
    yield from ()
