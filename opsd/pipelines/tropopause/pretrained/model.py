"""The bundled model: any imager, any box and any month.

It learnt from columns 2.5 degrees apart. So a scene is dealt into the 20 lattices of that spacing which its
nodes make up, the network sees each as it saw its training data, and their answers are blended.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.numpy import load, save
from scipy.ndimage import gaussian_filter

from opsd.pipelines.tropopause.fields import Floats, Mask, terrain_fields, zenith
from opsd.pipelines.tropopause.model.interface import YEAR_DAYS, Imagery, Times, turns
from opsd.pipelines.tropopause.prepare import CHANNELS
from opsd.pipelines.tropopause.pretrained.inputs import Patch
from opsd.pipelines.tropopause.pretrained.network import OddsNetwork, summarise
from opsd.pipelines.tropopause.settings import LAT_STEP, LON_STEP
from opsd.science.grids import Grid

LATTICE_DEGREES = 2.5
_ROWS, _COLUMNS = round(LATTICE_DEGREES / LAT_STEP), round(LATTICE_DEGREES / LON_STEP)
# In lattice steps: the least smoothing that leaves no trace of the lattices.
_BLEND = 0.5
_WEIGHTS = "pretrained.safetensors"


@dataclass(frozen=True)
class ImagerStatistics:
    """What the training data says of one imager's channels."""

    mean: Floats
    whitener: Floats
    # A Gaussian mixture of `Patch.points`. Each part has a centre, a matrix that whitens the departure from
    # it, and the logarithm of its density there.
    centres: Floats
    precisions: Floats
    log_peaks: Floats
    # Points of a lower log density than this are outside the training data.
    least_density: Floats

    def log_density(self, points: Floats) -> Floats:
        """Of the likeliest part, for points (..., axis)."""
        flat = points.reshape(-1, points.shape[-1])
        departures = (flat - self.centres[:, None]) @ self.precisions
        densities = self.log_peaks[:, None] - np.einsum("kpa,kpa->kp", departures, departures) / 2
        return densities.max(axis=0).reshape(points.shape[:-1])


@dataclass(frozen=True)
class PretrainedModel:
    network: OddsNetwork
    imagers: dict[str, ImagerStatistics]
    # (4, row): a latitude, and there the mean pressure and the cosine and sine of its annual cycle.
    seasons: Floats
    # Turns the network's own spread into the uncertainty, as measured on runs that it had not seen.
    spread_factor: float

    method = "Att-ResUNet_DEM, pretrained"
    label = "GFS 2-PVU surface"
    terrain_inputs = ("elevation",)

    def channels_of(self, satellite: str) -> tuple[str, ...]:
        return CHANNELS[satellite]

    def predict(self, imagery: Imagery, masked: str | None = None) -> Floats:
        rows, columns = imagery.grid.shape
        features = np.stack([self.features(_filled_out(patch)) for patch in _patches(imagery, masked)])
        odds = _interleaved(self.network.estimate(_lattices(features)))[..., :rows, :columns]
        return self.estimate(gaussian_filter(odds, (_BLEND * _ROWS, _BLEND * _COLUMNS), axes=(2, 3)))

    def features(self, patch: Patch) -> Floats:
        imager = self.imagers[patch.satellite]
        return patch.features(imager.mean, imager.whitener)

    def estimate(self, odds: Floats) -> Floats:
        pressure, spread = summarise(odds)
        return np.stack([pressure, self.spread_factor * spread])

    def climatology(self, times: Times, grid: Grid) -> Floats:
        latitudes, *terms = self.seasons
        by_row = annual_harmonics(times) @ [np.interp(grid.lat, latitudes, term) for term in terms]
        return np.broadcast_to(by_row[..., None].astype(np.float32), (len(times), *grid.shape))

    def drifted(self, imagery: Imagery) -> Mask:
        imager = self.imagers[imagery.satellite]
        densities = [imager.log_density(patch.points()) for patch in _patches(imagery)]
        return np.array(densities) < imager.least_density

    def screened(self, imagery: Imagery) -> Mask:
        return np.zeros((len(imagery), *imagery.grid.shape), bool)

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return the details that `load` needs beside them."""
        arrays = {f"network/{name}": value.numpy() for name, value in self.network.state_dict().items()}
        for satellite, imager in self.imagers.items():
            arrays |= {f"{satellite}/{name}": value for name, value in vars(imager).items()}
        arrays["seasons"] = self.seasons
        (folder / _WEIGHTS).write_bytes(save({name: value.copy() for name, value in arrays.items()}))
        return {"spread_factor": self.spread_factor, "label": self.label}

    @classmethod
    def load(cls, folder: Path, details: dict[str, Any]) -> Self:
        arrays = load((folder / _WEIGHTS).read_bytes())

        def under(prefix: str) -> dict[str, Any]:
            return {name.partition("/")[2]: arrays[name] for name in arrays if name.startswith(f"{prefix}/")}

        network = OddsNetwork()
        network.load_state_dict({name: torch.tensor(value) for name, value in under("network").items()})
        imagers = {satellite: ImagerStatistics(**under(satellite)) for satellite in CHANNELS}
        return cls(network.eval(), imagers, arrays["seasons"], details["spread_factor"])


def annual_harmonics(times: Times) -> Floats:
    """(time, 3): the terms that `PretrainedModel.seasons` weighs."""
    angle = 2 * np.pi * turns(times, YEAR_DAYS)
    return np.stack([np.ones_like(angle), np.cos(angle), np.sin(angle)], axis=1, dtype=np.float32)


def _patches(imagery: Imagery, masked: str | None = None) -> list[Patch]:
    grid = imagery.grid
    angles, elevation = zenith(grid, imagery.longitude), terrain_fields(grid)[0]
    if masked:
        elevation = np.full_like(elevation, elevation.mean())
    scenes = zip(imagery.brightness, turns(imagery.times, YEAR_DAYS), strict=True)
    return [
        Patch(imagery.satellite, kelvin, angles, elevation, grid.lat, season) for kelvin, season in scenes
    ]


def _filled_out(patch: Patch) -> Patch:
    """With unseen cells to the north and east, so that all lattices have the same shape."""
    rows, columns = patch.zenith.shape
    more = (0, -rows % _ROWS), (0, -columns % _COLUMNS)
    kelvin = np.pad(patch.kelvin, ((0, 0), *more), constant_values=np.nan)
    angles, elevation = (np.pad(field, more, "edge") for field in (patch.zenith, patch.elevation))
    lat = patch.lat[0] + LAT_STEP * np.arange(len(angles))
    return Patch(patch.satellite, kelvin, angles, elevation, lat, patch.season)


def _lattices(fields: Floats) -> Floats:
    """(scene, field, lat, lon) to (scene and lattice, field, coarse lat, coarse lon)."""
    scenes, count, rows, columns = fields.shape
    split = fields.reshape(scenes, count, rows // _ROWS, _ROWS, columns // _COLUMNS, _COLUMNS)
    return split.transpose(0, 3, 5, 1, 2, 4).reshape(-1, count, rows // _ROWS, columns // _COLUMNS)


def _interleaved(lattices: Floats) -> Floats:
    """The inverse of `_lattices`."""
    _, count, rows, columns = lattices.shape
    split = lattices.reshape(-1, _ROWS, _COLUMNS, count, rows, columns)
    return split.transpose(0, 3, 4, 1, 5, 2).reshape(-1, count, rows * _ROWS, columns * _COLUMNS)
