"""Train, apply, save and load the networks of a cascade."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opsd.learning.torch_loop import Loop, Plan
from opsd.pipelines.stations.filling.record import Floats
from opsd.pipelines.stations.paper.cascade import (
    STRIDE_HOURS,
    WINDOW_HOURS,
    Cascade,
    Predictor,
    Series,
    Stage,
)
from opsd.pipelines.stations.paper.networks import build_network, views_loss
from opsd.pipelines.stations.training.options import Options

_WINDOWS_PER_STEP = 32
_RATE = 3e-3
_CHECKS = 12
_LEAST_STEPS_BETWEEN_CHECKS = 50


@dataclass(frozen=True)
class SequenceModel:
    network: torch.nn.Module

    @torch.inference_mode()
    def __call__(self, drivers: Floats) -> Floats:
        side = (WINDOW_HOURS - STRIDE_HOURS) // 2
        padded = np.pad(drivers, ((side, side + -len(drivers) % STRIDE_HOURS), (0, 0)), mode="edge")
        windows = torch.from_numpy(padded).unfold(0, WINDOW_HOURS, STRIDE_HOURS).mT
        predicted = torch.cat([self.network(batch).mean(dim=0) for batch in windows.split(256)])
        return predicted[:, side:-side].flatten()[: len(drivers)].numpy()


def train_network(name: str, options: Options, seed: int, training: Series, validation: Series) -> Predictor:
    """The network as it was at the check where it did best on the validation hours."""
    drivers, target = torch.from_numpy(training.drivers), torch.from_numpy(training.target)
    starts = (torch.where(~target.isnan())[0] - WINDOW_HOURS // 2).clamp(0, len(target) - WINDOW_HOURS)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = build_network(name, drivers.shape[1], options.embedding)
    checks = min(max(options.steps // _LEAST_STEPS_BETWEEN_CHECKS, 1), _CHECKS)
    steps = round(options.steps / checks)

    def windows(random: np.random.Generator) -> Iterator[torch.Tensor]:
        for drawn in random.integers(len(starts), size=(steps, _WINDOWS_PER_STEP, 1)):
            yield starts[drawn] + torch.arange(WINDOW_HOURS)

    plan = Plan(
        epochs=checks, batches_per_epoch=steps, rate=_RATE, weight_decay=0.05, schedule="linear", seed=seed
    )
    Loop(network, plan).run(
        windows,
        lambda hours: views_loss(network(drivers[hours]), target[hours]),
        lambda candidate: np.nansum((SequenceModel(candidate)(validation.drivers) - validation.target) ** 2),
    )
    return SequenceModel(network)


def cascade_tensors(cascade: Cascade) -> dict[str, Floats]:
    tensors = {"mean": cascade.mean, "spread": cascade.spread}
    for name, stage in cascade.stages.items():
        if isinstance(stage.predict, SequenceModel):
            state = stage.predict.network.state_dict(prefix=f"{name}.")
            tensors |= {key: tensor.numpy() for key, tensor in state.items()}
    return tensors


def load_cascade(tensors: Mapping[str, Floats], details: Mapping[str, Any]) -> Cascade:
    stages = {}
    for name, drivers in details["drivers"].items():
        network = build_network("Transformer-CNN", len(drivers), details["embedding"])
        network.load_state_dict({key: torch.tensor(tensors[f"{name}.{key}"]) for key in network.state_dict()})
        stages[name] = Stage(drivers, SequenceModel(network.eval()))
    return Cascade(stages, tensors["mean"], tensors["spread"])
