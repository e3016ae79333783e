"""Training a site's network: Adam on an adaptive Huber loss, with a checkpoint after each epoch."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from opsd.learning.torch_loop import Loop, Plan
from opsd.pipelines.tropopause.model.interface import batches
from opsd.pipelines.tropopause.model.network import Network
from opsd.pipelines.tropopause.model.options import Options
from opsd.pipelines.tropopause.training.examples import Examples

_DELTA_RANGE = 0.25, 2.0


def fit_network(
    train: Examples, validation: Examples, seed: int, checkpoint: Path, progress: Callable[[int, int], None]
) -> Network:
    """Go on from the checkpoint, if any, and return the weights with the least validation error."""
    options = train.options
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Network(train.feature_count, options)
    if train.first_guess is not None:
        # The network starts as the first guess, less its mean error.
        torch.nn.init.constant_(network.value.bias, float(np.nanmean(train.targets(slice(None)))))  # type: ignore[arg-type]
    plan = Plan(
        epochs=options.epochs,
        batches_per_epoch=math.ceil(len(train) / options.batch_size),
        rate=options.learning_rate,
        schedule=options.schedule,
        patience=options.patience,
        validate_start=options.pretrained,
        cuda=options.device == "auto",
        bfloat16=options.precision == "auto",
        seed=seed,
    )
    loop = Loop(network, plan)

    def errors(examples: Examples, scenes: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Scaled errors (zero where unknown), the cells that are known, and the network's own log error."""
        target = torch.from_numpy(examples.targets(scenes)).to(loop.device)
        value, log_error = network(torch.from_numpy(examples.features(scenes)).to(loop.device))
        known = ~target.isnan()
        return (value - target.nan_to_num()) * known, known, log_error

    def loss(scenes: Any) -> Tensor:
        error, known, log_error = errors(train, scenes)
        total = value_loss(error, known, huber_delta(loop.errors), options)
        if options.learned_uncertainty:
            # The negative log-likelihood of a Laplace distribution.
            likelihood = error.detach().abs() * torch.exp(-log_error) + log_error
            total = total + (likelihood * known).sum() / known.sum()
        return total

    def mean_error(_: Network) -> float:
        absolute = sum(
            errors(validation, part)[0].abs().sum().item() for part in batches(len(validation), 32)
        )
        return absolute / np.isfinite(validation.stack.pressure).sum()

    def shuffled(random: np.random.Generator) -> Sequence[Any]:
        return np.array_split(random.permutation(len(train)), plan.batches_per_epoch)

    loop.run(shuffled, loss, mean_error, checkpoint, progress)
    return network


def huber_delta(validation_errors: Sequence[float]) -> float:
    """Huber's threshold follows the latest mean absolute error."""
    return float(np.clip(validation_errors[-1], *_DELTA_RANGE)) if validation_errors else 1.0


def value_loss(error: Tensor, known: Tensor, delta: float, options: Options) -> Tensor:
    """Huber's loss on the known cells, and if chosen the error of the step from each row to the next."""
    loss = functional.huber_loss(error, torch.zeros_like(error), reduction="sum", delta=delta)
    if options.gradient_loss:
        steps = error.diff(dim=-2) * (known[:, 1:] & known[:, :-1])
        # Huber's slope ends at delta, so this keeps the terms in proportion as it adapts.
        loss = loss + options.gradient_weight * delta * steps.abs().sum()
    return loss / known.sum()
