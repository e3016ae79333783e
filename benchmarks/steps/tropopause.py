"""One hour's inference, and the memory of serving and of training on the paper's 12,584 scenes."""

import contextlib
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from benchmarks.harness import Result, best_of, peak_memory_mb
from opsd.contract.training import Sample, TrainingJob
from opsd.pipelines.tropopause import infer
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training import train
from opsd.registry.bundle import BUNDLED, open_bundle
from opsd.simulate.scenes import samples
from opsd.times import HOUR

SETTINGS = TropopauseSettings()
START = datetime(2025, 1, 1, tzinfo=UTC)
PAPER_SCENES, VALIDATION_SCENES = 12_584, 2116
# Memory does not depend on the weather being new each hour.
DISTINCT_HOURS = 16


def serve():
    import torch

    torch.set_num_threads(1)
    model = infer.load_model(open_bundle(BUNDLED / "tropopause"))
    scene = samples("tropopause", [START])[0].scene()
    return best_of(lambda: infer.validate(infer.infer(scene, model, SETTINGS)), 50), peak_memory_mb()


def fit(options, most_steps):
    def progress(stage, done, total):
        if stage == "training" and done == most_steps:
            raise InterruptedError

    distinct = samples("tropopause", [START + 29 * k * HOUR for k in range(DISTINCT_HOURS)])
    loaders = [(cache(sample.scene), cache(sample.reference)) for sample in distinct]
    archive = [Sample(START + k * HOUR, *loaders[k % DISTINCT_HOURS]) for k in range(PAPER_SCENES)]
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InterruptedError):
        job = TrainingJob(SETTINGS, Path(folder, "work"), options=options, progress=progress)
        train.fit(archive[VALIDATION_SCENES:], archive[:VALIDATION_SCENES], Path(folder, "bundle"), job)
    return peak_memory_mb()


def run():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        seconds, megabytes = pool.submit(serve).result()
        yield Result("Scene to validated product, one thread", seconds)
        yield Result("Serving, peak of the process", megabytes, "MB", target=700)
        fits = {
            "a whole fit of one epoch, preset quick": ({"preset": "quick", "epochs": 1}, None),
            "the first three steps, preset paper, float32": ({"preset": "paper", "precision": "float32"}, 3),
        }
        for name, arguments in fits.items():
            peak = pool.submit(fit, *arguments).result()
            yield Result(f"Training on {PAPER_SCENES:,} scenes, {name}", peak, "MB", target=3000)
