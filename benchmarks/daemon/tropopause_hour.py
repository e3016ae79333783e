"""A warm worker's whole hour, from a full disk to scene and product in a folder, beside satpy's reading."""

import multiprocessing
import os
import tempfile
from pathlib import Path

from benchmarks.harness import Result, best_of, peak_memory_mb
from benchmarks.steps.full_granules import SLOT, agri_disk
from benchmarks.steps.readers import satpy_agri
from opsd.daemon.worker.messages import Job, Task
from opsd.daemon.worker.run import run_job
from opsd.ledger.inputs import Input
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.processing.keys import product_key, scene_key
from opsd.registry.bundle import BUNDLED, open_bundle
from opsd.series import SlotId
from opsd.settings.base import Location
from opsd.storage.sources import local_entry
from opsd.storage.store import open_store


def _serve(path):
    slot, location = SlotId("tropopause", "", SLOT), Location(url=str(path.parent / "store"))
    inputs = (Input(local_entry(str(path)), 0, SLOT),)
    models = (open_bundle(BUNDLED / "tropopause"),)
    job = Job(Task.MAKE, slot, TropopauseSettings(), location, SLOT, None, True, inputs, models=models)
    store = open_store(location)

    def hour():
        outcome = run_job(job)
        if outcome.product is None:
            raise RuntimeError(f"no product: {outcome.result}, {outcome.note}")
        store.put(scene_key(*slot), outcome.scenes[slot][1])
        store.put(product_key(*slot), outcome.product[1])

    return best_of(hour, 15), peak_memory_mb()


def run():
    # As in the daemon's workers.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as folder:
        path = agri_disk(Path(folder))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes = pool.apply(_serve, (path,))
        peer, theirs = satpy_agri(path)
    yield Result("Disk to stored scene and product", seconds, "s", f"{peer}, reading only", theirs, 10)
    yield Result("Peak of that worker", megabytes, "MB", target=700)
