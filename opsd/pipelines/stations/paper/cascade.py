"""The paper's scheme: each variable is predicted from the others, and once complete it drives the next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.filling.record import NAMES, Floats, Gap, Indices, Record

# Sequence models read a day at a time and answer for its middle half.
WINDOW_HOURS = 24
STRIDE_HOURS = 12
# Standardised drivers, a row for each consecutive hour, to the standardised target at those hours.
Predictor = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Series:
    """Standardised drivers (hour, driver) and their target, which is NaN where it must not be used."""

    drivers: Floats
    target: Floats


# Fits to the first series, and may choose by the second.
Learner = Callable[[Series, Series], Predictor]


def prefill(values: Floats, hours: Indices) -> Floats:
    """The values at `hours`; a missing one is the inverse-distance mean of the three nearest in time."""
    known = np.flatnonzero(~np.isnan(values))
    result = values[hours]
    lacking = np.isnan(result)
    if len(known) and lacking.any():
        around = np.searchsorted(known, hours[lacking])[:, None] + np.arange(-3, 3)
        near = known[around.clip(0, len(known) - 1)]
        weights = ((around >= 0) & (around < len(known))) / np.abs(near - hours[lacking, None])
        np.put_along_axis(weights, np.argsort(-weights, axis=1, kind="stable")[:, 3:], 0, axis=1)
        result[lacking] = (weights * values[near]).sum(axis=1) / weights.sum(axis=1)
    return result


def prefilled(record: Record, hours: Indices) -> Floats:
    return np.array([prefill(values, hours) for values in record.values])


@dataclass(frozen=True)
class Stage:
    drivers: Sequence[str]
    predict: Predictor


@dataclass(frozen=True)
class Cascade:
    # By target, in the order in which they are filled.
    stages: Mapping[str, Stage]
    # The training mean and standard deviation of each of NAMES.
    mean: Floats
    spread: Floats

    def standardise(self, table: Floats, names: Sequence[str]) -> Floats:
        """A column for each name. A variable that is absent altogether stays at its training mean."""
        rows = [NAMES.index(name) for name in names]
        return np.nan_to_num((table[rows].T - self.mean[rows]) / self.spread[rows]).astype(np.float32)

    def complete(self, name: str, table: Floats, missing: NDArray[np.bool_]) -> None:
        """Replace one target's pre-filled hours in `table` with its model's values."""
        stage, row = self.stages[name], NAMES.index(name)
        if missing.any():
            predicted = stage.predict(self.standardise(table, stage.drivers))
            table[row, missing] = predicted[missing] * self.spread[row] + self.mean[row]

    def estimate(self, record: Record, gaps: Sequence[Gap]) -> Iterator[tuple[Floats, Floats]]:
        if not gaps:
            return
        start = min(gap.start for gap in gaps) - WINDOW_HOURS
        # Windows keep to the clock, so that a fill does not depend on which other gaps were asked for.
        start -= (record.first_hour + start) % STRIDE_HOURS
        hours = np.arange(start, max(gap.stop for gap in gaps) + WINDOW_HOURS).clip(0, len(record) - 1)
        table, last = prefilled(record, hours), max(gap.target for gap in gaps)
        for row, name in enumerate(NAMES[: last + 1]):
            if name in self.stages:
                self.complete(name, table, np.isnan(record.values[row, hours]))
        for gap in gaps:
            value = table[gap.target, gap.hours - start]
            stage = self.stages.get(NAMES[gap.target])
            if not stage or np.isnan(record.values[[NAMES.index(name) for name in stage.drivers]]).all():
                value = np.full_like(value, np.nan)
            yield value, value * 0 + self.spread[gap.target]
