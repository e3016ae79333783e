"""The newest picture of each pipeline, for the status page. Drawn only while the workers are idle."""

import time
from pathlib import Path

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.worker.messages import Job, Outcome, Task
from opsd.ledger import slots
from opsd.ledger.slots import SlotId
from opsd.pipelines import NAMES
from opsd.storage.atomic import write_atomically
from opsd.times import format_time, parse_time

log = structlog.get_logger()
# Two hundred stations must not mean two hundred pictures an hour.
PAUSE_SECONDS = 60


def path_of(instance: Instance, pipeline: str) -> Path:
    return instance.config.state_dir / "pictures" / f"{pipeline}.png"


def shown(instance: Instance, pipeline: str) -> SlotId | None:
    """The slot that the picture is of. None once that product has been withdrawn or replaced."""
    drawn = instance.ledger.fact(f"picture/{pipeline}")
    if not (drawn and path_of(instance, pipeline).exists()):
        return None
    slot = slots.get(instance.ledger, SlotId(pipeline, drawn["station"], parse_time(drawn["slot"])))
    return slot.id if slot.product and slot.product.sha256 == drawn["sha256"] else None


class Pictures:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._not_before = dict.fromkeys(NAMES, 0.0)

    def next_job(self) -> Job | None:
        instance = self._instance
        for pipeline in (name for name in NAMES if time.monotonic() >= self._not_before[name]):
            series = pipeline, instance.ledger.fact(f"latest/{pipeline}") or ""
            newest = slots.newest_product(instance.ledger, series)
            if (
                newest
                and newest.product
                and newest.id != shown(instance, pipeline)
                and series in instance.config.series()
            ):
                self._not_before[pipeline] = time.monotonic() + PAUSE_SECONDS
                settings, store = instance.config.settings(*series), instance.config.store_location
                return Job(Task.PICTURE, newest.id, settings, store, None, current=newest.product.sha256)
        return None

    def keep(self, job: Job, outcome: Outcome) -> None:
        pipeline, station, slot = job.slot
        if outcome.picture is None:
            log.warning("picture_failed", pipeline=pipeline, cause=outcome.note, exception=outcome.traceback)
            return
        write_atomically(path_of(self._instance, pipeline), outcome.picture)
        drawn = {"station": station, "slot": format_time(slot), "sha256": job.current}
        self._instance.ledger.set_fact(f"picture/{pipeline}", drawn)
