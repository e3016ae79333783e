"""Artificial gaps to learn from: blocks, outages, open ends, and stations with fewer sensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.filling.calibration import Trials, kind_of
from opsd.pipelines.stations.filling.features import describe
from opsd.pipelines.stations.filling.record import (
    CONTEXT_HOURS,
    LONGEST_GAP,
    NAMES,
    Floats,
    Gap,
    Indices,
    Record,
    missing_runs,
    straight_line,
)
from opsd.pipelines.stations.variables import TARGETS

# The hours of a gap are much alike, so a long one lends only so many.
_HOURS_PER_GAP = 8


@dataclass(frozen=True)
class Exercise:
    """A window with a gap in it, and the values that were hidden at some of its hours."""

    window: Record
    gap: Gap
    hours: Indices
    truth: Floats


def _log_uniform(random: np.random.Generator, high: float) -> int:
    return int(np.exp(random.uniform(0, np.log(high))))


def _hide(values: Floats, gap: Gap, random: np.random.Generator, thinning: float) -> None:
    """Hide the gap, and with it what else fails at real stations."""
    inside = slice(gap.start, gap.stop)
    others = np.arange(len(NAMES)) != gap.target
    values[gap.target, inside] = np.nan
    failure, extent, end = random.random(3)
    if failure < 0.33:
        values[:, inside] = np.nan
    elif failure < 0.45:
        values[random.random(len(NAMES)) < 0.4, inside] = np.nan
    elif failure < 0.5:
        values[:, slice(*np.sort(random.integers(gap.start - 3, gap.stop + 3, 2)))] = np.nan
    if random.random() < thinning:
        values[others & (random.random(len(NAMES)) < random.uniform(0.2, 1))] = np.nan
    if extent < 0.12:
        values[:, gap.stop + _log_uniform(random, CONTEXT_HOURS) :] = np.nan
    if 0.09 < extent < 0.15:
        values[:, : gap.start - 24 - _log_uniform(random, CONTEXT_HOURS - 24)] = np.nan
    if end < 0.1:
        values[:, gap.stop :] = np.nan
    elif end < 0.11:
        values[gap.target, : gap.start] = np.nan


def _widen(values: Floats, gap: Gap) -> Gap:
    """The gap together with any real one that it touches; an open end stays where it is."""
    start, stop = next(run for run in missing_runs(values) if run[1] >= gap.stop)
    return Gap(gap.target, start or gap.start, stop if stop < len(values) else gap.stop)


def exercises(
    record: Record, eligible: NDArray[np.bool_], count: int, seed: Sequence[int], thinning: float
) -> Iterator[Exercise]:
    """Up to `count` gaps that hide `eligible` hours. The share `thinning` lose whole variables too."""
    random = np.random.default_rng(seed)
    candidates = np.argwhere(~np.isnan(record.values[: len(TARGETS)]) & eligible)
    for target, hour in random.choice(candidates, count).tolist() if len(candidates) else ():
        length = _log_uniform(random, LONGEST_GAP)
        start = hour - int(random.integers(length))
        window, gap = record.window(Gap(target, start, start + length))
        truth = window.values[target].copy()
        hours = gap.hours[~np.isnan(truth[gap.hours])]
        hours = np.sort(random.permutation(hours[eligible[hours - gap.start + start]])[:_HOURS_PER_GAP])
        _hide(window.values, gap, random, thinning)
        gap = _widen(window.values[target], gap)
        if window.can_fill(gap) and gap.stop - gap.start <= LONGEST_GAP:
            yield Exercise(window, gap, hours, truth[hours])


def trials_of(exercise: Exercise, number: int) -> Trials:
    window, gap, hours = exercise.window, exercise.gap, exercise.hours
    target, kind, numbers = (np.full(len(hours), x) for x in (gap.target, kind_of(window, gap), number))
    return Trials(target, kind, numbers, exercise.truth, straight_line(window.values[gap.target], hours))


@dataclass(frozen=True)
class Examples(Trials):
    """Trials with their features."""

    base: Floats
    scale: Floats
    columns: Floats

    @classmethod
    def of(cls, exercise: Exercise, number: int) -> Self:
        features = describe(exercise.window, exercise.gap, exercise.hours)
        trials = vars(trials_of(exercise, number))
        return cls(**trials, base=features.base, scale=features.scale, columns=features.columns.astype("f2"))


def join(parts: Sequence[Trials]) -> dict[str, NDArray]:
    """The fields of several sets of trials, end to end."""
    return {f.name: np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(parts[0])}
