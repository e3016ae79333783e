"""The default method: local estimates, corrected by a small network. Serving it needs no torch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from opsd.learning.scores import Z90
from opsd.pipelines.stations.filling.features import PROPOSALS, describe
from opsd.pipelines.stations.filling.record import Floats, Gap, Record

KIND = "local-corrector"


def one_thread() -> AbstractContextManager[object]:
    """A gap's matrices are so small that numpy's and scipy's thread pools only get in each other's way."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)


def forward(weights: Mapping[str, Any], columns: Any, library: Any = np) -> tuple[Any, Any]:
    """The correction and the log of its 90 % half-width, both in units of the scale.

    `library` is numpy or torch, so that training and serving share this one definition.
    """

    def layer(name: str, inputs: Any) -> Any:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def gelu(x: Any) -> Any:
        return x * (0.5 + 0.5 * library.tanh(0.85 * x))

    hidden = gelu(layer("first", columns / library.sqrt(1 + library.abs(columns))))
    hidden = hidden + gelu(layer("second", hidden))
    hidden = hidden + gelu(layer("third", hidden))
    output = layer("last", hidden)
    adopted = (output[:, :PROPOSALS] * columns[:, :PROPOSALS]).sum(1)
    return adopted + output[:, PROPOSALS], output[:, PROPOSALS + 1]


def apply(
    weights: Mapping[str, Floats], base: Floats, scale: Floats, columns: Floats
) -> tuple[Floats, Floats]:
    """The fill and its sigma, before calibration."""
    correction, log_width = forward(weights, columns)
    return base + scale * correction, scale * np.exp(log_width.clip(-5, 5)) / Z90


@dataclass(frozen=True)
class Corrector:
    weights: Mapping[str, Floats]

    def estimate(self, record: Record, gaps: Sequence[Gap]) -> Iterator[tuple[Floats, Floats]]:
        for gap in gaps:
            window, placed = record.window(gap)
            with one_thread():
                features = describe(window, placed, placed.hours)
                filled = apply(self.weights, features.base, features.scale, features.columns)
            yield filled
