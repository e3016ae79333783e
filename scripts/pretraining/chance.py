"""Random fields on a belt, each of mean 0 and variance 1."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from scripts.pretraining.optics import Array


@dataclass(frozen=True)
class Chance:
    random: np.random.Generator
    shape: tuple[int, int]

    def field(self, rows: float = 0, columns: float = 0) -> Array:
        """(lat, lon), smooth over so many cells each way."""
        noise = gaussian_filter(self.random.standard_normal(self.shape), (rows, columns), mode="wrap")
        return (noise - noise.mean()) / noise.std()

    def profile(self, levels: int, smooth: float) -> Array:
        """(lat, lon, level), smooth along the levels only."""
        noise = gaussian_filter1d(self.random.standard_normal((*self.shape, levels), np.float32), smooth)
        return noise / noise.std()

    def uniform(self, low: float = 0, high: float = 1) -> Array:
        """(lat, lon), with each cell drawn alone."""
        return self.random.uniform(low, high, self.shape)
