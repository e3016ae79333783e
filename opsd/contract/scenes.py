"""The scenes that a job may read, each loaded when it is asked for."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar, cast

from opsd.series import Calendar, Series, SlotId

if TYPE_CHECKING:
    from xarray import Dataset

Key = TypeVar("Key", str, SlotId)
Summary = TypeVar("Summary")
# A composed scene may have this variable, a text that says why its values are not to be trusted.
# Its product is flagged, and nothing is learnt from it.
SUSPECT = "suspect_image"
_KEPT_IN_MEMORY = 8
_SUMMARISED_SCENES = 256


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
    """By series, then oldest first. `versions` has the digests of those that are stored."""

    def __init__(
        self, loaders: Mapping[SlotId, Callable[[], "Dataset"]], versions: Mapping[SlotId, str] = {}
    ) -> None:
        super().__init__(loaders)
        self._versions = versions

    def summary(self, slot: SlotId, summarise: Callable[["Dataset"], Summary]) -> Summary:
        """Something small, made from a scene. A process keeps it, and need not load the scene again."""
        kept = _summaries(self._versions[slot]) if slot in self._versions else {}
        if summarise not in kept:
            kept[summarise] = summarise(self[slot])
        return cast(Summary, kept[summarise])

    def by_label(self, series: Series, calendar: Calendar) -> Lazy[str]:
        own = (slot for slot in self if slot.series == series)
        return Lazy({calendar.label(slot.slot): self._loaders[slot] for slot in own})

    def updated(self, loaded: Mapping[SlotId, "Dataset"]) -> "Scenes":
        versions = {slot: version for slot, version in self._versions.items() if slot not in loaded}
        return Scenes(self._loaders | {slot: _constant(scene) for slot, scene in loaded.items()}, versions)


def suspicion_of(scene: "Dataset") -> str:
    return str(scene[SUSPECT].item()) if SUSPECT in scene else ""


@lru_cache(_SUMMARISED_SCENES)
def _summaries(version: str) -> dict[object, object]:
    return {}


def _constant(scene: "Dataset") -> Callable[[], "Dataset"]:
    return lambda: scene
