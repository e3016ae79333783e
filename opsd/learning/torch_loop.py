"""The training loop of every network: AdamW under a schedule, keeping the weights that validate best."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from opsd.errors import OpsdError
from opsd.storage.atomic import replacing

Batch = TypeVar("Batch")
_WARM_UP_SHARE = 0.05
# The rate falls by 15 % after every third epoch in a row without a gain.
_PLATEAU: dict[str, Any] = {"factor": 0.85, "patience": 2, "threshold": 0, "min_lr": 1e-6, "eps": 0}


@dataclass(frozen=True, kw_only=True)
class Plan:
    epochs: int
    batches_per_epoch: int
    rate: float
    weight_decay: float = 0
    # "cosine" and "linear" rise over the first twentieth of the steps, and then fall.
    schedule: Literal["cosine", "linear", "plateau"] = "cosine"
    # Stop after this many epochs without a gain.
    patience: float = math.inf
    max_gradient_norm: float | None = None
    # If set, validate and keep a running mean of the weights, over about this share of the steps.
    averaging: float | None = None
    # Whether the starting weights compete, as epoch 0. Fine-tuning then never makes a model worse.
    validate_start: bool = False
    # These two are used only where the hardware has them.
    cuda: bool = False
    bfloat16: bool = False
    seed: int = 0

    @property
    def steps(self) -> int:
        return self.epochs * self.batches_per_epoch


class Loop:
    """Trains `network` in place, from the weights that it has."""

    def __init__(self, network: nn.Module, plan: Plan) -> None:
        self.plan = plan
        self.device = "cuda" if plan.cuda and torch.cuda.is_available() else "cpu"
        self.network = network.to(self.device)
        # The validation error after each epoch so far.
        self.errors: list[float] = []
        self.best_epoch = 0
        self._least_error = math.inf
        self._best_weights: dict[str, Any] = {}
        self._bfloat16 = plan.bfloat16 and _has_bfloat16(self.device)
        self._optimiser = torch.optim.AdamW(
            network.parameters(), plan.rate, weight_decay=plan.weight_decay, fused=True
        )
        self._scheduler = _scheduler(self._optimiser, plan)
        self._mean = _running_mean(network, plan)
        self._candidate = self._mean.module if self._mean else network

    def run(
        self,
        batches: Callable[[np.random.Generator], Iterable[Batch]],
        loss: Callable[[Batch], Tensor],
        validate: Callable[[Any], float],
        checkpoint: Path | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        """Leave the network on the CPU, in evaluation mode, with the weights of its best epoch.

        `batches` gives one epoch's, and `validate` the error of the network that it is given. A run that
        finds its `checkpoint` goes on from there, and ends with the weights of one that never stopped.
        """
        if checkpoint and checkpoint.exists():
            self._restore(checkpoint)
        elif self.plan.validate_start:
            self._validate(validate, epoch=0)
        while self._goes_on():
            random = np.random.default_rng([self.plan.seed, len(self.errors)])
            with torch.random.fork_rng(devices=[]), torch.backends.cudnn.flags(True, deterministic=True):
                torch.manual_seed(int(random.spawn(1)[0].integers(1 << 32)))
                self._train_epoch(batches(random), loss, progress)
                self.errors.append(self._validate(validate, epoch=len(self.errors) + 1))
            if isinstance(self._scheduler, ReduceLROnPlateau):
                self._scheduler.step(self.errors[-1])
            if checkpoint:
                self._save(checkpoint)
        self.network.load_state_dict(self._best_weights)
        self.network.cpu().eval()

    def _goes_on(self) -> bool:
        epochs_without_gain = len(self.errors) - self.best_epoch
        return len(self.errors) < self.plan.epochs and epochs_without_gain < self.plan.patience

    def _train_epoch(
        self, batches: Iterable[Batch], loss: Callable[[Batch], Tensor], progress: Callable[[int, int], None]
    ) -> None:
        self.network.train()
        for step, batch in enumerate(batches, len(self.errors) * self.plan.batches_per_epoch + 1):
            with torch.autocast(self.device, torch.bfloat16, enabled=self._bfloat16):
                value = loss(batch)
            self._optimiser.zero_grad()
            value.backward()
            if self.plan.max_gradient_norm:
                nn.utils.clip_grad_norm_(self.network.parameters(), self.plan.max_gradient_norm)
            self._optimiser.step()
            if isinstance(self._scheduler, LambdaLR):
                self._scheduler.step()
            if self._mean:
                self._mean.update_parameters(self.network)
            progress(step, self.plan.steps)

    @torch.no_grad()
    def _validate(self, validate: Callable[[Any], float], epoch: int) -> float:
        error = float(validate(self._candidate.eval()))
        if not math.isfinite(error):
            raise OpsdError("training diverged; check the samples, or try a lower learning_rate")
        if error <= self._least_error:
            self._least_error = error
            self.best_epoch = epoch
            self._best_weights = copy.deepcopy(self._candidate.state_dict())
        return error

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimiser": self._optimiser, "scheduler": self._scheduler}
        return parts | ({"mean": self._mean} if self._mean else {})

    def _save(self, checkpoint: Path) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        state["record"] = self.errors, self.best_epoch, self._least_error, self._best_weights
        with replacing(checkpoint) as partial:
            torch.save(state, partial)

    def _restore(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, map_location=self.device, weights_only=True)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.errors, self.best_epoch, self._least_error, self._best_weights = state["record"]


def as_module(weights: Mapping[str, Any]) -> nn.Module:
    """Arrays named `layer.part` as parameters of the same names, for a network that is served in NumPy."""
    layers: dict[str, nn.ParameterDict] = {}
    for name, values in weights.items():
        layer, part = name.split(".")
        layers.setdefault(layer, nn.ParameterDict())[part] = nn.Parameter(torch.as_tensor(values).clone())
    return nn.ModuleDict(layers)


def _scheduler(optimiser: torch.optim.Optimizer, plan: Plan) -> LambdaLR | ReduceLROnPlateau:
    if plan.schedule == "plateau":
        return ReduceLROnPlateau(optimiser, **_PLATEAU)

    def share_of_rate(step: int) -> float:
        done = min((step + 0.5) / plan.steps, 1)
        rise = min(done / _WARM_UP_SHARE, 1)
        if plan.schedule == "linear":
            return min(rise, 1 + _WARM_UP_SHARE - done)
        return rise * (1 + math.cos(math.pi * done)) / 2

    return LambdaLR(optimiser, share_of_rate)


def _running_mean(network: nn.Module, plan: Plan) -> AveragedModel | None:
    if not plan.averaging:
        return None
    decay = max(1 - 1 / (plan.averaging * plan.steps), 0)
    mean = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay))
    # The first update is a copy, so this makes the mean begin at the starting weights.
    mean.update_parameters(network)
    return mean


def _has_bfloat16(device: str) -> bool:
    """Whether the hardware has it; emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
