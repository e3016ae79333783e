"""Many samples as two arrays: 45 kB a scene, with nothing else kept of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.training import Sample
from opsd.errors import OpsdError
from opsd.pipelines.tropopause.fields import GRID, Floats, fill_gaps, missing_cells

Times = NDArray[np.datetime64]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Stack:
    times: Times
    # (scene, channel, lat, lon) in K, with gaps filled.
    brightness: Floats
    # (scene, lat, lon) in hPa; NaN where the reference or the input is missing.
    pressure: Floats
    channels: tuple[str, ...]
    label: str

    def __len__(self) -> int:
        return len(self.times)


def load_stack(
    samples: Sequence[Sample],
    progress: Callable[[int, int], None],
    each_kept: Callable[[xr.Dataset], None] = lambda scene: None,
) -> Stack:
    """Load samples one at a time, passing over those with no cell that has both input and reference."""
    if not samples:
        raise OpsdError("a part of the split has no scenes; give a longer period")
    channels, label = _kind(samples[0].scene(), samples[0].reference())
    times = np.empty(len(samples), "datetime64[s]")
    brightness = np.empty((len(samples), len(channels), *GRID.shape), np.float32)
    pressure = np.empty((len(samples), *GRID.shape), np.float32)
    kept = 0
    for done, sample in enumerate(samples, 1):
        scene, reference = sample.scene(), sample.reference()
        if _kind(scene, reference) != (channels, label):
            raise OpsdError(
                f"{sample.slot:%Y-%m-%dT%H:%MZ} has other channels or another label than "
                f"{samples[0].slot:%Y-%m-%dT%H:%MZ}; choose a period with one satellite and one reanalysis"
            )
        pressure[kept] = scored_reference(scene, reference)
        if not np.isnan(pressure[kept]).all():
            times[kept] = scene["time"].values
            brightness[kept] = fill_gaps(scene["brightness_temperature"].values)[0]
            each_kept(scene)
            kept += 1
        progress(done, len(samples))
    if not kept:
        raise OpsdError("no scene has a cell with both input and reference; check the reference files")
    return Stack(times[:kept], brightness[:kept], pressure[:kept], channels, label)


def scored_reference(scene: xr.Dataset, reference: xr.Dataset) -> Floats:
    """The reference at the cells for which every model gives a value."""
    missing = missing_cells(scene["brightness_temperature"].values)
    return np.where(missing, np.nan, reference["tropopause_pressure"].values).astype(np.float32)


def thinned(items: Sequence[Item], most: int | None) -> list[Item]:
    """At most so many, evenly spread."""
    count = min(most or len(items), len(items))
    return [items[index * len(items) // count] for index in range(count)]


def batches(count: int, size: int = 64) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _kind(scene: xr.Dataset, reference: xr.Dataset) -> tuple[tuple[str, ...], str]:
    return tuple(map(str, scene["channel"].values)), reference.attrs["label"]
