"""How far to trust a method over a straight line, and how wide its intervals are, by kind of gap."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from opsd.learning.scores import Z90
from opsd.pipelines.stations.filling.record import Floats, Gap, Indices, Record
from opsd.pipelines.stations.variables import TARGETS

_LENGTH_LIMITS = (2, 12, 72)
LENGTH_CLASSES = ("1-2 h", "3-12 h", "13-72 h", "longer", "open end")
_SHAPE = (len(TARGETS), 2 * len(LENGTH_CLASSES))
# A kind of gap with this many trials gets half its own interval and half its variable's.
_PRIOR_GAPS = 40
# Soil water errs in spells that a few validation months miss, so their 90th percentile is too narrow.
_SOIL_WATER_LEVEL = 0.93


def kind_of(record: Record, gap: Gap) -> int:
    """The index of the gap's length class; after those, the same again for an outage."""
    measured = ~np.isnan(record.values[gap.target])
    closed = measured[: gap.start].any() and measured[gap.stop :].any()
    length = np.searchsorted(_LENGTH_LIMITS, gap.stop - gap.start) if closed else len(LENGTH_CLASSES) - 1
    outage = np.isnan(record.values[:, gap.start : gap.stop]).all(axis=0).mean() > 0.5
    return int(length + outage * len(LENGTH_CLASSES))


@dataclass(frozen=True)
class Trials:
    """Hidden hours, a row each. `gap` numbers the gaps, since the hours of one err together."""

    target: Indices
    kind: Indices
    gap: Indices
    truth: Floats
    line: Floats


@dataclass(frozen=True)
class Calibration:
    """By target and kind of gap: the method's share beside the straight line's, and a factor on its sigma."""

    share: Floats
    factor: Floats

    def __post_init__(self) -> None:
        if {self.share.shape, self.factor.shape} != {_SHAPE}:
            raise ValueError("its calibration is for other variables or kinds of gap")

    @classmethod
    def neutral(cls) -> Self:
        return cls(np.ones(_SHAPE), np.ones(_SHAPE))

    @classmethod
    def fit(cls, trials: Trials, value: Floats, sigma: Floats, blend: bool) -> Self:
        fitted = cls.neutral()
        for target in np.unique(trials.target):
            own = trials.target == target
            kind, gap = trials.kind[own], trials.gap[own]
            offered, needed = (value - trials.line)[own], (trials.truth - trials.line)[own]
            groups = [kind == k for k in range(_SHAPE[1])]
            counts = np.array([len(np.unique(gap[rows])) for rows in groups])
            if blend:
                for k, rows in enumerate(groups):
                    rows = rows if counts[k] >= _PRIOR_GAPS else own[own]
                    share, error = _best_share(offered[rows], needed[rows], gap[rows])
                    # In doubt, soil water keeps to the straight line, and the others to the method.
                    share += -error if TARGETS[target] == "SWC" else error
                    fitted.share[target, k] = np.clip(share, 0, 1)
            miss = np.abs(fitted.share[target, kind] * offered - needed) / (Z90 * sigma[own])
            level = _SOIL_WATER_LEVEL if TARGETS[target] == "SWC" else 0.9
            pooled = max(np.quantile(miss, level), 1e-3)
            factors = np.array([np.quantile(miss[rows], level) if rows.any() else 0 for rows in groups])
            fitted.factor[target] = (counts * factors + _PRIOR_GAPS * pooled) / (counts + _PRIOR_GAPS)
        return fitted


def _best_share(offered: Floats, needed: Floats, gap: Indices) -> tuple[float, float]:
    """The least-squares share and its standard error."""
    total = offered @ offered + 1e-12
    share = offered @ needed / total
    error = np.linalg.norm(np.bincount(gap, offered * (needed - share * offered))) / total
    return float(share), float(error)
