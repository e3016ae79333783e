"""A station's hours as one array, and the gaps in it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.pipelines.stations.variables import COVARIATES, TARGETS

NAMES = (*TARGETS, *COVARIATES)
# How far either side of a gap a fill may look.
CONTEXT_HOURS = 672
MIN_MEASURED_HOURS = 24
LONGEST_GAP = 336
Floats = NDArray[np.floating]
Indices = NDArray[np.integer]


@dataclass(frozen=True)
class Gap:
    """Missing hours of one row of a record."""

    target: int
    start: int
    stop: int

    @property
    def hours(self) -> Indices:
        return np.arange(self.start, self.stop)


@dataclass(frozen=True)
class Record:
    """Consecutive hours: a row for each of NAMES, NaN unless measured."""

    values: Floats
    # The end of the first hour, counted in hours from 1970.
    first_hour: int
    latitude: float
    longitude: float

    @classmethod
    def from_scene(cls, scene: xr.Dataset) -> Self:
        values = np.full((len(NAMES), scene.sizes["time"]), np.nan, np.float32)
        for row, name in enumerate(NAMES):
            if name in scene.variables:
                values[row] = scene.variables[name].values
        first_hour = scene.variables["time"].values[0].astype("datetime64[h]").astype(int)
        return cls(values, int(first_hour), float(scene.attrs["latitude"]), float(scene.attrs["longitude"]))

    def __len__(self) -> int:
        return self.values.shape[1]

    def part(self, start: int, stop: int) -> Self:
        """A copy of the hours from `start` to `stop`, with NaN for any beyond the record."""
        values = np.full((len(NAMES), stop - start), np.nan, np.float32)
        inside = self.values[:, max(start, 0) : max(stop, 0)]
        values[:, max(-start, 0) :][:, : inside.shape[1]] = inside
        return replace(self, values=values, first_hour=self.first_hour + start)

    def window(self, gap: Gap) -> tuple[Self, Gap]:
        """A copy of a gap with its context, and the gap's place in it."""
        moved = Gap(gap.target, CONTEXT_HOURS, CONTEXT_HOURS + gap.stop - gap.start)
        return self.part(gap.start - CONTEXT_HOURS, gap.stop + CONTEXT_HOURS), moved

    def can_fill(self, gap: Gap) -> bool:
        near = self.values[gap.target, max(gap.start - CONTEXT_HOURS, 0) : gap.stop + CONTEXT_HOURS]
        return bool((~np.isnan(near)).sum() >= MIN_MEASURED_HOURS)

    def solar_angles(self) -> tuple[Floats, Floats]:
        """The sun's hour angle, and the year's angle from the December solstice, at each hour's middle."""
        hours = self.first_hour - 0.5 + np.arange(len(self))
        return np.radians(15 * (hours % 24 - 12) + self.longitude), 2 * np.pi * (hours / 24 + 10) / 365.2425


def missing_runs(values: Floats) -> list[tuple[int, int]]:
    """The start and stop of each run of NaN."""
    changes = np.flatnonzero(np.diff(np.isnan(values), prepend=False, append=False))
    return list(zip(changes[::2].tolist(), changes[1::2].tolist(), strict=True))


def straight_line(values: Floats, hours: Indices) -> Floats:
    """Linear interpolation at `hours`. Past either end of the measurements, the nearest one."""
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(hours, known, values[known])


def mean_diurnal_course(values: Floats, hours: Indices) -> Floats:
    """The mean of the same hour over seven days either side; the straight line where there is none."""
    same_hour = np.pad(values, 168, constant_values=np.nan)[hours[:, None] + np.arange(0, 337, 24)]
    count = (~np.isnan(same_hour)).sum(axis=1)
    mean = np.nansum(same_hour, axis=1) / np.maximum(count, 1)
    return np.where(count > 0, mean, straight_line(values, hours))
