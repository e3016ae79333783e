"""Seeded random fields that drift eastward and slowly change shape."""

import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from opsd.science.grids import Grid

_WAVES = 16
# One draw of waves fades into the next, so that weather never repeats and forgets itself in about a week.
_LIFETIME_DAYS = 4
_ORIGIN = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Waves:
    """Independent fields of mean 0 and variance 1, each a function of seed, time and place alone."""

    name: str
    count: int
    # Wavelengths in degrees; a wave's amplitude grows as its wavelength to the power `redness`.
    shortest: float
    longest: float
    redness: float

    def at(self, seed: int, moment: datetime, grid: Grid) -> NDArray[np.float32]:
        """The fields on (count, lat, lon)."""
        draw, age = divmod((moment - _ORIGIN) / timedelta(days=_LIFETIME_DAYS), 1)
        pair = [_draw(self, seed, int(draw) + ahead) for ahead in (0, 1)]
        amplitude, zonal, meridional, frequency, phase = np.concatenate(pair, axis=-1)
        fade = np.repeat([np.cos(age * np.pi / 2), np.sin(age * np.pi / 2)], _WAVES)
        days = np.repeat([age, age - 1], _WAVES) * _LIFETIME_DAYS
        # cos(x + y) separates into a product of matrices, which is far cheaper than a cosine for each node.
        y = (meridional * grid.lat[:, None] + phase - frequency * days).astype(np.float32)
        x = (zonal.swapaxes(1, 2) * grid.lon).astype(np.float32)
        weight = (amplitude * fade).astype(np.float32)
        rows = np.concatenate([weight * np.cos(y), -weight * np.sin(y)], axis=2)
        return rows @ np.concatenate([np.cos(x), np.sin(x)], axis=1)


def generator(seed: int, name: str, moment: datetime) -> np.random.Generator:
    """For noise that has no structure in space or time."""
    return _generator(seed, name, (moment - _ORIGIN) // timedelta(minutes=1))


def _generator(seed: int, name: str, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode()), index])


@lru_cache(maxsize=64)
def _draw(waves: Waves, seed: int, index: int) -> NDArray[np.float64]:
    size, heading, speed, phase = _generator(seed, waves.name, index).random((4, waves.count, 1, _WAVES))
    wavelength = waves.shortest * (waves.longest / waves.shortest) ** ((np.arange(_WAVES) + size) / _WAVES)
    amplitude = wavelength**waves.redness
    amplitude /= np.sqrt((amplitude**2).sum(axis=-1, keepdims=True) / 2)
    # Features are longer along the westerlies than across them.
    zonal = 2 * np.pi / wavelength * np.sin(np.pi * heading)
    meridional = 3 * np.pi / wavelength * np.cos(np.pi * heading)
    degrees_per_day = 6 + 8 * speed
    return np.stack([amplitude, zonal, meridional, zonal * degrees_per_day, 2 * np.pi * phase])
