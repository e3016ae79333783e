"""How far a station's accepted values reach, as its products say. Rows that hold none do not count."""

import re
from dataclasses import dataclass
from datetime import datetime

from opsd.daemon.instance import Instance
from opsd.ledger import facts, outbox, slots
from opsd.ledger.facts import Control, WithdrawnHours
from opsd.ledger.outbox import Kind
from opsd.ledger.slots import ProductRecord, Slot, State
from opsd.monitoring.slots import SlotStatus
from opsd.pipelines import PIPELINES
from opsd.processing.keys import product_key
from opsd.series import Series
from opsd.times import HOUR

RECENT_HOURS = 24
# The rows of such a slot are stored, but no product says what they hold.
_UNJUDGED = (State.HELD, State.WITHDRAWN, State.FAILED)


@dataclass(frozen=True)
class StationStatus:
    last_row: datetime | None
    # The newest accepted value, and the newest that consumers can read.
    last_observation: datetime | None
    published_until: datetime | None
    # How many of the last RECENT_HOURS before that lie in gaps longer than `silent_hours`.
    gap_hours: int
    silent_hours: float
    withdrawn: list[WithdrawnHours]
    newest: SlotStatus | None


def read_station(
    instance: Instance, series: Series, newest: Slot | None, silent_hours: float, control: Control
) -> StationStatus:
    last_row = facts.OBSERVED.get(instance.ledger, series.name)
    published = _published_until(instance, series, newest, last_row)
    withdrawn = [one for one in control.withdrawn if one.station == series.station]
    unpublished = None if published == last_row else _unpublished_until(instance, series, last_row, withdrawn)
    accepted = filter(None, [published, unpublished])
    return StationStatus(
        last_row=last_row,
        last_observation=max(accepted, default=None),
        published_until=published,
        gap_hours=_gap_hours(instance, newest, silent_hours) if newest else 0,
        silent_hours=silent_hours,
        withdrawn=withdrawn,
        newest=SlotStatus.of(newest) if newest else None,
    )


def _published_until(
    instance: Instance, series: Series, newest: Slot | None, last_row: datetime | None
) -> datetime | None:
    if newest is None:
        return None
    if until := _until(newest, newest.product, last_row):
        return until
    earlier = reversed(slots.between(instance.ledger, series, end=newest.id.slot).values())
    return next(filter(None, (_until(slot, slot.product, last_row) for slot in earlier)), None)


def _unpublished_until(
    instance: Instance, series: Series, last_row: datetime | None, withdrawn: list[WithdrawnHours]
) -> datetime | None:
    """So that a station is not called silent for what keeps its values from the store."""
    if last_row is None:
        return None
    # A row is stamped with its end, and so may belong to the slot before.
    month = PIPELINES[series.pipeline].calendar.floor(last_row - HOUR)
    slot = slots.get(instance.ledger, series.at(month))
    if slot.state in _UNJUDGED or any(hours.start < last_row <= hours.end for hours in withdrawn):
        return last_row
    owed = [one for one in outbox.for_key(instance.ledger, product_key(*slot.id)) if one.kind is Kind.PRODUCT]
    return _until(slot, ProductRecord.model_validate(owed[-1].payload), last_row) if owed else None


def _until(slot: Slot, product: ProductRecord | None, last_row: datetime | None) -> datetime | None:
    """The end of a product's last measured hour. One that does not list its hours reaches the last row."""
    if product is None:
        return None
    if product.measured_hours is None:
        end = PIPELINES[slot.id.pipeline].calendar.following(slot.id.slot)
        return last_row and min(last_row, end)
    if hours := product.measured_hours.rfind("1") + 1:
        end = slot.id.slot + hours * HOUR
        return min(end, last_row or end)
    return None


def _gap_hours(instance: Instance, newest: Slot, longest: float) -> int:
    own = (newest.product and newest.product.measured_hours) or ""
    if own.endswith("1" * RECENT_HOURS):
        return 0
    month = newest.id.slot
    previous = PIPELINES[newest.id.pipeline].calendar.floor(month - HOUR)
    earlier = slots.get(instance.ledger, newest.id.series.at(previous)).product
    before = (earlier and earlier.measured_hours) or ""
    # What lies before the first value is no gap, and what lies after the last is silence.
    record = (before.ljust((month - previous) // HOUR, "0") + own).strip("0")
    marked = re.sub("0+", lambda gap: "-" * len(gap[0]) if len(gap[0]) > longest else gap[0], record)
    return marked[-RECENT_HOURS:].count("-")
