"""An hour's forecast on a product's grid."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.grib.fields import Field, steps_around
from opsd.formats.grib.messages import read_on_grid, scan
from opsd.science.grids import Grid
from opsd.times import format_time

Levels = dict[int, NDArray[np.float32]]


def read_forecast(
    path: Path, run: datetime, moment: datetime, fields: Sequence[Field], grid: Grid
) -> dict[Field, Levels]:
    """Each field by level, in its SI unit. Between two steps it is linear in time."""
    messages = {(one.field, one.level, one.valid): one for one in scan(path) if one.run == run}
    weights = steps_around(moment, fields, list(messages.values()))
    if not weights:
        cause = f"it lacks a field, or is not of the run of {format_time(run)} for {format_time(moment)}"
        raise BadInputError(Refusal.MISNAMED, cause)
    forecast: dict[Field, Levels] = {field: {} for field in fields}
    for field, level, _ in messages:
        steps = {time: messages.get((field, level, time)) for time in weights}
        if field in forecast and level not in forecast[field] and all(steps.values()):
            maps = [weights[time] * read_on_grid(path, one, grid) for time, one in steps.items() if one]
            forecast[field][level] = np.sum(maps, axis=0, dtype=np.float32)
    return forecast
