"""What a site holds to learn from. Taking stock imports no array library; matching references does."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import structlog

from opsd.config import Config
from opsd.contract.intake import FORECAST
from opsd.contract.scenes import SUSPECT
from opsd.contract.training import Sample
from opsd.digests import fingerprint
from opsd.errors import OpsdError
from opsd.ledger import facts, scenes, slots
from opsd.ledger.database import Ledger
from opsd.ledger.facts import Control, WithdrawnHours
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import State
from opsd.pipelines import PIPELINES
from opsd.processing.archive import Archive
from opsd.processing.hints import reprocess_command
from opsd.processing.needs import needed_by, trusted
from opsd.providers.site import Now, Providers
from opsd.registry.bundle import Bundle, Traits
from opsd.series import Series, SlotId
from opsd.settings.base import Location, PipelineSettings
from opsd.storage.sources import Entry, Source, kept_copy
from opsd.times import EARLIEST, LATEST, format_time, hours

if TYPE_CHECKING:
    from xarray import Dataset


class Inventory:
    """One series' scenes, products and references at one moment."""

    def __init__(self, config: Config, series: Series, now: Now = lambda: datetime.now(UTC)) -> None:
        self.series = series
        self.name = series.name.replace("/", "-")
        self.station = series.station
        self.settings = config.settings(*series)
        self.pipeline = PIPELINES[series.pipeline]
        self.archive = Archive(config.store_location)
        self._configured = config.series()
        # Not among the other downloads, which retention deletes: every training reads these again.
        self._downloads = config.state_dir / "references"
        self._readable: dict[SlotId, SceneRecord] = {}
        with Ledger.for_reading(config.state_dir) as ledger:
            self._withdrawn_hours = (facts.CONTROL.get(ledger, series.pipeline) or Control()).withdrawn
            known = slots.between(ledger, series).values()
            for one in {series, *(need.series for need in self.pipeline.needs(series, self._configured))}:
                self._readable |= trusted(ledger, scenes.between(ledger, one))
        self.scenes = {slot.slot: record for slot, record in self._readable.items() if slot.series == series}
        self.products = {s.id.slot: s.product for s in known if s.product and s.state is State.PUBLISHED}
        # A person has found these wrong.
        self._withdrawn = {slot.id.slot for slot in known if slot.state is State.WITHDRAWN}
        self.providers = Providers(config, now)

    def download_advice(self, start: datetime, end: datetime) -> str | None:
        """How much the providers would send to fill a range; None if there is none."""
        inputs, references = (
            self.providers.input_bytes(self.series),
            self.providers.reference_bytes(self.series),
        )
        if not inputs + references:
            return None
        wanted = set(filter(self.settings.in_season, hours(start, min(end, self.providers.budget.now()))))
        size = inputs * len(wanted - self.traits.keys()) + references * len(wanted)
        left = self.providers.budget.left(live=False)
        advice = f"{self.name}: filling the range downloads up to about {size / 1e9:.2f} GB"
        if size > left:
            advice += (
                f", and today's budget leaves {left / 1e9:.2f}. Fetching stops there; "
                "raise `daily_download_gigabytes`, or run this again on later days"
            )
        return advice

    def fetch_references(self, start: datetime = EARLIEST, end: datetime = LATEST) -> list[OpsdError]:
        """Ask the providers for what the scenes of a range lack, and give what stopped any of them."""
        troubles = []
        for provider in filter(lambda location: location.provider, self.settings.references):
            slots = [slot for slot in self.traits if start <= slot < end]
            try:
                for name in self.providers.fetch_references(self.series, provider, slots):
                    structlog.get_logger().info("reference_fetched", series=self.name, file=name)
            except OpsdError as error:
                troubles.append(error)
        return troubles

    @cached_property
    def references(self) -> list[tuple[Location, Entry]]:
        """A provider's files are read from the store. Only the web is asked for particular hours."""
        locations = [
            self.providers.stored_references(self.series, location) if location.provider else location
            for location in self.settings.references
        ]
        return [
            (location, entry)
            for location in filter(None, locations)
            for entry in Source(location, self._downloads).entries(self.scenes if location.is_web else None)
        ]

    def usable(self, bundles: Iterable[Bundle]) -> list[Bundle]:
        return self.pipeline.usable(bundles, self.settings)

    def digest(self, start: datetime = EARLIEST, end: datetime = LATEST) -> str:
        """Changes whenever the scenes in a range, or the settings that they are read with, do."""
        digests = sorted((slot, record.digest) for slot, record in self.scenes.items() if start <= slot < end)
        return fingerprint(digests, self.settings, self._withdrawn_hours)

    @cached_property
    def traits(self) -> dict[datetime, Traits]:
        """Of each slot that has something to learn from and is in season, oldest first."""
        # A table's rows may lie in the scene of a neighbouring slot.
        times = {*self.scenes, *(self.products if self.pipeline.intake.grows else ())} - self._withdrawn
        times -= {slot for slot, record in self.scenes.items() if record.kinds == FORECAST}
        found = {slot: self._traits_of(slot) for slot in sorted(times) if self.settings.in_season(slot)}
        return {slot: traits for slot, traits in found.items() if traits}

    @cached_property
    def samples(self) -> list[Sample]:
        """The slots of `traits` that have a reference."""
        if self.pipeline.references is None:
            return [Sample(slot, self._scene(slot), self._scene(slot)) for slot in self.traits]
        files = [kept_copy(entry, location, self._downloads) for location, entry in self.references]
        loaders = self.pipeline.references().match(files, self.traits, self.settings) if files else {}
        return [
            Sample(slot, self._scene(slot), _Reference(loaders[slot], traits.simulated), traits.forecast)
            for slot, traits in self.traits.items()
            if slot in loaders
        ]

    def _scene(self, time: datetime) -> "_Scene":
        slot = self.series.at(time)
        needed = needed_by(slot, self._configured) & self._readable.keys()
        return _Scene(
            self.archive,
            slot,
            {one: self._readable[one] for one in needed},
            self.settings,
            self._withdrawn_hours,
        )

    def _traits_of(self, slot: datetime) -> Traits | None:
        record = self.products.get(slot) if self.pipeline.intake.grows else self.scenes[slot]
        if record:
            return _parse_traits(record.traits)
        from opsd.processing.make import traits_of

        scene = self._scene(slot).compose()
        return None if scene is None else traits_of(scene)


