"""Training a network: Adam on an adaptive Huber loss, with a checkpoint after each epoch."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from opsd.errors import OpsdError
from opsd.pipelines.tropopause.model.network import Network
from opsd.pipelines.tropopause.model.options import Options
from opsd.pipelines.tropopause.model.samples import Stack, batches
from opsd.pipelines.tropopause.model.statistics import Statistics, feature_names

_DELTA_RANGE = 0.25, 2.0
_PLATEAU_FACTOR, _PLATEAU_EPOCHS, _LEAST_RATE = 0.85, 3, 1e-6
_WARM_UP_SHARE = 0.05


@dataclass
class History:
    """The validation results of each epoch so far, from which the paper's three rules follow."""

    losses: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    @property
    def delta(self) -> float:
        """Huber's threshold follows the current mean absolute error."""
        return float(np.clip(self.errors[-1], *_DELTA_RANGE)) if self.errors else 1.0

    @property
    def epochs_without_gain(self) -> int:
        return len(self.losses) - 1 - int(np.argmin(self.losses)) if self.losses else 0

    def plateau_rate(self, initial: float) -> float:
        """The rate is cut after every third epoch in a row in which the loss did not fall."""
        stalls = (History(self.losses[: end + 1]).epochs_without_gain for end in range(len(self.losses)))
        cuts = sum(stall > 0 and stall % _PLATEAU_EPOCHS == 0 for stall in stalls)
        return max(initial * _PLATEAU_FACTOR**cuts, _LEAST_RATE)


def value_loss(error: Tensor, known: Tensor, delta: float, options: Options) -> Tensor:
    """Huber's loss on the known cells, and if chosen the error of the step from each row to the next."""
    loss = functional.huber_loss(error, torch.zeros_like(error), reduction="sum", delta=delta)
    if options.gradient_loss:
        steps = error.diff(dim=-2) * (known[:, 1:] & known[:, :-1])
        # Huber's slope ends at delta, so this keeps the terms in proportion as it adapts.
        loss = loss + options.gradient_weight * delta * steps.abs().sum()
    return loss / known.sum()


class Descent:
    def __init__(self, train: Stack, statistics: Statistics, options: Options, seed: int) -> None:
        self.train, self.statistics, self.options, self.seed = train, statistics, options, seed
        self.device = "cuda" if options.device == "auto" and torch.cuda.is_available() else "cpu"
        self.bfloat16 = options.precision == "auto" and _has_bfloat16(self.device)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.network = Network(len(feature_names(train.channels, options)), options).to(self.device)
        self.optimiser = torch.optim.Adam(self.network.parameters(), options.learning_rate, fused=True)
        self.history = History()
        self.best: dict[str, Any] = {}

    def run(self, validation: Stack, checkpoint: Path, progress: Callable[[int, int], None]) -> Network:
        """Go on from the checkpoint, if any, and return the weights with the least validation error."""
        if checkpoint.exists():
            self._restore(checkpoint)
        history, options = self.history, self.options
        while len(history.losses) < options.epochs and history.epochs_without_gain < options.patience:
            with torch.backends.cudnn.flags(enabled=True, deterministic=True):
                self._train_epoch(progress)
                self._validate(validation)
            self._save(checkpoint)
        self.network.load_state_dict(self.best)
        return self.network.cpu().eval()

    def _train_epoch(self, progress: Callable[[int, int], None]) -> None:
        options, epoch, delta = self.options, len(self.history.losses), self.history.delta
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train))
        parts = np.array_split(order, math.ceil(len(order) / options.batch_size))
        steps = options.epochs * len(parts)
        plateau_rate = self.history.plateau_rate(options.learning_rate)
        self.network.train()
        for step, part in enumerate(parts, epoch * len(parts)):
            cosine_rate = options.learning_rate * _cosine((step + 0.5) / steps)
            self.optimiser.param_groups[0]["lr"] = (
                cosine_rate if options.schedule == "cosine" else plateau_rate
            )
            error, known, log_error = self._errors(self.train, part)
            loss = value_loss(error, known, delta, options)
            if options.learned_uncertainty:
                # The negative log-likelihood of a Laplace distribution.
                likelihood = error.detach().abs() * torch.exp(-log_error) + log_error
                loss = loss + (likelihood * known).sum() / known.sum()
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            progress(step + 1, steps)

    @torch.no_grad()
    def _validate(self, validation: Stack) -> None:
        self.network.eval()
        loss = absolute = count = 0.0
        for part in batches(len(validation), 32):
            error, known, _ = self._errors(validation, part)
            cells = known.sum().item()
            loss += value_loss(error, known, self.history.delta, self.options).item() * cells
            absolute += error.abs().sum().item()
            count += cells
        if not math.isfinite(loss):
            raise OpsdError("training diverged; try again with a lower learning_rate")
        if absolute / count < min(self.history.errors, default=math.inf):
            self.best = copy.deepcopy(self.network.state_dict())
        self.history.losses.append(loss / count)
        self.history.errors.append(absolute / count)

    def _errors(self, stack: Stack, part: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Scaled errors (zero where unknown), the cells that are known, and the network's own log error."""
        features = self.statistics.features(stack.brightness[part], stack.times[part], self.options)
        target = torch.from_numpy(self.statistics.targets(stack.pressure[part])).to(self.device)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
            value, log_error = self.network(torch.from_numpy(features).to(self.device))
        known = ~target.isnan()
        return (value - target.nan_to_num()) * known, known, log_error

    def _save(self, checkpoint: Path) -> None:
        state = {"network": self.network.state_dict(), "optimiser": self.optimiser.state_dict()}
        partial = checkpoint.with_suffix(".partial")
        torch.save(state | {"best": self.best, "history": vars(self.history)}, partial)
        partial.replace(checkpoint)

    def _restore(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, map_location=self.device, weights_only=True)
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.best, self.history = state["best"], History(**state["history"])


def _cosine(done: float) -> float:
    return min(done / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * done)) / 2


def _has_bfloat16(device: str) -> bool:
    """Whether the hardware has it; emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
