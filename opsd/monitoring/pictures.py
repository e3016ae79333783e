"""The newest picture of each pipeline, for the status page. Drawn only while the workers are idle."""

import time
from pathlib import Path

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.worker.messages import Job, Outcome, Task
from opsd.ledger import facts, slots
from opsd.series import Series, SlotId
from opsd.storage.atomic import write_atomically

log = structlog.get_logger()
# Two hundred stations must not mean two hundred pictures an hour.
PAUSE_SECONDS = 60


def path_of(instance: Instance, pipeline: str) -> Path:
    return instance.config.state_dir / "pictures" / f"{pipeline}.png"


def shown(instance: Instance, pipeline: str) -> SlotId | None:
    """The slot that the picture is of. None once that product has been withdrawn or replaced."""
    drawn = facts.PICTURE.get(instance.ledger, pipeline)
    if not (drawn and path_of(instance, pipeline).exists()):
        return None
    slot = slots.get(instance.ledger, SlotId(pipeline, drawn.station, drawn.slot))
    return slot.id if slot.product and slot.product.sha256 == drawn.sha256 else None


class Pictures:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._not_before: dict[str, float] = {}

    def next_job(self) -> Job | None:
        instance = self._instance
        for name in (pipeline.name for pipeline in instance.config.pipelines()):
            series = Series(name, facts.LATEST_STATION.get(instance.ledger, name) or "")
            if time.monotonic() < self._not_before.get(name, 0) or series not in instance.config.series():
                continue
            newest = slots.newest_product(instance.ledger, series)
            if newest and newest.product and newest.id != shown(instance, name):
                self._not_before[name] = time.monotonic() + PAUSE_SECONDS
                settings = instance.config.settings(*series)
                store = instance.config.store_location
                return Job(
                    Task.PICTURE,
                    newest.id,
                    settings,
                    store,
                    instance.clock.now(),
                    current=newest.product.sha256,
                )
        return None

    def keep(self, job: Job, outcome: Outcome) -> None:
        pipeline, station, slot = job.slot
        if outcome.picture is None or job.current is None:
            log.warning("picture_failed", pipeline=pipeline, cause=outcome.note, exception=outcome.traceback)
            return
        write_atomically(path_of(self._instance, pipeline), outcome.picture)
        drawn = facts.Picture(station=station, slot=slot, sha256=job.current)
        facts.PICTURE.set(self._instance.ledger, drawn, pipeline)
