"""Fitting the whole-column network, one chunk of the spool at a time."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from opsd.contract.training import TrainingJob
from opsd.learning.torch_loop import Loop, Plan, as_module
from opsd.pipelines.profiles.columns import Floats
from opsd.pipelines.profiles.model.network import (
    OUTPUTS,
    WEIGHTS_FILE,
    column_features,
    forward,
    layer_shapes,
    standardised,
)
from opsd.pipelines.profiles.training.chunks import (
    PROFILE_ROWS,
    RESIDUAL_ROWS,
    SURFACE_ROWS,
    Spool,
    read_rows,
)
from opsd.pipelines.profiles.training.matchups import Matchups
from opsd.pipelines.profiles.training.options import Options

_BATCH = 256
_PEAK_RATE = 2e-3
_WEIGHT_DECAY = 0.1
# The default number of epochs shows the network about this many columns, within these bounds.
_COLUMNS_SHOWN = 5_000_000
_EPOCHS = (3, 20)
_INPUT_ROWS = np.r_[PROFILE_ROWS.ravel(), SURFACE_ROWS]

Tensors = dict[str, torch.Tensor]


def fit(
    spool: Spool, validation: Matchups, folder: Path, out: Path, options: Options, job: TrainingJob
) -> dict[str, Any]:
    """Keeps the epoch that does best on validation. A checkpoint in `folder` follows every epoch."""
    if options.threads:
        torch.set_num_threads(options.threads)
    epochs = options.epochs or int(np.clip(_COLUMNS_SHOWN // spool.size, *_EPOCHS))
    input_mean, input_scale = _moments(spool, _INPUT_ROWS)
    # Each residual is learned in units of its own spread, so that every variable and level counts alike.
    output_mean, output_scale = _moments(spool, RESIDUAL_ROWS.ravel())
    scaling = {"input_mean": input_mean, "input_scale": input_scale}
    scaling |= {"output_mean": output_mean, "output_scale": output_scale}

    def examples(inputs: Floats, residuals: Floats) -> tuple[torch.Tensor, ...]:
        targets = (residuals - output_mean) / output_scale
        return torch.from_numpy(standardised(scaling, inputs)), torch.from_numpy(targets)

    nodes = validation.take(~validation.is_sounding)
    check = examples(column_features(nodes), (nodes.reference - nodes.profiles).reshape(OUTPUTS, -1).T)

    def batches(random: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        for index in random.permutation(len(spool.chunks)):
            inputs = read_rows(spool.chunks[index], _INPUT_ROWS).T
            residuals = read_rows(spool.chunks[index], RESIDUAL_ROWS.ravel()).T
            order = random.permutation(len(inputs))
            tensors = examples(inputs[order], residuals[order])
            yield from zip(*(tensor.split(_BATCH) for tensor in tensors), strict=True)

    network = as_module(_initial_weights(options.width, job.seed))
    weights: Tensors = dict(network.named_parameters())
    plan = Plan(
        epochs=epochs,
        batches_per_epoch=sum(math.ceil(size / _BATCH) for size in spool.sizes),
        rate=_PEAK_RATE,
        weight_decay=_WEIGHT_DECAY,
        seed=job.seed,
    )
    loop = Loop(network, plan)
    loop.run(
        batches,
        lambda batch: _loss(weights, *batch),
        lambda _: _loss(weights, *check).item(),
        folder / "checkpoint.pt",
        partial(job.progress, "fitting the network"),
    )
    tensors = network.state_dict() | {name: torch.from_numpy(values) for name, values in scaling.items()}
    save_file(tensors, out / WEIGHTS_FILE)
    return {"width": options.width, "epochs": epochs, "best_epoch": loop.best_epoch}


def _moments(spool: Spool, rows: Any) -> tuple[Floats, Floats]:
    """Mean and standard deviation of each row; the latter is 1 where a row is constant or empty."""
    count, total, squares = np.zeros((3, len(rows)))
    for chunk in spool.chunks:
        values = read_rows(chunk, rows).astype(np.float64)
        count += np.isfinite(values).sum(axis=1)
        total += np.nansum(values, axis=1)
        squares += np.nansum(values**2, axis=1)
    mean, mean_square = total / count.clip(min=1), squares / count.clip(min=1)
    variance = mean_square - mean**2
    return mean.astype(np.float32), np.sqrt(
        np.where(variance > 1e-12 * mean_square, variance, 1), dtype=np.float32
    )


def _initial_weights(width: int, seed: int) -> Tensors:
    """The output layers start at zero, so the network starts as a plain removal of bias."""
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, (inputs, outputs) in layer_shapes(width).items():
        spread = 0 if name in ("last", "skip") else inputs**-0.5
        weights[f"{name}.weight"] = spread * torch.randn(inputs, outputs, generator=generator)
        weights[f"{name}.bias"] = torch.zeros(outputs)
    return weights


def _loss(weights: Tensors, inputs: torch.Tensor, residuals: torch.Tensor) -> torch.Tensor:
    errors = (forward(weights, inputs) - residuals.nan_to_num()) * residuals.isfinite()
    return errors.square().sum() / max(errors.numel(), 1)
