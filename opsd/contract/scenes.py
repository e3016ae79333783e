"""The scenes that a job may read, each loaded when it is asked for."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from opsd.series import Calendar, Series, SlotId

if TYPE_CHECKING:
    from xarray import Dataset

Key = TypeVar("Key", str, SlotId)
_KEPT_IN_MEMORY = 8


class Lazy(Mapping[Key, "Dataset"]):
    def __init__(self, loaders: Mapping[Key, Callable[[], "Dataset"]]) -> None:
        self._loaders: dict[Key, Callable[[], Dataset]] = {key: loaders[key] for key in sorted(loaders)}
        self._load = lru_cache(_KEPT_IN_MEMORY)(lambda key: self._loaders[key]())

    def __getitem__(self, key: Key) -> "Dataset":
        return self._load(key)

    def __contains__(self, key: object) -> bool:
        return key in self._loaders

    def __iter__(self) -> Iterator[Key]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


class Scenes(Lazy[SlotId]):
    """By series, then oldest first."""

    def by_label(self, series: Series, calendar: Calendar) -> Lazy[str]:
        own = (slot for slot in self if slot.series == series)
        return Lazy({calendar.label(slot.slot): self._loaders[slot] for slot in own})

    def updated(self, loaded: Mapping[SlotId, "Dataset"]) -> "Scenes":
        return Scenes(self._loaders | {slot: _constant(scene) for slot, scene in loaded.items()})


def _constant(scene: "Dataset") -> Callable[[], "Dataset"]:
    return lambda: scene
