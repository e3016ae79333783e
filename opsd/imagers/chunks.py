"""Fetch scattered pixels from HDF5 images, holding only a few chunks in memory at a time.

Deflated chunks are inflated by libdeflate outside h5py's lock. Any other storage is sliced by h5py.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import deflate
import h5py
import numpy as np
from h5py.h5z import FILTER_DEFLATE, FILTER_SHUFFLE
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.imagers.granule import damaged
from opsd.science.regridding import Plan

MAX_CHUNKS_READ = 2**20
MAX_BYTES_READ = 2**32
THREADS = min(4, os.cpu_count() or 1)
_BAND_BYTES = 2**23
_BYTES_IN_FLIGHT = 2**27
# Inflating less than this takes no longer than passing Python's lock between threads.
_CHUNK_BYTES_PER_THREAD = 2**15


class _Tile(NamedTuple):
    top: int
    left: int
    # Its part of the sorted pixels.
    share: slice


@dataclass(frozen=True)
class _Tiling:
    """A plan's pixels, sorted by the tile that holds them."""

    tiles: list[_Tile]
    # Of each pixel within its tile.
    offsets: NDArray[np.intp]
    # From the sorted order back to the plan's.
    restore: NDArray[np.intp]


@lru_cache(maxsize=8)
def _tile(plan: Plan, height: int, width: int) -> _Tiling:
    (down, rows), (across, columns) = np.divmod(plan.rows, height), np.divmod(plan.columns, width)
    area, per_row = height * width, int(across.max()) + 1
    pixels, restore = np.unique(
        (down * per_row + across) * area + rows * width + columns, return_inverse=True
    )
    numbers, starts = np.unique(pixels // area, return_index=True)
    stops = [*starts[1:], pixels.size]
    tiles = [
        _Tile(number // per_row * height, number % per_row * width, slice(start, stop))
        for number, start, stop in zip(numbers.tolist(), starts, stops, strict=True)
    ]
    return _Tiling(tiles, pixels % area, restore.reshape(plan.rows.shape))


class _Image:
    """A dataset of rows and columns, and perhaps levels before or after them, being gathered."""

    def __init__(self, dataset: h5py.Dataset, plan: Plan, levels_first: bool, wanted: slice) -> None:
        self.dataset, self.dtype, self.shape = dataset, dataset.dtype, dataset.shape
        self.levels_first = levels_first
        creation = dataset.id.get_create_plist()
        self.filters = [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]
        levels, _, width = self._split(self.shape)
        # Contiguous data is read in bands of whole rows.
        band = self._join(levels, max(1, _BAND_BYTES // (levels * width * self.dtype.itemsize)), width)
        self.chunk = dataset.chunks or band
        self.chunk_bytes = math.prod(self.chunk) * self.dtype.itemsize
        self.depth, self.height, self.width = self._split(self.chunk)
        self.tiling = _tile(plan, self.height, self.width)
        first, stop, _ = wanted.indices(levels)
        layers = range(first - first % self.depth, stop, self.depth)
        if len(self.tiling.tiles) * len(layers) > MAX_CHUNKS_READ:
            cause = f"{dataset.name} needs more than {MAX_CHUNKS_READ} chunks of {self.chunk} to be read"
            raise BadInputError(Refusal.TOO_LARGE, f"{cause}; make them larger with h5repack")
        self.pieces = list(product(layers, self.tiling.tiles))
        if len(self.pieces) * self.chunk_bytes > MAX_BYTES_READ:
            cause = f"the chunks needed from {dataset.name} hold more than {MAX_BYTES_READ >> 30} GiB"
            raise BadInputError(Refusal.TOO_LARGE, cause)
        self.wanted = slice(first, stop)
        self.values = np.empty((levels, self.tiling.offsets.size), self.dtype.newbyteorder("="))

    def _split(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """Sizes in the dataset's order to those of levels, rows and columns."""
        return axes if self.levels_first else (math.prod(axes[2:]), *axes[:2])

    def _join(self, level: Any, row: Any, column: Any) -> tuple[Any, ...]:
        return (level, row, column) if self.levels_first else (row, column, level)[: len(self.shape)]

    def _pick(self, block: NDArray[Any], offsets: NDArray[np.intp], depth: int) -> NDArray[Any]:
        if self.levels_first or depth == 1:
            return block.reshape(depth, -1).take(offsets, axis=1)
        return block.reshape(-1, depth).take(offsets, axis=0).T

    def fetch(self, level: int, tile: _Tile) -> None:
        top, left, share = tile
        offsets = self.tiling.offsets[share]
        target = self.values[level : level + self.depth, share]
        if (stored := self._deflated(self._join(level, top, left))) is not None:
            target[:] = self._inflate(stored, offsets)[: len(target)]
            return
        rows, columns = np.divmod(offsets, self.width)
        first, last = int(columns.min()), int(columns.max())
        box = slice(top + rows[0], top + rows[-1] + 1), slice(left + first, left + last + 1)
        block = self.dataset[self._join(slice(level, level + self.depth), *box)]
        target[:] = self._pick(block, (rows - rows[0]) * (last + 1 - first) + columns - first, len(target))

    def _deflated(self, corner: tuple[int, ...]) -> bytes | None:
        """A chunk as stored, if it is deflated and at most shuffled besides."""
        if self.filters not in ([FILTER_DEFLATE], [FILTER_SHUFFLE, FILTER_DEFLATE]):
            return None
        try:
            skipped_filters, stored = self.dataset.id.read_direct_chunk(corner)
        except (RuntimeError, OSError):
            # Never written, or unreadable: slicing gives the fill value or the error.
            return None
        return None if skipped_filters or len(stored) == self.chunk_bytes else stored

    def _inflate(self, stored: bytes, offsets: NDArray[np.intp]) -> NDArray[Any]:
        try:
            data = deflate.zlib_decompress(stored, self.chunk_bytes)
        except deflate.DeflateError:
            data = bytearray()
        if len(data) != self.chunk_bytes:
            raise damaged(f"a chunk of {self.dataset.name} does not inflate to its declared size")
        if FILTER_SHUFFLE not in self.filters:
            return self._pick(np.frombuffer(data, self.dtype), offsets, self.depth)
        planes = np.frombuffer(data, np.uint8).reshape(self.dtype.itemsize, -1)
        picked = np.stack([self._pick(plane, offsets, self.depth) for plane in planes], axis=-1)
        return np.ascontiguousarray(picked).view(self.dtype)[..., 0]

    def ends_in_zeros(self) -> bool:
        """Whether this is a download that was given its full size and never finished. HDF5 opens those."""
        if FILTER_DEFLATE in self.filters:
            corner = tuple(
                (size - 1) // step * step for size, step in zip(self.shape, self.chunk, strict=True)
            )
            return (self._deflated(corner) or b"").endswith(bytes(8))
        # With no checksum to go by, a whole last row of zeros gives it away.
        everything = slice(None)
        return (
            not self.values[self.wanted].all()
            and not self.dataset[self._join(everything, -1, everything)].any()
        )

    def in_plan_order(self) -> NDArray[Any]:
        values = self.values[self.wanted].take(self.tiling.restore, axis=1)
        return values if len(self.shape) == 3 else values[0]


def gather(
    datasets: list[h5py.Dataset], plan: Plan, levels_first: bool = False, levels: slice = slice(None)
) -> list[NDArray[Any]]:
    """Each dataset's stored values at the plan's pixels, as ([level,] 4, targets) in native byte order."""
    images = [_Image(dataset, plan, levels_first, levels) for dataset in datasets]
    pieces = [(image, level, tile) for image in images for level, tile in image.pieces]
    largest = max(image.chunk_bytes for image in images)
    threads = max(
        1, min(THREADS, _BYTES_IN_FLIGHT // largest, len(pieces), largest // _CHUNK_BYTES_PER_THREAD)
    )
    # Chunks with few of the pixels are often half space and quick: kept for last, they even out the threads.
    if threads > 1:
        pieces.sort(key=lambda piece: piece[2].share.start - piece[2].share.stop)
    queue = iter(pieces)

    def work() -> None:
        for image, level, tile in queue:
            image.fetch(level, tile)

    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()
    for image in images:
        if image.ends_in_zeros():
            raise damaged(f"{image.dataset.name} ends in zeros")
    return [image.in_plan_order() for image in images]
