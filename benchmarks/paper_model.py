"""A LightGBM model of the profile paper's size, trained on synthetic rows and kept under build/cache/."""

from pathlib import Path

import lightgbm
import numpy as np

CACHE = Path(__file__).parent.parent / "build" / "cache"
TREES, LEAVES, FEATURES = 500, 1024, 16
TRAINING_ROWS = 100_000
MISSING_SHARE = 0.1


def synthetic_rows(count, seed, missing=False):
    """Correlated float32 features, as neighbouring channels are, and a smooth target with noise."""
    mixing = np.random.default_rng(0).normal(size=(4, FEATURES))
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, 4)) @ mixing / 2 + rng.normal(size=(count, FEATURES))
    target = np.sin(rows).sum(axis=1) + (np.tanh(rows[:, 1:]) * rows[:, :-1]).sum(axis=1) / 2
    if missing:
        rows[rng.random(rows.shape) < MISSING_SHARE] = np.nan
    return rows.astype(np.float32), target + rng.normal(size=count)


def _cached(name, build):
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(build())
        partial.replace(path)
    return path


def lightgbm_file(missing=False):
    """The model's text. The leaves may be smaller than the paper's, so that every tree still gets 1024."""

    def train():
        settings = {"num_leaves": LEAVES, "learning_rate": 0.05, "feature_fraction": 0.8}
        settings |= {"min_data_in_leaf": 20, "force_col_wise": True, "deterministic": True, "verbose": -1}
        data = lightgbm.Dataset(*synthetic_rows(TRAINING_ROWS, seed=1, missing=missing))
        return lightgbm.train(settings, data, TREES, keep_training_booster=True).model_to_string().encode()

    return _cached("paper_model_missing.txt" if missing else "paper_model.txt", train)


def onnx_file():
    def convert():
        from onnxmltools import convert_lightgbm
        from onnxmltools.convert.common.data_types import FloatTensorType

        booster = lightgbm.Booster(model_file=lightgbm_file())
        inputs = [("rows", FloatTensorType([None, FEATURES]))]
        return convert_lightgbm(booster, initial_types=inputs).SerializeToString()

    return _cached("paper_model.onnx", convert)


def onnx_session(threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(onnx_file(), options, providers=["CPUExecutionProvider"])
