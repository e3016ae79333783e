"""Training samples on disk, in chunks, so that memory does not grow with the archive."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opsd.contract.training import Sample
from opsd.pipelines.profiles.columns import SHAPE, SURFACE_FEATURES, Floats
from opsd.pipelines.profiles.training.matchups import match
from opsd.storage.atomic import replacing

_CHUNK_COLUMNS = 32_000
# A chunk has one row for each quantity, so that a level's share is read without the rest.
_ROWS = np.arange(2 * np.prod(SHAPE) + len(SURFACE_FEATURES) + 2)
PROFILE_ROWS = _ROWS[: np.prod(SHAPE)].reshape(SHAPE)
SURFACE_ROWS = _ROWS[PROFILE_ROWS.size :][: len(SURFACE_FEATURES)]
# Reference minus unrefined profile: what the models learn.
RESIDUAL_ROWS = PROFILE_ROWS + PROFILE_ROWS.size + SURFACE_ROWS.size
LAT_ROW, LON_ROW = _ROWS[-2:]


class Spool:
    """Each chunk draws its hours from the whole period, and is made only if an earlier run has not."""

    def __init__(
        self,
        folder: Path,
        samples: Sequence[Sample],
        points: int,
        seed: int,
        progress: Callable[[int, int], Any],
    ) -> None:
        count = min(-(-len(samples) * points // _CHUNK_COLUMNS), len(samples))
        order = np.random.default_rng(seed).permutation(len(samples))
        self.chunks = [folder / f"{index}.npy" for index in range(count)]
        done = 0
        for path, hours in zip(self.chunks, np.array_split(order, count), strict=True):
            if not path.exists():
                with replacing(path) as partial, partial.open("wb") as stream:
                    np.save(stream, np.hstack([_rows(samples[hour], points, seed) for hour in hours]))
            done += len(hours)
            progress(done, len(samples))
        self.sizes = [np.load(path, mmap_mode="r").shape[1] for path in self.chunks]
        self.size = sum(self.sizes)

    def ranges(self) -> Floats:
        """The lowest and highest value in each row; NaN where it has none."""
        ranges = np.full((_ROWS.size, 2), np.nan, np.float32)
        for path in self.chunks:
            values = np.hstack([np.load(path), ranges])
            ranges = np.c_[np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)]
        return ranges


def read_rows(chunk: Path, rows: Any) -> Floats:
    return np.asarray(np.load(chunk, mmap_mode="r")[np.asarray(rows)])


def _rows(sample: Sample, points: int, seed: int) -> Floats:
    found = match(sample, points, seed)
    found = found.take(found.is_complete)
    flat = PROFILE_ROWS.size, len(found)
    residuals = found.reference - found.profiles
    return np.vstack(
        [found.profiles.reshape(flat), found.surface, residuals.reshape(flat), found.lat, found.lon]
    )
