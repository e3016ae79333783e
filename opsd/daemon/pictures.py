"""The newest picture of each pipeline, for the status page. Drawn only while the workers are idle."""

import time
from pathlib import Path

import structlog

from opsd.daemon.jobs import Job, Outcome, Task
from opsd.daemon.site import Site
from opsd.ledger import slots
from opsd.pipelines import NAMES
from opsd.storage.atomic import write_atomically

log = structlog.get_logger()
# Two hundred stations must not mean two hundred pictures an hour.
PAUSE_SECONDS = 60


def picture_path(state_dir: Path, pipeline: str) -> Path:
    return state_dir / "pictures" / f"{pipeline}.png"


class Pictures:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._not_before = dict.fromkeys(NAMES, 0.0)

    def next_job(self) -> Job | None:
        site = self._site
        for pipeline in NAMES:
            series = pipeline, site.ledger.fact(f"latest/{pipeline}") or ""
            newest = slots.newest_product(site.ledger, series)
            drawn = site.ledger.fact(f"picture/{pipeline}")
            current = newest.product.sha256 if newest and newest.product else None
            if (
                drawn
                and drawn != current
                and (newest is None or slots.tallies(site.ledger, pipeline)["withdrawn"])
            ):
                # The picture may be of a product that has been withdrawn.
                picture_path(site.config.state_dir, pipeline).unlink(missing_ok=True)
                site.ledger.set_fact(f"picture/{pipeline}", None)
            if (
                newest
                and current != drawn
                and series in site.config.series()
                and time.monotonic() >= self._not_before[pipeline]
            ):
                self._not_before[pipeline] = time.monotonic() + PAUSE_SECONDS
                settings = site.config.settings(*series)
                return Job(
                    Task.PICTURE, newest.id, settings, site.config.store_location, None, current=current
                )
        return None

    def keep(self, job: Job, outcome: Outcome) -> None:
        if outcome.picture is None:
            log.warning("picture_failed", pipeline=job.slot.pipeline, cause=outcome.note)
            return
        write_atomically(picture_path(self._site.config.state_dir, job.slot.pipeline), outcome.picture)
        self._site.ledger.set_fact(f"picture/{job.slot.pipeline}", job.current)
