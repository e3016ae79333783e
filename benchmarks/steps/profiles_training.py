"""Peak memory of training the profile models, on simulated archives ten times apart in size."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path

from benchmarks.harness import Result, peak_memory_mb
from opsd.contract.training import Sample, TrainingJob
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training import train
from opsd.pipelines.profiles.training.options import PAPER_SAMPLES
from opsd.simulate.scenes import samples
from opsd.times import HOUR

# Open sea, so that every node gives a sample.
SETTINGS = ProfileSettings(south=15, north=26, west=147, east=158)
POINTS = 2000
# Memory depends neither on how many trees or epochs follow, nor on the weather being new each hour.
OPTIONS = {"preset": "paper", "trees": 1, "epochs": 1, "threads": 1, "points_per_hour": POINTS}
DISTINCT_HOURS = 4
# Levels are fitted one after another, so two show as much as 27, and leave time for a larger archive.
GROUND = 130  # hPa
# What LightGBM holds for each sample of one model: 16 bins, the label in C++ and in Python, the score,
# gradient and hessian in two orders, and three row indices. On top: the dataset file and the residual,
# which travel to the fit by value.
ONE_MODEL_BYTES = 16 + 8 + 8 + 16 + 12 + 20 + 4
# The hours of the smaller archive, which fill the spool's chunks, and the growth allowed for each sample.
MODELS = {"lightgbm": (192, ONE_MODEL_BYTES), "network": (96, 10)}


def peak(model, hours):
    def loaders(sample):
        scene, reference = sample.scene(), sample.reference()
        reference["surface_pressure"][:] = GROUND
        return lambda: scene, lambda: reference

    start = datetime(2023, 7, 1, tzinfo=UTC)
    slots = [start + k * HOUR for k in range(hours)]
    distinct = list(map(loaders, samples("profiles", slots[:DISTINCT_HOURS], settings=SETTINGS)))
    archive = [Sample(slot, *pair) for slot, pair in zip(slots, cycle(distinct))]
    with tempfile.TemporaryDirectory() as folder:
        job = TrainingJob(SETTINGS, Path(folder, "work"), options=OPTIONS | {"model": model})
        train.fit(archive, archive[:2], Path(folder, "bundle"), job)
    return peak_memory_mb()


def run():
    workers, context = min(len(os.sched_getaffinity(0)), 2), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, max_tasks_per_child=1) as pool:
        peaks = {model: pool.map(peak, [model] * 2, (10 * n, n)) for model, (n, _) in MODELS.items()}
        peaks = {model: list(results) for model, results in peaks.items()}
    for model, (hours, allowed) in MODELS.items():
        (high, low), large, small = peaks[model], 10 * hours * POINTS, hours * POINTS
        growth = max(high - low, 0) / (large - small)
        yield Result(f"{model}: peak with {small:,} samples", low, "MB")
        yield Result(f"{model}: peak with {large:,} samples", high, "MB")
        yield Result(f"{model}: growth for each sample", growth * 2**20, "bytes", target=allowed)
        yield Result(
            f"{model}: extrapolated to {PAPER_SAMPLES:,}", high + growth * (PAPER_SAMPLES - large), "MB"
        )
