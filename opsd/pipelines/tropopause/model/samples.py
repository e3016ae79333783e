"""Many samples as two arrays: 45 kB a scene of the default box, with nothing else kept of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr

from opsd.contract.training import Sample
from opsd.errors import OpsdError
from opsd.pipelines.tropopause.fields import Floats, in_view, missing_cells
from opsd.pipelines.tropopause.model.interface import Imagery
from opsd.science.grids import Grid

Item = TypeVar("Item")


@dataclass(frozen=True)
class Stack:
    imagery: Imagery
    # (scene, lat, lon) in hPa; NaN where the reference or the input is missing.
    pressure: Floats
    label: str
    surface: str | None

    @property
    def kind(self) -> tuple[Any, ...]:
        """What all the samples of one model must share."""
        imagery = self.imagery
        return imagery.satellite, round(imagery.longitude, 1), imagery.grid, self.label, self.surface

    def __len__(self) -> int:
        return len(self.pressure)

    def __getitem__(self, scenes: Any) -> Self:
        return replace(self, imagery=self.imagery[scenes], pressure=self.pressure[scenes])


def load_stack(
    samples: Sequence[Sample],
    progress: Callable[[int, int], None],
    each_kept: Callable[[xr.Dataset], None] = lambda scene: None,
) -> Stack:
    """Load samples one at a time, passing over those with no cell that has both input and reference."""
    if not samples:
        raise OpsdError("a part of the split has no scenes; give a longer period")
    stack, kept = None, 0
    for done, sample in enumerate(samples, 1):
        scene, reference = sample.scene(), sample.reference()
        pressure = scored_reference(scene, reference)
        if not np.isnan(pressure).all():
            one = Stack(Imagery.of(scene), pressure[None], reference.attrs["label"], surface_of(reference))
            # The first, repeated, makes room for all.
            stack = stack or one[[0] * len(samples)]
            if one.kind != stack.kind:
                raise OpsdError(
                    f"{sample.slot:%Y-%m-%dT%H:%MZ} has another satellite, box or label than the hours "
                    "before it; choose a period with one satellite and one reanalysis"
                )
            stack.imagery.times[kept] = one.imagery.times[0]
            stack.imagery.brightness[kept] = one.imagery.brightness[0]
            stack.pressure[kept] = pressure
            each_kept(scene)
            kept += 1
        progress(done, len(samples))
    if stack is None:
        raise OpsdError("no scene has a cell with both input and reference; check the reference files")
    return stack[:kept]


def surface_of(reference: xr.Dataset) -> str | None:
    return reference.attrs.get("surface")


def scored_reference(scene: xr.Dataset, reference: xr.Dataset) -> Floats:
    """The reference at the cells for which every model gives a value. A scene of another box has none."""
    grid = Grid.of(scene)
    if not (np.array_equal(grid.lat, reference["lat"]) and np.array_equal(grid.lon, reference["lon"])):
        return np.full(grid.shape, np.nan, np.float32)
    seen = in_view(grid, scene.attrs["sub_satellite_longitude"])
    has_value = seen & ~missing_cells(scene["brightness_temperature"].values)
    return np.where(has_value, reference["tropopause_pressure"].values, np.nan).astype(np.float32)


def thinned(items: Sequence[Item], most: int | None) -> list[Item]:
    """At most so many, evenly spread."""
    count = min(most or len(items), len(items))
    return [items[index * len(items) // count] for index in range(count)]
