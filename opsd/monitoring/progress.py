"""What health needs to know of the past: since when a queue has stood still, and when mishaps happened."""

from datetime import datetime

from opsd.daemon.instance import Instance
from opsd.ledger import facts, outbox, slots
from opsd.ledger.facts import Level
from opsd.series import Series
from opsd.training.status import read_statuses

_MISHAPS_KEPT = 10


def note_progress(instance: Instance) -> None:
    """The daemon calls this before each poll."""
    ledger = instance.ledger
    with ledger.transaction():
        oldest = outbox.oldest(ledger)
        _note(instance, oldest.id if oldest else None, "outbox")
        for pipeline in instance.config.pipelines():
            due = slots.backlog(ledger, pipeline.name, instance.clock.now())
            _note(instance, due or None, "backlog", pipeline.name, only_falls_count=True)
        for series, training in read_statuses(instance.config.state_dir).items():
            newest = training.newest_reference
            _note(instance, newest.timestamp() if newest else None, "reference", series.name)


def note_mishap(instance: Instance, *keys: str) -> None:
    times = [*mishaps(instance, *keys), instance.clock.now()]
    facts.MISHAPS.set(instance.ledger, times[-_MISHAPS_KEPT:], *keys)


def mishaps(instance: Instance, *keys: str) -> list[datetime]:
    return facts.MISHAPS.get(instance.ledger, *keys) or []


def unsent_since(instance: Instance, entry: outbox.OutboxEntry) -> datetime:
    """Since when an entry has been the oldest in the outbox."""
    return _since(instance, entry.id, "outbox")


def backlog_since(instance: Instance, pipeline: str, due: int) -> datetime:
    """Since when the number of due slots has not fallen."""
    return _since(instance, due, "backlog", pipeline, only_falls_count=True)


def reference_came(instance: Instance, series: Series, newest: datetime) -> datetime:
    return _since(instance, newest.timestamp(), "reference", series.name)


def _note(instance: Instance, value: float | None, *keys: str, only_falls_count: bool = False) -> None:
    level = None
    if value is not None:
        level = Level(value=value, since=_since(instance, value, *keys, only_falls_count=only_falls_count))
    facts.LEVEL.set(instance.ledger, level, *keys)


def _since(instance: Instance, value: float, *keys: str, only_falls_count: bool = False) -> datetime:
    """A value that has moved since it was last noted is as new as the present."""
    now = instance.clock.now()
    noted = facts.LEVEL.get(instance.ledger, *keys)
    if noted is None:
        return now
    has_moved = value < noted.value if only_falls_count else value != noted.value
    return now if has_moved else min(noted.since, now)
