"""Fitting the 81 LightGBM models, one level's binned samples at a time."""

import gzip
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np

from opsd.contract.training import TrainingJob
from opsd.pipelines.profiles.columns import FEATURES, SHAPE, Floats, level_features
from opsd.pipelines.profiles.model.trees import packed_path, text_path
from opsd.pipelines.profiles.training.chunks import (
    PROFILE_ROWS,
    RESIDUAL_ROWS,
    SURFACE_ROWS,
    Spool,
    read_rows,
)
from opsd.pipelines.profiles.training.matchups import Matchups
from opsd.pipelines.profiles.training.options import Options
from opsd.science.forest import Forest
from opsd.storage.atomic import write_atomically

# LightGBM's own default for the rows from which it finds the bins.
_BINNING_ROWS = 200_000
# Smaller models are parsed from their text in milliseconds.
_PACKED_FROM_BYTES = 500_000


@dataclass(frozen=True)
class Fit:
    """All that one model's fit needs, by value, so that it can run on another machine."""

    # A LightGBM dataset file: one byte for each value.
    binned: bytes
    residuals: Floats
    validation_rows: Floats
    validation_residuals: Floats
    parameters: dict[str, Any]


def fit(
    spool: Spool, validation: Matchups, folder: Path, out: Path, options: Options, job: TrainingJob
) -> dict[str, Any]:
    """Finished models wait in `folder`, and are not fitted again."""
    chosen = options.boosting(spool.size)
    parameters = {
        "objective": "l2",
        "num_iterations": chosen["trees"],
        "early_stopping_round": chosen["patience"],
        **{name: chosen[name] for name in ("num_leaves", "learning_rate", "min_data_in_leaf")},
        "feature_fraction": 0.8,
        "seed": job.seed,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "num_threads": options.threads,
        "verbosity": -1,
    }
    models = [(variable, level) for level, variable in np.ndindex(SHAPE[::-1])]
    wanted = [model for model in models if not text_path(folder, *model).exists()]
    results = job.map(fit_one, _fits(spool, validation, wanted, parameters, folder))
    for done, (model, text) in enumerate(zip(wanted, results, strict=True), len(models) - len(wanted) + 1):
        if len(text) >= _PACKED_FROM_BYTES:
            Forest.from_text(text).save(packed_path(folder, *model))
        write_atomically(text_path(folder, *model), gzip.compress(text.encode(), 6, mtime=0))
        job.progress("fitting LightGBM models", done, len(models))
    for model in models:
        for path in filter(Path.exists, (text_path(folder, *model), packed_path(folder, *model))):
            shutil.copyfile(path, out / path.name)
    return {"preset": options.preset, **chosen}


def fit_one(task: Fit) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "level.bin")
        path.write_bytes(task.binned)
        data = lgb.Dataset(path, params=task.parameters).construct()
    data.set_label(task.residuals)
    checks, parameters = [], task.parameters | {"early_stopping_round": 0}
    if task.parameters["early_stopping_round"] and task.validation_residuals.size:
        checks = [data.create_valid(task.validation_rows, task.validation_residuals)]
        parameters = task.parameters
    return lgb.train(parameters, data, valid_sets=checks).model_to_string()


class _ChunkAtLevel(lgb.Sequence):
    """Hands LightGBM a chunk's rows in one batch, which it bins before asking for the next."""

    def __init__(self, chunk: Path, level: int) -> None:
        self._chunk, self._level = chunk, level
        self.batch_size = self.residuals().shape[1]

    def __len__(self) -> int:
        return self.batch_size

    def __getitem__(self, rows: Any) -> Floats:
        values = self._read([*PROFILE_ROWS[:, self._level], *SURFACE_ROWS])
        return np.ascontiguousarray(values.T[rows])

    def residuals(self) -> Floats:
        return self._read(RESIDUAL_ROWS[:, self._level])

    def _read(self, rows: Any) -> Floats:
        known = np.isfinite(read_rows(self._chunk, RESIDUAL_ROWS[:, self._level])).all(axis=0)
        return read_rows(self._chunk, rows)[:, known]


def _fits(
    spool: Spool,
    validation: Matchups,
    models: list[tuple[int, int]],
    parameters: dict[str, Any],
    folder: Path,
) -> Iterator[Fit]:
    for level, group in groupby(models, lambda model: model[1]):
        chunks = [chunk for path in spool.chunks if len(chunk := _ChunkAtLevel(path, level))]
        binned = _binned(chunks, parameters, folder / "level.bin")
        errors = validation.reference[:, level] - validation.profiles[:, level]
        known = np.isfinite(errors).all(axis=0) & ~validation.is_sounding
        rows = level_features(validation.profiles[:, level], validation.surface)[known]
        for variable, _ in group:
            yield Fit(binned, _residuals(chunks, variable), rows, errors[variable, known], parameters)


def _residuals(chunks: list[_ChunkAtLevel], variable: int) -> Floats:
    return np.concatenate([c.residuals()[variable].copy() for c in chunks] or [np.zeros(1, np.float32)])


def _binned(chunks: list[_ChunkAtLevel], parameters: dict[str, Any], path: Path) -> bytes:
    """A level that lies below the ground everywhere gets one row of zeros, and so a model of zero."""
    step = sum(map(len, chunks)) // _BINNING_ROWS + 1
    sample = np.vstack([chunk[::step] for chunk in chunks] or [np.zeros(len(FEATURES), np.float32)])
    data = lgb.Dataset(sample, np.zeros(len(sample)), feature_name=list(FEATURES), params=parameters)
    if step > 1:
        data = lgb.Dataset(list(chunks), reference=data, feature_name=list(FEATURES), params=parameters)
    # LightGBM does not overwrite.
    path.unlink(missing_ok=True)
    data.save_binary(path)
    return path.read_bytes()
