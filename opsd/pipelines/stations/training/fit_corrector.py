"""Train the corrector on artificial gaps."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from opsd.contract.training import TrainingJob
from opsd.digests import fingerprint
from opsd.errors import OpsdError
from opsd.learning.torch_loop import Loop, Plan, as_module
from opsd.pipelines.stations.filling import corrector, features
from opsd.pipelines.stations.filling.calibration import Calibration
from opsd.pipelines.stations.filling.record import Floats, Record
from opsd.pipelines.stations.training.artificial_gaps import Examples, exercises, join
from opsd.pipelines.stations.training.history import History
from opsd.pipelines.stations.training.options import Options
from opsd.storage.atomic import replacing

_GAPS_PER_BATCH = 2500
_ROWS_PER_STEP = 512
# Beyond this many local sigmas an error counts linearly, so that a few faults do not rule the fit.
_OUTLIER = 6.0
# The learning rate and the weight decay. Strong decay serves new stations, but would undo the pretraining.
_FRESH, _TUNING = (2e-3, 0.6), (7e-4, 0.1)
Weights = dict[str, Floats]
# A record, the hours that may be hidden, how many gaps, their seed, and the share with fewer sensors.
_Order = tuple[Record, NDArray[np.bool_], int, tuple[int, ...], float]


def _make_batch(order: _Order) -> dict[str, NDArray]:
    with corrector.one_thread():
        made = [Examples.of(exercise, number) for number, exercise in enumerate(exercises(*order))]
    # safetensors writes memory as it lies, whatever the order of its axes.
    return {name: np.ascontiguousarray(field) for name, field in join(made).items()} if made else {}


def _batch_file(order: _Order, folder: Path) -> Path:
    record, eligible, *rest = order
    place = record.first_hour, record.latitude, record.longitude
    return folder / f"gaps-{fingerprint(record.values, eligible, place, features.VERSION, rest)}.safetensors"


def draw_examples(
    stations: Sequence[History], validating: bool, options: Options, job: TrainingJob
) -> Examples:
    """Examples from the training or the validation months. Each batch is kept, so a killed run resumes."""
    gaps = options.validation_gaps if validating else options.gaps
    thinning = 0.3 if len(stations) > 1 else 0.1
    orders: list[_Order] = []
    for station in stations:
        record = station.known if validating else station.training
        for first in range(0, gaps, _GAPS_PER_BATCH):
            seed = (job.seed, validating, first, abs(record.first_hour))
            count = min(_GAPS_PER_BATCH, gaps - first)
            orders.append((record, station.validating == validating, count, seed, thinning))
    files = [_batch_file(order, job.work_dir) for order in orders]
    lacking = [k for k, file in enumerate(files) if not file.exists()]
    stage = "validation" if validating else "training"
    for k, batch in zip(lacking, job.map(_make_batch, [orders[k] for k in lacking]), strict=True):
        with replacing(files[k]) as unfinished:
            save_file(batch, unfinished)
        job.progress(f"making {stage} gaps", k + 1, len(orders))
    batches = [Examples(**batch) for batch in map(load_file, files) if batch]
    if not batches:
        raise OpsdError(f"the {stage} months hold too few measurements; give a longer range")
    for k, batch in enumerate(batches):
        batch.gap[:] += k * _GAPS_PER_BATCH
    return Examples(**join(batches))


def fresh_weights(width: int, seed: int) -> Weights:
    """A network that, at first, leaves the local estimates as they are."""
    random = np.random.default_rng(seed)
    shapes = {"first": (width, features.COLUMNS), "second": (width, width), "third": (width, width)}
    matrices = {name: random.normal(0, 0.6 / np.sqrt(shape[1]), shape) for name, shape in shapes.items()}
    matrices["last"] = np.zeros((features.PROPOSALS + 2, width))
    weights = {f"{name}.weight": matrix for name, matrix in matrices.items()}
    weights |= {f"{name}.bias": np.zeros(len(matrix)) for name, matrix in matrices.items()}
    return {name: values.astype(np.float32) for name, values in weights.items()}


class _Tensors:
    """Examples as tensors."""

    def __init__(self, examples: Examples) -> None:
        self.columns = torch.from_numpy(examples.columns)
        self.needed = torch.from_numpy((examples.truth - examples.base) / examples.scale).float()
        # The hours of one gap tell less than as many separate gaps.
        weight = np.bincount(examples.gap)[examples.gap] ** -0.5
        self.weight = torch.from_numpy(weight / weight.mean()).float()

    def loss(self, weights: Mapping[str, torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
        correction, log_width = corrector.forward(weights, self.columns[rows].float(), torch)
        error = torch.nn.functional.huber_loss(
            correction, self.needed[rows], reduction="none", delta=_OUTLIER
        )
        # Calm hours count more, or the noise of learning the rough ones would swamp them.
        error = error / log_width.detach().exp().clamp(0.05, 4)
        # The pinball loss makes the width the 90th percentile of the error.
        excess = ((correction.detach() - self.needed[rows]).abs() + 0.01).log() - log_width
        return (self.weight[rows] * (error + torch.maximum(0.9 * excess, -0.1 * excess))).sum()

    def mean_loss(self, network: torch.nn.Module) -> float:
        weights = dict(network.named_parameters())
        total = sum(float(self.loss(weights, rows)) for rows in torch.arange(len(self.needed)).split(4096))
        return total / len(self.needed)


def fit_weights(
    start: Weights | None, training: Examples, validation: Examples, options: Options, job: TrainingJob
) -> tuple[Weights, int]:
    """The weights that do best on the validation gaps, and their epoch; 0 means that `start` was kept."""
    rate, weight_decay = _TUNING if start else _FRESH
    start = start or fresh_weights(options.width, job.seed)
    network = as_module(start)
    weights = dict(network.named_parameters())
    tensors = _Tensors(training)
    plan = Plan(
        epochs=options.epochs,
        batches_per_epoch=math.ceil(len(training.truth) / _ROWS_PER_STEP),
        rate=rate,
        weight_decay=weight_decay,
        schedule="linear",
        max_gradient_norm=1,
        averaging=0.1,
        validate_start=True,
        seed=job.seed,
    )
    loop = Loop(network, plan)
    loop.run(
        lambda _: torch.randperm(len(training.truth)).split(_ROWS_PER_STEP),
        lambda rows: tensors.loss(weights, rows) / _ROWS_PER_STEP,
        _Tensors(validation).mean_loss,
        job.work_dir / f"{fingerprint(start, plan, vars(training), vars(validation))}.checkpoint",
        partial(job.progress, "training the corrector"),
    )
    return {name: values.numpy() for name, values in network.state_dict().items()}, loop.best_epoch


def predict(weights: Weights, examples: Examples) -> Floats:
    """The value and sigma of every example."""
    blocks = (slice(first, first + 8192) for first in range(0, len(examples.base), 8192))
    return np.hstack(
        [
            corrector.apply(weights, examples.base[x], examples.scale[x], examples.columns[x].astype("f4"))
            for x in blocks
        ]
    )


def calibrate(weights: Weights, validation: Examples) -> Calibration:
    value, sigma = predict(weights, validation)
    return Calibration.fit(validation, value, sigma, blend=True)
