"""A small network that corrects a whole column at once. It is trained in torch and served in NumPy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from opsd.pipelines.profiles.columns import SHAPE, SURFACE_FEATURES, Columns, Floats

WEIGHTS_FILE = "network.safetensors"
OUTPUTS = SHAPE[0] * SHAPE[1]
INPUTS = OUTPUTS + len(SURFACE_FEATURES)
# Unlike trees, a network extrapolates without bound; its inputs stop at this many standard deviations.
_INPUT_LIMIT = 6
_BLOCK = 4096


class Network:
    def __init__(self, folder: Path) -> None:
        # In double precision a column's result does not depend on which others share its block.
        self._tensors = {name: t.astype(np.float64) for name, t in load_file(folder / WEIGHTS_FILE).items()}
        if not np.isfinite(self._predict(np.zeros((1, INPUTS), np.float32)).reshape(SHAPE)).all():
            raise ValueError("its weights are not finite")

    def corrections(self, columns: Columns, wanted: NDArray[np.bool_], threads: int) -> Floats:
        rows = column_features(columns)
        result = np.empty((OUTPUTS, len(rows)), np.float32)
        for start in range(0, len(rows), _BLOCK):
            result[:, start : start + _BLOCK] = self._predict(rows[start : start + _BLOCK]).T
        return result.reshape(columns.profiles.shape)

    def _predict(self, rows: Floats) -> NDArray[np.float64]:
        tensors = self._tensors
        return (
            forward(tensors, standardised(tensors, rows)) * tensors["output_scale"] + tensors["output_mean"]
        )


def column_features(columns: Columns) -> Floats:
    return np.vstack([columns.profiles.reshape(OUTPUTS, len(columns)), columns.surface]).T


def standardised(scaling: Mapping[str, Any], rows: Floats) -> NDArray[Any]:
    """Levels below the ground become zero, the training mean."""
    scaled = (rows - scaling["input_mean"]) / scaling["input_scale"]
    return np.nan_to_num(scaled.clip(-_INPUT_LIMIT, _INPUT_LIMIT), copy=False)


def layer_shapes(width: int) -> dict[str, tuple[int, int]]:
    return {
        "first": (INPUTS, width),
        "second": (width, width),
        "last": (width, OUTPUTS),
        "skip": (INPUTS, OUTPUTS),
    }


def forward(tensors: Mapping[str, Any], inputs: Any) -> Any:
    """Two rectified layers beside a linear path, for NumPy arrays and torch tensors alike."""

    def layer(name: str, values: Any) -> Any:
        return values @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    hidden = layer("second", layer("first", inputs).clip(min=0)).clip(min=0)
    return layer("last", hidden) + layer("skip", inputs)
