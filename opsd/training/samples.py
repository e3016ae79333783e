"""What a site holds to learn from. Taking stock imports no array library; matching references does."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opsd.config import Config
from opsd.contract.training import Sample
from opsd.errors import OpsdError
from opsd.ledger import slots
from opsd.ledger.database import Ledger
from opsd.pipelines import Pipeline
from opsd.pipelines.stations.settings import StationSettings
from opsd.processing.archive import Archive
from opsd.registry.bundle import Traits
from opsd.training.references import list_references, local_path

if TYPE_CHECKING:
    from xarray import Dataset

EARLIEST, LATEST = datetime(1800, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class Inventory:
    """One pipeline's, or one station's, scenes, products and references at one moment."""

    def __init__(self, config: Config, pipeline: str, station: str = "") -> None:
        self.pipeline, self.station = Pipeline(pipeline), station
        self.settings = config.settings(pipeline, station)
        self.archive = Archive(config.store_location)
        self._downloads = config.state_dir / "downloads"
        with Ledger.for_reading(config.state_dir) as ledger:
            self.scenes = slots.scenes(ledger, (pipeline, station))
            known = slots.between(ledger, (pipeline, station), EARLIEST, LATEST)
        self.products = {
            slot: record.product
            for slot, record in known.items()
            if record.product and record.state is slots.State.PUBLISHED
        }
        # A withdrawn month is one that a person has found wrong.
        self._withdrawn = {slot for slot, record in known.items() if record.state is slots.State.WITHDRAWN}
        self.references = list_references(self.settings.references, self._downloads, self.scenes)

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.pipeline.name, self.station)))

    def digest(self, start: datetime = EARLIEST, end: datetime = LATEST) -> str:
        """Changes whenever the scenes in a range, or the settings that they are read with, do."""
        scenes = sorted((slot, record.digest) for slot, record in self.scenes.items() if start <= slot < end)
        return digest_of(scenes, self.settings)

    @cached_property
    def traits(self) -> dict[datetime, Traits]:
        """Of each slot that has a scene and is in season, oldest first."""
        if self.station:
            found = {month: self._month_traits(month) for month in sorted({*self.scenes, *self.products})}
            return {
                month: traits for month, traits in found.items() if traits and month not in self._withdrawn
            }
        in_season = sorted(slot for slot in self.scenes if slot.month in self.settings.months)
        return {slot: _parse_traits(self.scenes[slot].traits) for slot in in_season}

    @cached_property
    def samples(self) -> list[Sample]:
        """The slots of `traits` that have a reference."""
        if self.station:
            months = {
                month: partial(_month_scene, self.archive, month, self.settings) for month in self.traits
            }
            return [Sample(month, load, load) for month, load in months.items()]
        files: list[Path] = [local_path(*reference, self._downloads) for reference in self.references]
        loaders = self.pipeline.references.match(files, self.traits, self.settings) if files else {}
        return [
            Sample(
                slot,
                partial(self.archive.scene, self.pipeline.name, "", slot),
                _Reference(loaders[slot], traits.simulated),
            )
            for slot, traits in self.traits.items()
            if slot in loaders
        ]

    def _month_traits(self, month: datetime) -> Traits | None:
        if month in self.products:
            return _parse_traits(self.products[month].traits)
        from opsd.processing.steps import traits_of

        scene = self.archive.month_scene(month, self.settings)
        return None if scene is None else traits_of(scene, month)


@dataclass(frozen=True)
class _Reference:
    load: Callable[[], "Dataset"]
    simulated: bool

    def __call__(self) -> "Dataset":
        reference = self.load()
        if ("opsd_simulated" in reference.attrs) != self.simulated:
            kinds = ("simulated scenes have real", "real scenes have simulated")[not self.simulated]
            raise OpsdError(
                f"{kinds} references, and the two never mix; mend `references` in the configuration"
            )
        return reference


def kind_of(traits: Traits) -> Traits:
    """The traits that samples must share to train one model."""
    return traits.model_copy(update={"month": 1})


def digest_of(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


@cache
def _parse_traits(text: str) -> Traits:
    return Traits.model_validate_json(text)


def _month_scene(archive: Archive, month: datetime, settings: StationSettings) -> "Dataset":
    scene = archive.month_scene(month, settings)
    if scene is None:
        raise OpsdError(
            f"{settings.name} no longer has values for {month:%Y-%m}; run `opsd reprocess stations`"
        )
    return scene
