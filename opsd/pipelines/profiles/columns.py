"""A scene as a flat list of columns: what the models see, in training and in service alike."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.pipelines.profiles.pipeline import CHANNELS
from opsd.science.grids import PRESSURE_LEVELS
from opsd.science.terrain import terrain
from opsd.science.thermodynamics import relative_humidity_from_mixing_ratio, surface_pressure_from_elevation

Floats = NDArray[np.float32]

VARIABLES = ("air_temperature", "mixing_ratio", "relative_humidity")
SURFACE_FEATURES = (*CHANNELS, "cloud_mask", "land_fraction", "elevation")
# The paper's 16 inputs of a level's three models, in order.
FEATURES = (*VARIABLES, *SURFACE_FEATURES)
# The leading axes of every stack of profiles: variable, then level from the ground up.
SHAPE = (len(VARIABLES), PRESSURE_LEVELS.size)
# The levels in hPa, shaped to broadcast over columns.
PRESSURE = PRESSURE_LEVELS.astype(np.float32)[:, None]
# Beyond any air on record. One failed retrieval then leaves a gap, and does not cost the whole hour.
_COLDEST, _WARMEST, _MOISTEST = 170, 330 * (PRESSURE / 1000) ** 0.1, 45


@dataclass(frozen=True)
class Columns:
    """Arrays whose last axis is the column."""

    # The unrefined profiles; NaN below the ground.
    profiles: Floats
    # One row for each of SURFACE_FEATURES.
    surface: Floats
    # The scene's own, whether or not the models take it.
    cloud_mask: Floats
    surface_pressure: Floats
    lat: Floats
    lon: Floats

    def __len__(self) -> int:
        return self.lat.size

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, where: Any) -> Self:
        return type(self)(**{name: array[..., where] for name, array in self.arrays().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        arrays = [part.arrays() for part in parts]
        return cls(**{name: np.concatenate([part[name] for part in arrays], axis=-1) for name in arrays[0]})

    def feature(self, name: str) -> Floats:
        return self.surface[SURFACE_FEATURES.index(name)]

    @property
    def has_profile(self) -> NDArray[np.bool_]:
        return np.isfinite(self.profiles[0]).any(axis=0)

    @property
    def is_complete(self) -> NDArray[np.bool_]:
        """Whether a model has all its inputs."""
        return self.has_profile & np.isfinite(self.surface).all(axis=0)


def scene_columns(scene: xr.Dataset, nodes: Any = slice(None)) -> Columns:
    """The columns at some nodes of a scene, which are counted row by row."""
    lat, lon = scene["lat"].values, scene["lon"].values
    ground = terrain(lat, lon)
    # A forecast needs no account, and KMA's mask does. So the models that refine a forecast do without it.
    is_forecast = "forecast_run" in scene.attrs
    cloud = xr.zeros_like(scene["cloud_mask"]) if is_forecast else scene["cloud_mask"]
    maps = [cloud, ground["land_fraction"], ground["elevation"]]
    channels = at_nodes(scene["brightness_temperature"].sel(channel=list(CHANNELS)), nodes)
    surface = np.vstack([channels, *(at_nodes(field, nodes) for field in maps)])

    profiles = np.stack([at_nodes(scene[name], nodes) for name in VARIABLES])
    temperature, mixing_ratio, humidity = profiles
    usable = (temperature >= _COLDEST) & (temperature <= _WARMEST) & (mixing_ratio <= _MOISTEST)
    np.copyto(temperature, np.nan, where=~usable)
    if is_forecast:
        surface_pressure = at_nodes(scene["surface_pressure"], nodes)
    else:
        surface_pressure = surface_pressure_from_elevation(surface[-1], PRESSURE_LEVELS, temperature)
    usable &= surface_pressure >= PRESSURE
    if (lacking := usable & np.isnan(humidity)).any():
        humidity[lacking] = relative_humidity_from_mixing_ratio(PRESSURE, temperature, mixing_ratio)[lacking]
    np.copyto(profiles, np.nan, where=~usable)

    position = (axis.ravel()[nodes].astype(np.float32) for axis in np.meshgrid(lat, lon, indexing="ij"))
    cloud_mask = at_nodes(scene["cloud_mask"], nodes)
    return Columns(profiles, surface, cloud_mask, surface_pressure.astype(np.float32), *position)


def at_nodes(field: xr.DataArray, nodes: Any) -> Floats:
    values = field.transpose(..., "lat", "lon").values
    return values.reshape(*values.shape[:-2], -1)[..., nodes].astype(np.float32, copy=False)


def level_features(profiles: Floats, surface: Floats) -> Floats:
    """Rows of FEATURES, from the three variables at one level and the surface features."""
    return np.ascontiguousarray(np.vstack([profiles, surface]).T)
