"""SHAP values of the 81 models, from LightGBM's own contributions."""

from pathlib import Path

import lightgbm as lgb
import numpy as np
from numpy.typing import NDArray

from opsd.contract.training import TrainingJob
from opsd.pipelines.profiles.columns import FEATURES, SHAPE, Columns, level_features
from opsd.pipelines.profiles.model.trees import read_text

# Exact contributions visit every leaf for every row, so larger models are given fewer rows.
_LEAF_VISITS = 1_000_000
_ROWS = (30, 500)


def shap_by_level(folder: Path, columns: Columns, job: TrainingJob) -> NDArray[np.float64]:
    """Mean absolute contribution by variable, level and feature; NaN for a level with no column."""
    random = np.random.default_rng(job.seed)
    result = np.full((*SHAPE, len(FEATURES)), np.nan)
    for done, (variable, level) in enumerate(np.ndindex(SHAPE), 1):
        text = read_text(folder, variable, level)
        booster = lgb.Booster(model_str=text)
        leaves = booster.num_trees() * booster.params["num_leaves"]
        usable = np.flatnonzero(
            np.isfinite(columns.profiles[0, level]) & np.isfinite(columns.surface).all(axis=0)
        )
        chosen = random.permutation(usable)[: np.clip(_LEAF_VISITS // leaves, *_ROWS)]
        if chosen.size:
            rows = level_features(columns.profiles[:, level, chosen], columns.surface[:, chosen])
            result[variable, level] = np.abs(booster.predict(rows, pred_contrib=True))[:, :-1].mean(axis=0)
        job.progress("computing SHAP values", done, np.prod(SHAPE).item())
    return result
