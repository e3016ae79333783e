"""A column's samples in the product's unit, without the markers of missing values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest.columns import Choice
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.units import QUANTITIES, UNITS, Unit, conversion
from opsd.pipelines.stations.variables import VARIABLES

_MARKERS = (-9999, 9999, -99999, 99999, -7999, 7999, -6999, 6999, -999, -999.9, -9999.9, 9999.9)
_LARGEST_FRACTION = 1.1


class Samples(NamedTuple):
    values: NDArray[np.float64]
    # The rows of the files that cannot be in the stated unit, and what to do about it.
    wrong_unit: NDArray[np.bool_]
    problem: str = ""


def read_samples(rows: Rows, variable: str, choice: Choice, settings: StationSettings) -> Samples:
    raw = rows.values[choice.index]
    missing = ~np.isfinite(raw)
    for marker in _MARKERS + settings.missing_values:
        missing |= raw == marker
    if choice.measured is not None:
        missing |= rows.values[choice.measured] != 0
    written = np.where(missing, np.nan, raw.astype(np.float64))
    wrong = np.zeros(len(raw), bool)
    if variable == "P" and not choice.unit:
        # The ranges of the three usual units do not overlap.
        return Samples(written * np.select([written < 200, written > 20000], [10, 0.01], 1), wrong)

    def remedy(units: str) -> str:
        setting = f'{variable} = {{ column = "{choice.name}", units = "{units}" }}'
        return f"set {setting} under [stations.{settings.name}.columns]"

    quantity = QUANTITIES[variable]
    stated = choice.unit or next(iter(UNITS[quantity]))
    if (unit := conversion(quantity, stated)) is None:
        problem = f"{choice.name} is in {stated!r}, which opsd does not know; {remedy('...')}"
        return Samples(written, ~wrong, problem)
    problem = ""
    if quantity in ("share", "temperature", "pressure"):
        # Soil water as a fraction passes the limits. Soil may be that dry, but the operator must say so.
        too_dry = variable == "SWC" and unit.scale == 1 and not choice.configured_unit
        fits = _fits(written, variable, unit) & ~(too_dry & (written > 0) & (written <= _LARGEST_FRACTION))
        misfits = np.bincount(rows.origin, ~fits & ~missing) / np.bincount(rows.origin, ~missing).clip(1)
        for origin in np.flatnonzero(misfits > (0.95 if too_dry else 0.25)):
            own = written[(rows.origin == origin) & ~missing]
            others = (
                name for name, other in UNITS[quantity].items() if _fits(own, variable, other).mean() > 0.95
            )
            if better := next((name for name in others if UNITS[quantity][name] != unit), None):
                wrong |= rows.origin == origin
                cause = f"{choice.name} runs from {own.min():g} to {own.max():g}"
                problem = (
                    f"{cause}, which cannot be {variable} in {stated}; if it is in {better}, {remedy(better)}"
                )
    return Samples(written * unit.scale + unit.offset, wrong, problem)


def _fits(written: NDArray[np.float64], variable: str, unit: Unit) -> NDArray[np.bool_]:
    low, high = VARIABLES[variable].accepted
    values = written * unit.scale + unit.offset
    return (values >= low) & (values <= high)
