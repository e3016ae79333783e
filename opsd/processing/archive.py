"""Reading the scenes and products in a store. Needs no ledger, and can be sent to another process."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from opsd.errors import OpsdError
from opsd.pipelines import Pipeline
from opsd.pipelines.stations.settings import StationSettings
from opsd.settings.base import Location
from opsd.storage import keys
from opsd.storage.store import open_store
from opsd.times import floor_month, months

if TYPE_CHECKING:
    from xarray import Dataset


class StationScenes(Mapping[str, "Dataset"]):
    """A station's scenes by their label, `YYYYMM`, each loaded when asked for."""

    def __init__(self, loaders: Mapping[datetime, Callable[[], "Dataset"]]) -> None:
        self._loaders = {f"{month.year:04}{month.month:02}": load for month, load in sorted(loaders.items())}
        self._load = lru_cache(8)(lambda label: self._loaders[label]())

    def __getitem__(self, label: str) -> "Dataset":
        return self._load(label)

    def __contains__(self, label: object) -> bool:
        return label in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def month_of(label: str) -> datetime:
    return datetime(int(label[:4]), int(label[4:]), 1, tzinfo=UTC)


@dataclass(frozen=True)
class Archive:
    """Ranges are half-open, and a station's month counts if it overlaps one. Satellites have station ""."""

    location: Location

    def scene_slots(
        self, pipeline: str, station: str = "", start: datetime | None = None, end: datetime | None = None
    ) -> list[datetime]:
        return self._slots("scenes/", pipeline, station, start, end)

    def product_slots(
        self, pipeline: str, station: str = "", start: datetime | None = None, end: datetime | None = None
    ) -> list[datetime]:
        return self._slots("", pipeline, station, start, end)

    def scene(self, pipeline: str, station: str, slot: datetime) -> "Dataset":
        """A satellite hour's scene, or a station's rows as the logger wrote them."""
        return self.load(keys.scene_key(pipeline, station, slot))

    def product(self, pipeline: str, station: str, slot: datetime) -> "Dataset":
        return self.load(keys.product_key(pipeline, station, slot))

    def station_scenes(self, station: str) -> StationScenes:
        slots = self.scene_slots("stations", station)
        return StationScenes({slot: partial(self.scene, "stations", station, slot) for slot in slots})

    def month_scene(self, month: datetime, settings: StationSettings) -> "Dataset | None":
        """A station's checked hourly values, as inference gets them."""
        scenes = self.station_scenes(settings.name)
        return Pipeline("stations").station_prepare.month_scene(month, scenes, settings)

    def load(self, key: str) -> "Dataset":
        from opsd.formats.netcdf import from_bytes

        data = open_store(self.location).get(key)
        if data is None:
            raise OpsdError(f"{key} is no longer in the store; `opsd reprocess --from-raw` makes it again")
        return from_bytes(data)

    def _slots(
        self, area: str, pipeline: str, station: str, start: datetime | None, end: datetime | None
    ) -> list[datetime]:
        root = area + keys.product_prefix(pipeline, station)
        prefixes = [root]
        if start and end and not station:
            prefixes = [f"{root}{month:%Y/%m}/" for month in months(start, end)]
        store = open_store(self.location)
        slots = (
            keys.slot_of(key) for prefix in prefixes for key in store.list(prefix) if key.endswith(".nc")
        )
        first = floor_month(start) if start and station else start
        return sorted(s for s in slots if (not first or s >= first) and (not end or s < end))
