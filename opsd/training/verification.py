"""Rolling skill: published products beside the references that came after them."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np

from opsd.ledger.slots import ProductRecord
from opsd.pipelines import load_verified
from opsd.registry.bundle import Traits
from opsd.registry.records import Record, read_record, write_record
from opsd.registry.registry import Registry
from opsd.registry.site_scores import SiteScores
from opsd.settings.base import Section
from opsd.training import standing
from opsd.training.error_sums import pooled, tally
from opsd.training.samples import Inventory
from opsd.training.status import Skill


class Scored(Section):
    # Of the product's bytes, so that each revision is scored once.
    sha256: str
    model: str
    day: date
    sums: dict[str, tuple[float, ...]]
    estimates: dict[str, standing.Outcome] = {}  # noqa: RUF012


class Window(Record):
    slots: dict[datetime, Scored] = {}  # noqa: RUF012

    def skill(self) -> dict[str, Skill]:
        tallies = ({name: np.array([sums]) for name, sums in one.sums.items()} for one in self.slots.values())
        return {name: Skill.model_validate(scores) for name, scores in pooled(tallies).items()}


def verify(
    inventory: Inventory,
    registry: Registry,
    path: Path,
    days: float,
    today: date,
    progress: Callable[[str, int, int], None],
) -> Window:
    """Score the products of the last `days` that have a reference, and keep their sums in `path`.

    The window ends at the newest of them, not now: references are weeks late. A product that its own model
    was trained on would flatter it, and is left out.
    """
    bundles = {bundle.id: bundle for bundle in registry.bundles()}
    scorable = [
        (sample, record)
        for sample in inventory.samples
        if (record := inventory.products.get(sample.slot))
        and record.model in bundles
        and not bundles[record.model].manifest.has_seen(sample.slot, inventory.station)
    ]
    if scorable:
        start = scorable[-1][0].slot - timedelta(days=days)
        start = inventory.pipeline.calendar.first(start + timedelta.resolution)
        scorable = [(sample, record) for sample, record in scorable if sample.slot >= start]
    known = (read_record(Window, path) or Window()).slots
    model_of = cache(lambda model: load_verified(bundles[model]))

    def still_holds(scored: Scored, record: ProductRecord) -> bool:
        # A station's month is revised every hour, and scoring it costs more than making it.
        is_recent = inventory.pipeline.intake.grows and (scored.model, scored.day) == (record.model, today)
        return is_recent or scored.sha256 == record.sha256

    kept = {s.slot: known[s.slot] for s, r in scorable if s.slot in known and still_holds(known[s.slot], r)}
    try:
        for sample, record in scorable:
            if sample.slot not in kept:
                product = inventory.archive.product(inventory.pipeline.name, inventory.station, sample.slot)
                compare = inventory.pipeline.evaluation().compare
                compared = compare(sample, model_of(record.model), inventory.settings, product)
                rows, estimates = tally(compared), standing.outcomes(compared)
                sums = {name: tuple(row[0].tolist()) for name, row in rows.items()}
                kept[sample.slot] = Scored(
                    sha256=record.sha256, model=record.model, day=today, sums=sums, estimates=estimates
                )
                progress("scoring published products", len(kept), len(scorable))
    finally:
        write_record(window := Window(slots=kept), path)
    _update_scores(window, inventory, registry)
    return window


def _update_scores(window: Window, inventory: Inventory, registry: Registry) -> None:
    """Keep beside each model what its estimates have earned, by imager."""
    hours: dict[tuple[str, Traits], dict[datetime, dict[str, standing.Outcome]]] = defaultdict(dict)
    for slot, scored in window.slots.items():
        if scored.estimates:
            its = inventory.traits[slot]
            imager = Traits(month=1, satellite=its.satellite, grid=its.grid, simulated=its.simulated)
            hours[scored.model, imager][slot] = scored.estimates
    for (model, imager), its_hours in hours.items():
        known = registry.scored(registry.get(model)).scores or SiteScores()
        before = known.of(imager.satellite, imager.grid, imager.simulated)
        after = standing.updated(before, its_hours)
        if after != before:
            others = (one for one in known.imagers if one != before)
            write_record(SiteScores(imagers=(after, *others)), registry.scores_path(model))
