"""Score a filler on a month: hide seeded gaps in the scene, make the product, and look at those hours."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from opsd.pipelines.stations import infer
from opsd.pipelines.stations.filling.record import NAMES, Indices, Record, mean_diurnal_course, straight_line
from opsd.pipelines.stations.training.history import month_hours
from opsd.pipelines.stations.variables import TARGETS

# How many gaps of each length, in hours, a month gets.
GAPS = {1: 16, 6: 6, 24: 3, 168: 1}
_APART_HOURS = 6
COLUMNS = ("variable", "outage", "time", "length", "truth", "value", "sigma", "line", "course")


def _place_gaps(month: slice, slot: datetime) -> tuple[Indices, Indices]:
    """The hidden hours, and the length of the gap that each is in. They depend on the month alone."""
    random = np.random.default_rng([slot.year, slot.month])
    lengths = random.permutation(np.repeat(list(GAPS), list(GAPS.values())))
    spare = month.stop - month.start - (lengths + _APART_HOURS).sum()
    skipped = np.sort(random.integers(spare, size=len(lengths))) + _APART_HOURS * np.arange(len(lengths))
    return month.start + np.arange(lengths.sum()) + np.repeat(skipped, lengths), np.repeat(lengths, lengths)


def _without(scene: xr.Dataset, names: list[str], hours: Indices) -> xr.Dataset:
    hidden = {name: scene[name].copy() for name in names}
    for variable in hidden.values():
        variable.values[hours] = np.nan
    return scene.assign(hidden)


def _trials(scene: xr.Dataset, slot: datetime, model: Any, settings: Any) -> Iterator[pd.DataFrame]:
    record = Record.from_scene(scene)
    hidden, lengths = _place_gaps(month_hours(record, slot), slot)
    outage = infer.infer(_without(scene, [name for name in NAMES if name in scene], hidden), model, settings)
    for name, values in zip(TARGETS, record.values, strict=False):
        known, left = ~np.isnan(values[hidden]), values.copy()
        left[hidden] = np.nan
        if not known.any() or np.isnan(left).all():
            continue
        hours, alone = hidden[known], infer.infer(_without(scene, [name], hidden), model, settings)
        time, line = scene["time"].values[hours], straight_line(left, hours)
        for is_outage, product in ((False, alone), (True, outage)):
            value, sigma = (product[key].sel(time=time).values for key in (name, f"{name}_uncertainty"))
            # An hour that a model leaves empty scores as the straight line, so all get the same points.
            value = np.where(np.isnan(value), line, value)
            row = name, is_outage, time, lengths[known], values[hours], value, sigma, line
            yield pd.DataFrame(dict(zip(COLUMNS, (*row, mean_diurnal_course(left, hours)), strict=True)))


def hidden_hours(scene: xr.Dataset, slot: datetime, model: Any, settings: Any) -> pd.DataFrame:
    """COLUMNS for each measured hour that was hidden: once with its variable alone, once in an outage."""
    frames = list(_trials(scene, slot, model, settings))
    return pd.concat(frames).sort_values("time", kind="stable") if frames else pd.DataFrame(columns=COLUMNS)
