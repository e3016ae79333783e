"""Peak memory of training the profile models, on simulated archives ten times apart in size."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from benchmarks.harness import Result, peak_memory_mb
from opsd.config.profiles import ProfileSettings
from opsd.pipelines.learning import Job, Sample
from opsd.pipelines.profiles import train
from opsd.pipelines.profiles.options import PAPER_SAMPLES
from opsd.simulate.scenes import samples
from opsd.times import HOUR

# Open sea, so that every level has every sample.
SETTINGS = ProfileSettings(south=15, north=26, west=147, east=158)
HOURS = (100, 1000)
POINTS = 2000
# Memory depends neither on how many trees or epochs follow, nor on the weather being new each hour.
OPTIONS = {"preset": "paper", "trees": 1, "epochs": 1, "threads": 1, "points_per_hour": POINTS}
DISTINCT_HOURS = 8
# What LightGBM itself holds for each sample of one model: 16 bins, label, score, gradient and hessian in
# two orders, and three row indices. Ours on top: the bins and the label as they travel to the fit.
ONE_MODEL_BYTES = 16 + 4 + 8 + 16 + 12 + 20


def peak(model, hours):
    start = datetime(2023, 7, 1, tzinfo=UTC)
    distinct = samples("profiles", [start + 5 * k * HOUR for k in range(DISTINCT_HOURS)], settings=SETTINGS)
    loaders = [(cache(sample.scene), cache(sample.reference)) for sample in distinct]
    archive = [Sample(start + k * HOUR, *loaders[k % DISTINCT_HOURS]) for k in range(hours)]
    with tempfile.TemporaryDirectory() as folder:
        job = Job(SETTINGS, Path(folder, "work"), options=OPTIONS | {"model": model})
        train.fit(archive, archive[:2], Path(folder, "bundle"), job)
    return peak_memory_mb()


def run():
    small, large = (hours * POINTS for hours in HOURS)
    for model, allowed in (("lightgbm", ONE_MODEL_BYTES), ("network", 10)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            low, high = pool.map(peak, [model] * 2, HOURS)
        growth = max(high - low, 0) / (large - small)
        yield Result(f"{model}: peak with {small:,} samples", low, "MB")
        yield Result(f"{model}: peak with {large:,} samples", high, "MB")
        yield Result(f"{model}: growth for each sample", growth * 2**20, "bytes", target=allowed)
        yield Result(
            f"{model}: extrapolated to {PAPER_SAMPLES:,}", high + growth * (PAPER_SAMPLES - large), "MB"
        )
