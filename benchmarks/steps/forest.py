"""`Forest` beside LightGBM and ONNX Runtime on a model of the profile paper's size, with equal threads.

The first run also trains two models and converts one, which takes about two minutes.
"""

import tempfile
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np

from benchmarks.harness import Result, best_of
from benchmarks.steps.paper_model import lightgbm_file, onnx_predictor, synthetic_rows
from opsd.science.forest import Forest

ROWS = 50_000
SMALL_BATCHES = (1, 10, 100)
BATCHES = 20


def against_lightgbm(name, forest, booster, rows, threads, target):
    expected = []
    booster.predict(rows[:100], num_threads=threads)
    theirs = best_of(lambda: expected.append(booster.predict(rows, num_threads=threads)), 1, warm_up=False)
    ours = best_of(lambda: forest.predict(rows, threads=threads), 3)
    yield Result(name, ours, peer="LightGBM", theirs=theirs, target=target)
    difference = np.abs(forest.predict(rows, threads=threads) - expected[0]).max()
    yield Result(f"{name}: largest difference from LightGBM", difference, unit="", target=1e-9)


def against_onnx(name, forest, path, rows, threads):
    predict = onnx_predictor(path, threads)
    np.testing.assert_allclose(np.median(predict(rows[:1000]) - forest.predict(rows[:1000])), 0, atol=1e-4)
    # ONNX Runtime is faster on some batch sizes than on others, and is given the better of two.
    batchings = [np.array_split(rows, count) for count in (1, 10)]
    theirs = min(best_of(lambda b=batches: list(map(predict, b)), 1, warm_up=False) for batches in batchings)
    ours = best_of(lambda: forest.predict(rows, threads=threads), 3)
    yield Result(name, ours, peer="ONNX Runtime", theirs=theirs, target=3)


def small_batches(forest, booster, rows):
    def each(predict, batches):
        return best_of(lambda: [predict(batch) for batch in batches], 3) / BATCHES * 1000

    for size in SMALL_BATCHES:
        batches = np.split(rows[: size * BATCHES], BATCHES)
        theirs = each(partial(booster.predict, num_threads=1), batches)
        yield Result(f"batch of {size}", each(forest.predict, batches), "ms", "LightGBM", theirs, target=1)


def run():
    for missing, target in ((False, 20), (True, 15)):
        path, rows = lightgbm_file(missing), synthetic_rows(ROWS, seed=2, missing=missing)[0]
        booster, forest = lightgbm.Booster(model_file=path), Forest.from_text(path.read_text())
        for threads in (1, 2):
            name = f"{ROWS:,} rows{', a tenth of values missing' if missing else ''}, threads={threads}"
            yield from against_lightgbm(name, forest, booster, rows, threads, target)
            if not missing:
                yield from against_onnx(name, forest, path, rows, threads)
    yield from small_batches(forest, booster, rows)

    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder) / "model.forest"
        forest.save(packed)
        theirs = best_of(lambda: lightgbm.Booster(model_file=path), 2)
        yield Result("load and check a model", best_of(lambda: Forest.load(packed)), "s", "LightGBM", theirs)
        yield Result(
            "size of a model", packed.stat().st_size / 1e6, "MB", "LightGBM", path.stat().st_size / 1e6
        )