@dataclass(frozen=True)
class _Scene:
    """Loads what a slot's model gets, by the path that serving takes."""

    archive: Archive
    slot: SlotId
    records: dict[SlotId, SceneRecord]
    settings: PipelineSettings
    withdrawn: tuple[WithdrawnHours, ...]

    def compose(self) -> "Dataset | None":
        from opsd.processing.make import compose

        return compose(self.slot, self.archive.scenes(self.records), self.settings, self.withdrawn)

    def __call__(self) -> "Dataset":
        scene = self.compose()
        if scene is None:
            lack = f"{self.slot.series.name} no longer has values for {format_time(self.slot.slot)}"
            raise OpsdError(f"{lack}; run {reprocess_command(self.slot)}")
        return scene.drop_vars(SUSPECT).where(False) if SUSPECT in scene else scene


@dataclass(frozen=True)
class _Reference:
    load: Callable[[], "Dataset"]
    simulated: bool

    def __call__(self) -> "Dataset":
        reference = self.load()
        if ("opsd_simulated" in reference.attrs) != self.simulated:
            kinds = "simulated scenes have real" if self.simulated else "real scenes have simulated"
            raise OpsdError(
                f"{kinds} references, and the two never mix; mend `references` in the configuration"
            )
        return reference


def kind_of(traits: Traits) -> Traits:
    """The traits that samples must share to train one model."""
    return traits.model_copy(update={"month": 1})


def digest_of(*values: Any) -> str:
    """For `Attempt.recipe` alone, whose stored values are of this kind."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


@cache
def _parse_traits(text: str) -> Traits:
    return Traits.model_validate_json(text)
