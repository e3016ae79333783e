"""Fill a scene's gaps with either kind of bundle: the default corrector or the paper's Transformer-CNN."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from safetensors.numpy import load_file

from opsd.pipelines.stations.filling import corrector, features
from opsd.pipelines.stations.filling.calibration import Calibration, kind_of
from opsd.pipelines.stations.filling.record import (
    LONGEST_GAP,
    NAMES,
    Floats,
    Gap,
    Record,
    missing_runs,
    straight_line,
)
from opsd.pipelines.stations.variables import TARGETS, VARIABLES
from opsd.registry.bundle import Bundle

WEIGHTS = "weights.safetensors"
PAPER_KIND = "transformer-cnn"
# A value has drifted when it lies outside the training range by this share of that range.
_DRIFT_MARGIN = 0.25


class Method(Protocol):
    def estimate(self, record: Record, gaps: Sequence[Gap]) -> Iterator[tuple[Floats, Floats]]:
        """The value and sigma at each gap's hours, before calibration; NaN where there is no answer."""


@dataclass(frozen=True)
class Filler:
    method: Method
    calibration: Calibration = field(default_factory=Calibration.neutral)
    # The lowest and highest training value of each variable whose level the method uses.
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def fill(self, hours: xr.Dataset, wanted: slice, max_gap_hours: int = LONGEST_GAP) -> xr.Dataset:
        """X, X_uncertainty (one sigma) and X_drift for each target, at the positions `wanted` along time.

        Measured hours are NaN, and so are gaps longer than `max_gap_hours`. An open end is filled that far.
        """
        record = Record.from_scene(hours)
        gaps = list(_gaps(record, range(len(record))[wanted], min(max_gap_hours, LONGEST_GAP)))
        values, sigmas = np.full((2, len(TARGETS), len(record)), np.nan, np.float32)
        for gap, (value, sigma) in zip(gaps, self.fill_gaps(record, gaps), strict=True):
            values[gap.target, gap.start : gap.stop] = value
            sigmas[gap.target, gap.start : gap.stop] = sigma
        drifted = self._outside(record.values).any(axis=0) | self._outside(values)
        drifted &= ~np.isnan(values)
        variables = {
            name + suffix: ("time", array[row, wanted])
            for row, name in enumerate(TARGETS)
            for suffix, array in (("", values), ("_uncertainty", sigmas), ("_drift", drifted))
            if name in hours.variables
        }
        return xr.Dataset(variables, {"time": hours.variables["time"].values[wanted]})

    def fill_gaps(self, record: Record, gaps: Sequence[Gap]) -> Iterator[tuple[Floats, Floats]]:
        """The blended value, within physical limits, and the calibrated sigma at each gap's hours."""
        for gap, (value, sigma) in zip(gaps, self.method.estimate(record, gaps), strict=True):
            cell = gap.target, kind_of(record, gap)
            line = straight_line(record.values[gap.target], gap.hours)
            limits = VARIABLES[TARGETS[gap.target]]
            value = (line + self.calibration.share[cell] * (value - line)).clip(limits.low, limits.high)
            yield value, np.minimum(sigma * self.calibration.factor[cell], (limits.high - limits.low) / 2)

    def _outside(self, values: Floats) -> NDArray[np.bool_]:
        low, high = np.array([self.ranges.get(name, (np.nan, np.nan)) for name in NAMES[: len(values)]]).T
        return np.abs(values - ((low + high) / 2)[:, None]) > ((high - low) * (0.5 + _DRIFT_MARGIN))[:, None]


def _gaps(record: Record, wanted: range, limit: int) -> Iterator[Gap]:
    # A scene runs on into the future. An open end reaches only as far as there is anything to see or to fill.
    logged = np.flatnonzero(~np.isnan(record.values).all(axis=0))
    first, end = int(logged.min(initial=wanted.start)), int(logged.max(initial=wanted.stop - 1)) + 1
    for target in range(len(TARGETS)):
        for start, stop in missing_runs(record.values[target]):
            if stop == len(record):
                stop = min(end, start + limit)
            elif start == 0:
                start = max(first, stop - limit)
            gap = Gap(target, start, stop)
            is_wanted = start < wanted.stop and stop > wanted.start
            if is_wanted and 0 < stop - start <= limit and record.can_fill(gap):
                yield gap


def load_filler(bundle: Bundle) -> Filler:
    """Load a bundle whose files have been verified. Only the paper's kind imports torch."""
    kind, details = bundle.manifest.kind, bundle.manifest.details
    with bundle.loading():
        tensors = load_file(bundle.path / WEIGHTS)
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise ValueError("its weights are not finite")
        calibration = Calibration(tensors.pop("calibration.share"), tensors.pop("calibration.factor"))
        method: Method
        if kind == PAPER_KIND:
            from opsd.pipelines.stations.paper.sequence import load_cascade

            method = load_cascade(tensors, details)
        elif kind == corrector.KIND and details["feature_version"] == features.VERSION:
            corrector.forward(tensors, np.zeros((1, features.COLUMNS), np.float32))
            method = corrector.Corrector(tensors)
        else:
            raise ValueError(f"this release cannot serve that kind or version of filler ({kind})")
        return Filler(method, calibration, details["ranges"])
