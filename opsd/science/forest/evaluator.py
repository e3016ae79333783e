"""`Forest`: input checks, blocks of rows over threads, and the objective's last step."""

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from opsd.science.forest.kernels import add_leaves, rank_values
from opsd.science.forest.lightgbm_text import BadForestError, read_trees
from opsd.science.forest.packing import Packed, load_packed, pack, save_packed

# Enough rows to pay for fetching each tree, and few enough for their ranks to stay in the cache.
BLOCK_ROWS = 16384
# Rows times trees. With fewer, starting a thread costs more than it saves.
_LEAST_WALKS_FOR_A_THREAD = 100_000

_REGRESSIONS = ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
_OUTPUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **dict.fromkeys((*_REGRESSIONS, "lambdarank", "rank_xendcg", "custom"), lambda sums: sums),
    **{f"{name} sqrt": lambda sums: sums * np.abs(sums) for name in _REGRESSIONS},
    **dict.fromkeys(("poisson", "gamma", "tweedie"), np.exp),
    "cross_entropy": lambda sums: 1 / (1 + np.exp(-sums)),
    "cross_entropy_lambda": lambda sums: np.log1p(np.exp(sums)),
}


class Forest:
    """A LightGBM model with one output, numerical splits and constant leaves. Others raise BadForestError.

    It never changes, so threads may share it.
    """

    def __init__(self, packed: Packed) -> None:
        self._packed = packed
        self._output = _output_of(str(packed.objective[0]))
        self._rank_type = np.min_scalar_type(int(np.diff(packed.threshold_starts).max()))
        self.feature_names: list[str] = packed.feature_names.tolist()

    @classmethod
    def from_lightgbm(cls, booster: Any) -> Self:
        """The trees that `booster.predict` uses: those up to `best_iteration`, if it has one."""
        return cls.from_text(booster.model_to_string())

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From the text of `save_model` or `model_to_string`, without importing LightGBM."""
        return cls(pack(read_trees(text)))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Map a file written by `save`, and check it. It must not be rewritten in place while in use."""
        return cls(load_packed(Path(path)))

    def save(self, path: str | Path) -> None:
        save_packed(self._packed, Path(path))

    def predict(self, X: Any, threads: int = 1) -> np.ndarray:
        """One float64 for each row of an array or DataFrame. `threads` below 1 means one for each core."""
        rows = self._as_rows(X)
        if threads < 1:
            threads = os.cpu_count() or 1
        walks = len(rows) * (len(self._packed.leaf_starts) - 1)
        threads = max(1, min(threads, walks // _LEAST_WALKS_FOR_A_THREAD))
        count = threads * max(1, -(-len(rows) // (threads * BLOCK_ROWS)))
        blocks = [rows[a:b] for a, b in pairwise(len(rows) * k // count for k in range(count + 1))]
        if threads == 1:
            sums = list(map(self._sum_trees, blocks))
        else:
            with ThreadPoolExecutor(threads) as pool:
                sums = list(pool.map(self._sum_trees, blocks))
        return self._output(np.concatenate(sums) / self._packed.divisor[0])

    def _sum_trees(self, rows: np.ndarray) -> np.ndarray:
        packed = self._packed
        values = np.array(rows.T, np.float64, order="C")
        ranks = np.empty((len(packed.features), len(rows)), self._rank_type)
        rank_values(values, packed.features, packed.rules, packed.thresholds, packed.threshold_starts, ranks)
        sums = np.zeros(len(rows))
        add_leaves(packed.nodes, packed.leaf_values, packed.leaf_starts, packed.shifts, ranks.ravel(), sums)
        return sums

    def _as_rows(self, X: Any) -> np.ndarray:
        """Convert as LightGBM does, since rounding can move a value across a threshold."""
        if hasattr(X, "iloc") and X.ndim == 2:
            X = self._frame_values(X)
        if np.ma.isMaskedArray(X):
            raise ValueError("a masked array's hidden values would be used; pass X.filled(np.nan)")
        rows = np.asarray(X)
        if rows.ndim != 2 or rows.shape[1] != len(self.feature_names):
            raise ValueError(f"the model takes shape (rows, {len(self.feature_names)}), not {rows.shape}")
        return rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)

    def _frame_values(self, frame: Any) -> np.ndarray:
        names = [str(name).replace(" ", "_") for name in frame.columns]
        if names != self.feature_names and sorted(names) == sorted(self.feature_names):
            raise ValueError(f"the columns are in another order than the model's: {self.feature_names}")
        if others := [str(name) for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(f"the columns {others} are not numbers")
        precision = np.result_type(np.float32, *(dtype.type for dtype in frame.dtypes))
        return frame.to_numpy(precision, na_value=np.nan)


def _output_of(objective: str) -> Callable[[np.ndarray], np.ndarray]:
    """What turns the sum of the trees into a prediction."""
    if match := re.fullmatch(r"binary sigmoid:(\d+\.?\d*(e[-+]\d+)?)", objective):
        slope = float(match[1])
        return lambda sums: 1 / (1 + np.exp(-slope * sums))
    if objective not in _OUTPUTS:
        raise BadForestError(f"Forest does not know the objective {objective!r}; use LightGBM's own predict")
    return _OUTPUTS[objective]
