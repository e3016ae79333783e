"""What every tropopause model takes and gives, the bundled one and a site's own alike."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.pipelines.tropopause.fields import Floats, Mask, fill_gaps
from opsd.science.grids import Grid

Times = NDArray[np.datetime64]
YEAR_DAYS = 365.2425


@dataclass(frozen=True)
class Imagery:
    """Scenes without gaps, from one satellite at one longitude."""

    satellite: str
    longitude: float
    grid: Grid
    channels: tuple[str, ...]
    times: Times
    # (scene, channel, lat, lon) in K.
    brightness: Floats

    @classmethod
    def of(cls, scene: xr.Dataset) -> Self:
        """The scene must have at least one cell with every channel."""
        brightness = fill_gaps(scene["brightness_temperature"].values.astype(np.float32, copy=False))
        return cls(
            scene.attrs["satellite"],
            float(scene.attrs["sub_satellite_longitude"]),
            Grid.of(scene),
            tuple(map(str, scene["channel"].values)),
            scene["time"].values.reshape(1),
            brightness[None],
        )

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, scenes: Any) -> Self:
        return replace(self, times=self.times[scenes], brightness=self.brightness[scenes])


class Model(Protocol):
    @property
    def method(self) -> str: ...

    @property
    def label(self) -> str:
        """The field that it learnt, as products name it."""

    @property
    def terrain_inputs(self) -> tuple[str, ...]: ...

    def channels_of(self, satellite: str) -> tuple[str, ...]: ...

    def predict(self, imagery: Imagery, masked: str | None = None) -> Floats:
        """Pressure and its uncertainty in hPa, as (2, scene, lat, lon). A `masked` terrain input is flat."""

    def climatology(self, times: Times, grid: Grid) -> Floats:
        """The mean pressure of its training data at these times of year, as (scene, lat, lon)."""

    def drifted(self, imagery: Imagery) -> Mask:
        """The cells whose inputs lie outside its training data, as (scene, lat, lon)."""

    def screened(self, imagery: Imagery) -> Mask:
        """The cells whose inputs it replaces with their mean."""


def predict_all(model: Model, imagery: Imagery, masked: str | None = None) -> Floats:
    """As `predict`, in little memory however many scenes there are."""
    return np.concatenate(
        [model.predict(imagery[part], masked) for part in batches(len(imagery), 16)], axis=1
    )


def batches(count: int, size: int = 64) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def turns(times: Times, period_days: float) -> NDArray[np.float64]:
    """The share of a period that has passed, counting from a 1 January at 00 UTC."""
    return (times - np.datetime64("2000-01-01")) / np.timedelta64(1, "D") / period_days % 1
