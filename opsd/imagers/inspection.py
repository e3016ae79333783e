"""Read images onto a grid, unless their pixels do not look like weather.

Stripes follow the scan's lines, which a grid no longer shows. So beside the pixels round the nodes, a few
columns are read from the top of the grid to its bottom. They lie in the chunks that are inflated anyway.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import h5py
import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.imagers.chunks import gather
from opsd.science.regridding import Plan

Array = NDArray[np.float32]

COLUMNS = 32
# In pixels. A smaller box is judged together with its surroundings.
LEAST_SIDE = 64
# A bad line is left out with so many on each side. A step that is not undone within them is a seam.
_REACH = 4
_MOST_BAD_LINES = 0.25


@dataclass(frozen=True)
class Survey:
    lines: NDArray[np.intp]
    width: int
    # The grid's pixels, and then the survey's as (2, line, column): each with its neighbour to the right.
    plan: Plan


def read_kelvin(images: Mapping[str, h5py.Dataset], tables: Sequence[Array], plan: Plan) -> Array:
    """Brightness temperatures (channel, lat, lon), NaN where a contributing pixel or its line is bad."""
    datasets = list(images.values())
    survey, fields = _survey(plan, datasets[0].shape), []
    for channel, table, words in zip(images, tables, gather(datasets, survey.plan), strict=True):
        corners, surveyed = np.split(table.take(words, mode="clip"), [plan.rows.size])
        corners = corners.reshape(plan.rows.shape)
        columns, beside = surveyed.reshape(2, survey.lines.size, -1)
        is_bad = bad_lines(channel, columns, beside, survey.width)
        if is_bad.any():
            corners[is_bad[plan.rows - survey.lines[0]]] = np.nan
        fields.append(plan.blend(corners))
    return plan.spread(np.stack(fields))


def bad_lines(channel: str, kelvin: Array, beside: Array, width: int) -> NDArray[np.bool_]:
    """The lines to leave out, from columns (line, column) spread over `width` pixels and those beside them.

    Raises BadInputError where that would not mend the image.
    """
    is_valid = np.isfinite(kelvin)
    is_judged = is_valid.sum(axis=1) >= COLUMNS / 2
    if is_judged.sum() < 2 * _REACH:
        return np.zeros(len(kelvin), bool)
    width = round(width * is_valid[is_judged].mean())

    if (within := spread(kelvin)) < least_spread(is_judged.sum() * width):
        raise _refusal(channel, f"is flat: nine pixels in ten lie within {within:.2f} K")
    if _is_constant(kelvin.T, least=COLUMNS).any():
        raise _refusal(channel, "is flat in part: a column has one value from top to bottom")
    rough, smooth = roughness(kelvin, beside)
    if rough > most_roughness(smooth):
        neighbours = f"{rough:.1f} K one way and by {smooth:.1f} K the other"
        raise _refusal(channel, f"is striped: neighbours differ by {neighbours}")

    is_dead = _is_constant(kelvin, least=COLUMNS // 2)
    steps = line_steps(np.where(is_dead[:, None], np.nan, kelvin))
    is_step = np.abs(steps) > greatest_step(width)
    is_bad = is_dead | (_sum_nearby(is_step) > 0)
    if (share := is_bad[is_judged].mean()) > _MOST_BAD_LINES:
        raise _refusal(channel, f"is striped: {share:.0%} of its lines are constant or near a false step")
    if (seam := np.abs(_sum_nearby(steps)[is_step]).max(initial=0)) > greatest_step(width):
        raise _refusal(channel, f"has a seam: from one line on, it is {seam:.1f} K off")
    return is_bad


def least_spread(pixels: int) -> float:
    """In K. A small box of clear sea may show little but noise; a large box always shows weather."""
    return float(np.clip(pixels / 400**2, 0.02, 1))


def most_roughness(other_way: float) -> float:
    """In K. A slanting view stretches the pixels one way, by up to three times."""
    return 1 + 5 * other_way


def greatest_step(width: int) -> float:
    """In K. The edge of a cloud can follow a line, but not for long."""
    return 1.5 + 600 / width


def spread(kelvin: Array) -> float:
    return _quantile(kelvin, 0.95) - _quantile(kelvin, 0.05)


def roughness(kelvin: Array, beside: Array) -> list[float]:
    """The upper quartiles of the differences between neighbours, down and across; the greater first."""
    differences = np.diff(kelvin, axis=0), beside - kelvin
    return sorted((_quantile(np.abs(one), 0.75) for one in differences), reverse=True)


def line_steps(kelvin: Array) -> Array:
    """By how much each line is warmer or colder than the one before, in three columns of four."""
    changes = np.sort(np.diff(kelvin, axis=0, prepend=kelvin[:1]), axis=1)
    counts, lines = np.isfinite(changes).sum(axis=1), np.arange(len(changes))
    low, high = changes[lines, counts // 4], changes[lines, counts - 1 - counts // 4]
    return np.where(counts >= COLUMNS / 2, low.clip(min=0) + high.clip(max=0), 0)


def _is_constant(lines: Array, least: int) -> NDArray[np.bool_]:
    """Which have one value only, in at least so many valid pixels."""
    is_level = np.fmax.reduce(lines, axis=1) == np.fmin.reduce(lines, axis=1)
    return is_level & (np.isfinite(lines).sum(axis=1) >= least)


def _sum_nearby(values: NDArray[np.generic]) -> Array:
    return np.convolve(values.astype(np.float32), np.ones(2 * _REACH + 1, np.float32))[_REACH:-_REACH]


def _quantile(values: Array, share: float) -> float:
    """Several times faster than `nanquantile`. NaN sorts last, and is the result where all are NaN."""
    return float(np.sort(values, axis=None)[int(share * np.isfinite(values).sum())])


def _refusal(channel: str, fault: str) -> BadInputError:
    return BadInputError(Refusal.IMPLAUSIBLE, f"{channel} {fault}; ask the provider for a sound image")


@lru_cache(maxsize=8)
def _survey(plan: Plan, shape: tuple[int, int]) -> Survey:
    lines, across = (_widened(part, size) for part, size in zip(plan.window, shape, strict=True))
    columns = np.unique(np.linspace(across[0], across[-2], COLUMNS).astype(np.intp))
    rows, columns = np.broadcast_arrays(lines[:, None], np.stack([columns, columns + 1])[:, None])
    pixels = np.append(plan.rows, rows), np.append(plan.columns, columns)
    return Survey(lines, across.size, Plan(plan.inside, *pixels, plan.weights))


def _widened(part: slice, size: int) -> NDArray[np.intp]:
    margin = max(LEAST_SIDE - (part.stop - part.start) + 1, 0) // 2
    return np.arange(max(part.start - margin, 0), min(part.stop + margin, size))
