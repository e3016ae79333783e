"""Trends of a station's published hours."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from opsd.pipelines.stations.variables import TARGETS, VARIABLES, Flag
from opsd.science.trends import Trend, mann_kendall, seasonal_kendall

MIN_YEARS = 3
# A month's mean counts if this share of its hours has a value.
_MONTH_COVERAGE = 0.8
_YEAR = np.timedelta64(8766, "h")


@dataclass(frozen=True)
class VariableTrend:
    variable: str
    units: str
    hours: int
    months: int
    filled_share: float
    # Of the hours, and of the monthly means. None where the record is too short. Slopes are per year.
    paper: Trend | None
    corrected: Trend | None


def station_trends(products: Iterable[xr.Dataset]) -> list[VariableTrend]:
    """Products come in order of time, and only what the tests need is kept of each."""
    kept: dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {name: [] for name in TARGETS}
    for product in products:
        starts = product.variables["time"].values - np.timedelta64(1, "h")
        for name in TARGETS:
            if name in product:
                kept[name].append(
                    (starts, product.variables[name].values, product.variables[f"{name}_flag"].values)
                )
    results = []
    for name, pieces in kept.items():
        if not any(np.isfinite(values).any() for _, values, _ in pieces):
            continue
        starts, values, flags = map(np.concatenate, zip(*pieces, strict=True))
        hours = int(np.isfinite(values).sum())
        months = np.array([piece[0][0] for piece in pieces]).astype("datetime64[M]").astype(int)
        table = np.full((months[-1] // 12 - months[0] // 12 + 1, 12), np.nan)
        for month, (_, own, _) in zip(months, pieces, strict=True):
            if np.isfinite(own).mean() >= _MONTH_COVERAGE:
                table[month // 12 - months[0] // 12, month % 12] = np.nanmean(own, dtype=float)
        usable = np.isfinite(table)
        results.append(
            VariableTrend(
                name,
                VARIABLES[name].units,
                hours,
                int(usable.sum()),
                float((flags & Flag.FILLED.value > 0).sum() / hours),
                mann_kendall(values, (starts - starts[0]) / _YEAR) if hours >= 3 else None,
                seasonal_kendall(table) if usable.sum(axis=0).max() >= MIN_YEARS else None,
            )
        )
    return results
