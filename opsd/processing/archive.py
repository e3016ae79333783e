"""Reading the scenes and products in a store. Needs no ledger, and can be sent to another process."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opsd.contract.scenes import Scenes
from opsd.errors import BadInputError, LostObjectError, StoreError
from opsd.ledger.scenes import SceneRecord
from opsd.processing import keys
from opsd.processing.hints import reprocess_command
from opsd.series import Series, SlotId
from opsd.settings.base import Location
from opsd.storage.store import open_store

if TYPE_CHECKING:
    from xarray import Dataset


@dataclass(frozen=True)
class Archive:
    location: Location
    # A folder that may hold scenes under their SHA-256.
    cache: Path | None = None

    def product_slots(self, series: Series) -> list[datetime]:
        found = open_store(self.location).list(f"{series.name}/")
        return sorted(slot.slot for slot in map(keys.slot_of, found) if slot)

    def product(self, pipeline: str, station: str, slot: datetime) -> "Dataset":
        return self._load(keys.product_key(pipeline, station, slot), SlotId(pipeline, station, slot))

    def scene(self, pipeline: str, station: str, slot: datetime) -> "Dataset":
        return self._load(keys.scene_key(pipeline, station, slot), SlotId(pipeline, station, slot))

    def scenes(self, records: Mapping[SlotId, SceneRecord]) -> Scenes:
        versions = {slot: record.sha256 for slot, record in records.items()}
        return Scenes({slot: partial(self._cached, slot, versions[slot]) for slot in versions}, versions)

    def _cached(self, slot: SlotId, sha256: str) -> "Dataset":
        from opsd.formats.netcdf import from_bytes

        data = self.cache and read_blob(self.cache, sha256)
        return from_bytes(data) if data else self.scene(*slot)

    def _load(self, key: str, slot: SlotId) -> "Dataset":
        from opsd.formats.netcdf import from_bytes

        store = open_store(self.location)
        data = store.get(key)
        if data is None and store.head(keys.OWNER) is None:
            raise StoreError(f"the store has neither {key} nor {keys.OWNER}; is it mounted?")
        remedy = f"{reprocess_command(slot, '--from-raw')} makes it again"
        if data is None:
            raise LostObjectError(f"{key} is no longer in the store; {remedy}")
        try:
            return from_bytes(data)
        except BadInputError as error:
            raise LostObjectError(f"{key} is {error}; {remedy}") from None


def read_blob(folder: Path, sha256: str) -> bytes | None:
    """A file that is named by its digest; None if it is missing or damaged."""
    with suppress(FileNotFoundError):
        data = (folder / sha256).read_bytes()
        if hashlib.sha256(data).hexdigest() == sha256:
            return data
    return None
