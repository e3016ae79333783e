"""The paper's corrector: one LightGBM model for each variable and level, served without LightGBM."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.profiles.columns import FEATURES, SHAPE, VARIABLES, Columns, Floats, level_features
from opsd.science.grids import PRESSURE_LEVELS

# Ten times the text of a model of the paper's size.
_MAX_TEXT_BYTES = 500_000_000


class Trees:
    def __init__(self, folder: Path) -> None:
        from opsd.science.forest import Forest

        self._forests = {}
        for variable, level in np.ndindex(SHAPE):
            mapped = packed_path(folder, variable, level)
            forest = (
                Forest.load(mapped)
                if mapped.exists()
                else Forest.from_text(read_text(folder, variable, level))
            )
            if tuple(forest.feature_names) != FEATURES:
                raise ValueError(f"{mapped.stem} was trained on other features")
            self._forests[variable, level] = forest

    def corrections(self, columns: Columns, wanted: NDArray[np.bool_], threads: int) -> Floats:
        result = np.zeros_like(columns.profiles)
        for level in np.flatnonzero(wanted.any(axis=0)):
            above_ground = np.isfinite(columns.profiles[0, level])
            rows = level_features(columns.profiles[:, level], columns.surface)[above_ground]
            for variable in np.flatnonzero(wanted[:, level]):
                result[variable, level, above_ground] = self._forests[variable, level].predict(
                    rows, threads=threads
                )
        return result


def text_path(folder: Path, variable: int, level: int) -> Path:
    return folder / f"{_name(variable, level)}.txt.gz"


def packed_path(folder: Path, variable: int, level: int) -> Path:
    """Where a large model keeps a second form of itself, which loads by memory map."""
    return folder / f"{_name(variable, level)}.forest"


def read_text(folder: Path, variable: int, level: int) -> str:
    """A model in LightGBM's own text format."""
    path = text_path(folder, variable, level)
    with gzip.open(path) as stream:
        text = stream.read(_MAX_TEXT_BYTES + 1)
    if len(text) > _MAX_TEXT_BYTES:
        raise ValueError(f"{path.name} unpacks to more than {_MAX_TEXT_BYTES:,} bytes")
    return text.decode()


def _name(variable: int, level: int) -> str:
    return f"{VARIABLES[variable]}_{PRESSURE_LEVELS[level]:04.0f}"
