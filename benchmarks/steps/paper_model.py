"""LightGBM models of the profile paper's size, trained on made-up targets and kept under build/cache/."""

from pathlib import Path

import lightgbm
import numpy as np

CACHE = Path(__file__).parents[2] / "build" / "cache"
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


def trained(name, training_data, feature_names="auto"):
    """The path of a model's text. Its leaves may be smaller than the paper's, so that each tree gets 1024."""

    def train():
        settings = {"num_leaves": LEAVES, "learning_rate": 0.05, "feature_fraction": 0.8}
        settings |= {"min_data_in_leaf": 20, "force_col_wise": True, "deterministic": True, "verbose": -1}
        data = lightgbm.Dataset(*training_data(), feature_name=feature_names)
        return lightgbm.train(settings, data, TREES, keep_training_booster=True).model_to_string().encode()

    return _cached(f"{name}.txt", train)


def lightgbm_file(missing=False):
    name = "paper_model_missing" if missing else "paper_model"
    return trained(name, lambda: synthetic_rows(TRAINING_ROWS, seed=1, missing=missing))


def onnx_predictor(model_file, threads):
    """ONNX Runtime's prediction for float32 rows, as a function."""
    import onnxruntime

    def convert():
        from onnxmltools import convert_lightgbm
        from onnxmltools.convert.common.data_types import FloatTensorType

        inputs = [("rows", FloatTensorType([None, FEATURES]))]
        return convert_lightgbm(
            lightgbm.Booster(model_file=model_file), initial_types=inputs
        ).SerializeToString()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    path = _cached(f"{model_file.stem}.onnx", convert)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda rows: session.run(None, {"rows": rows})[0][:, 0]
