"""A long tropopause reprocess from simulated scenes, beside a bare loop, and a live hour in its midst."""

import hashlib
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.daemon.sites import archive_scenes
from benchmarks.harness import Result, peak_memory_mb
from opsd.config import load_config
from opsd.ledger import requests
from opsd.ledger.database import Ledger
from opsd.pipelines import find_pipeline
from opsd.processing import make
from opsd.processing.archive import Archive
from opsd.processing.keys import product_key
from opsd.processing.product_files import netcdf_of
from opsd.registry.registry import select_bundled
from opsd.storage.folder import FolderStore
from opsd.times import HOUR, floor_hour
from tests.daemon.rig import NOON, Rig, granules
from tests.servers import wait_until

HOURS, WORKERS, POLL_SECONDS = 2000, 2, 1
SLOTS = [NOON + hour * HOUR for hour in range(HOURS)]


def bare(config, out, slots):
    """Read, infer, validate and store with a digest, with no ledger and no daemon."""
    archive, pipeline, bundle = Archive(config.store_location), find_pipeline("tropopause"), None
    for slot in slots:
        scene = archive.scene("tropopause", "", slot)
        bundle = bundle or select_bundled("tropopause", make.traits_of(scene))
        product = make.make_product(pipeline, scene, bundle, config.settings("tropopause"))
        data = netcdf_of(product, config.settings("tropopause"), config.publisher)
        metadata = {"sha256": hashlib.sha256(data).hexdigest()}
        FolderStore(out).put(product_key("tropopause", "", slot), data, metadata)


def time_bare_loop(rig):
    os.environ["OMP_NUM_THREADS"] = "1"
    work = partial(bare, load_config(rig.path), rig.folder / "bare")
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(work, [SLOTS[:20]] * WORKERS))
        start = time.perf_counter()
        list(pool.map(work, [SLOTS[first::WORKERS] for first in range(WORKERS)]))
        return time.perf_counter() - start


def ask(rig, slots):
    number = rig.reprocess("--only", "all", start=slots[0], end=slots[-1] + HOUR)["id"]

    def request():
        with Ledger.for_reading(rig.folder / "state") as ledger:
            return requests.get(ledger, number)

    return request


def wait_for(request, done):
    while request().state == "running" and request().done < done:
        time.sleep(0.25)


def moment(event):
    return datetime.fromisoformat(event["timestamp"]).timestamp()


def run():
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder)).configure(workers=WORKERS, poll_seconds=POLL_SECONDS)
        archive_scenes(rig, "tropopause", SLOTS)
        # An activation would otherwise fill the waiting slots before they are asked for.
        with Ledger.for_writing(rig.folder / "state") as ledger:
            ledger.run("UPDATE slots SET state = 'missing'")
        live = floor_hour(datetime.now(UTC))
        granules("tropopause", live)
        bare_seconds = time_bare_loop(rig)
        with rig.daemon() as daemon:
            rig.deliver(live - HOUR)
            wait_for(ask(rig, SLOTS[: HOURS // 10]), HOURS)
            usual_mb = peak_memory_mb(daemon.pid)
            # As for the bare loop, there is no earlier product to keep.
            for area in ("store/tropopause/2025", "store/.opsd/metadata/tropopause/2025"):
                (rig.folder / area).rename(rig.folder / area.replace("/", "-"))
            request = ask(rig, SLOTS)
            wait_for(request, HOURS // 2)
            rig.deliver(live)
            delivered = time.time()
            wait_for(request, HOURS + 1)
            wait_until(lambda: len(rig.logged("request_finished")) == 2)
            large_mb = peak_memory_mb(daemon.pid)
        assert request().results == {"published": HOURS}, request()
        seconds = moment(rig.logged("request_finished")[-1]) - request().created.timestamp()
        (published,) = (
            e for e in rig.logged("product_published") if e["key"] == product_key("tropopause", "", live)
        )
        runs = rig.logged("run_finished")
        own = next(event["seconds"] for event in runs if event["slot"] == f"{live:%Y-%m-%dT%H:%M:%SZ}")
        slot = sorted(event["seconds"] for event in runs if event.get("request") == request().id)[HOURS // 2]
    return [
        Result(f"reprocess {HOURS} hours on {WORKERS} workers", seconds, "s", "bare loop", bare_seconds, 0.8),
        Result(
            f"a live hour meanwhile, file to store, polling every {POLL_SECONDS} s",
            moment(published) - delivered,
            peer="one poll, one slot and its own run",
            theirs=POLL_SECONDS + slot + own,
            target=1,
        ),
        Result(f"daemon's memory after {HOURS // 10} hours", usual_mb, "MB", target=200),
        Result(f"daemon's memory after {HOURS} more", large_mb, "MB", target=round(usual_mb * 1.1)),
    ]
