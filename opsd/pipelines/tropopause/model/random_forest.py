"""The paper's baseline: a random forest that sees one cell at a time, kept as LightGBM's text."""

from pathlib import Path

import numpy as np

from opsd.pipelines.tropopause.fields import Floats
from opsd.science.forest import Forest

_TREES = "forest.txt"


class RandomForest:
    def __init__(self, text: str) -> None:
        self._text = text
        self._forest = Forest.from_text(text)

    def estimate(self, features: Floats) -> tuple[Floats, Floats]:
        cells = np.moveaxis(features, 1, -1)
        value = self._forest.predict(cells.reshape(-1, cells.shape[-1])).astype(np.float32)
        value = value.reshape(cells.shape[:-1])
        return value, np.zeros_like(value)

    def save(self, folder: Path) -> None:
        (folder / _TREES).write_text(self._text)


def grow_forest(cells: Floats, targets: Floats, trees: int, seed: int) -> RandomForest:
    """Average deep trees, each grown on a random 63 % of the cells: the share that a bootstrap draws."""
    import lightgbm

    parameters = {
        "boosting": "rf",
        "objective": "regression",
        "num_leaves": 1024,
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": 0.8,
        "deterministic": True,
        "force_row_wise": True,
        "seed": seed,
        "verbosity": -1,
    }
    return RandomForest(lightgbm.train(parameters, lightgbm.Dataset(cells, targets), trees).model_to_string())


def load_forest(folder: Path) -> RandomForest:
    return RandomForest((folder / _TREES).read_text())
