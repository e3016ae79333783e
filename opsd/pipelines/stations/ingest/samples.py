"""A column's samples in the product's unit, as the operator has adjusted them."""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest import gauges, steps
from opsd.pipelines.stations.ingest.clock import Floats, Mask, is_shifted, steps_of, utc_stamps
from opsd.pipelines.stations.ingest.columns import Choice
from opsd.pipelines.stations.ingest.evidence import Verdict, judge, written_values
from opsd.pipelines.stations.ingest.layouts import known_layout
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.units import QUANTITIES, UNITS, Unit, conversion
from opsd.pipelines.stations.variables import VARIABLES, Flag

_LARGEST_FRACTION = 1.1


class Samples(NamedTuple):
    values: Floats
    # Of each row: WRONG_UNIT, IMPLAUSIBLE, SPIKE, ADJUSTED or LUMPED.
    flags: NDArray[np.int32]
    verdict: Verdict
    # What the operator should hear about these values, with its remedy.
    problem: str


def read_samples(rows: Rows, choice: Choice, settings: StationSettings) -> Samples:
    variable = choice.meaning.variable
    written, verdict = written_values(rows, choice, settings), judge(rows, choice, settings)
    unit = conversion(QUANTITIES[variable], verdict.unit or "?") or Unit(1)
    refused = np.full(len(rows), bool(verdict.doubt))
    if not verdict.doubt and QUANTITIES[variable] in ("share", "temperature", "pressure"):
        refused, verdict = _files_in_another_unit(rows, written, choice, unit, verdict)
    values = written * unit.scale + unit.offset
    is_celsius = QUANTITIES[variable] == "temperature" and unit == UNITS["temperature"]["degC"]
    if is_celsius and not verdict.doubt and (turned := steps.turned_fahrenheit(values, rows.stamps)).any():
        first, last = rows.stamps[turned][[0, -1]].astype("datetime64[s]")
        advice = "check the table's other units, and `adjust` it with scale = 0.55556 and offset = -17.778"
        refused, verdict = (
            turned,
            verdict._replace(doubt=f"turns to Fahrenheit from {first} to {last}; {advice}"),
        )
    if unit.step_power:
        values *= steps_of(rows, settings) ** unit.step_power
    if variable == "WD" and _is_signed(values):
        values[values >= -180] %= 360
    flags = np.zeros(len(rows), np.int32)
    if variable == "Prec":
        values = _precipitation(rows, values, settings)
        flags[gauges.lumped(values, rows.stamps, known_layout(rows.layout).lumped_months)] |= Flag.LUMPED
    if settings.adjust:
        adjusted = _adjust(values, variable, utc_stamps(rows, settings), settings)
        flags[adjusted | is_shifted(rows, settings)] |= Flag.ADJUSTED
        refused &= ~adjusted
    is_unit = "units" in verdict.remedy and verdict.remedy["units"] != verdict.unit
    flags[refused] |= Flag.WRONG_UNIT if is_unit else Flag.IMPLAUSIBLE
    if variable in steps.WILD:
        low, high = VARIABLES[variable].accepted
        possible = np.where((values >= low) & (values <= high), values, np.nan)
        flags[steps.wild_samples(possible, rows.stamps, steps.WILD[variable])] |= Flag.SPIKE
    if not refused.any():
        verdict = verdict._replace(doubt="", remedy={})
    return Samples(
        values, flags, verdict, _problem(choice, verdict, settings) or _beyond_limits(choice, values)
    )


def setting_for(variable: str, column: str, keys: dict[str, Any]) -> str:
    """A line for `[stations.NAME.columns]`."""
    pairs = (
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in ({"column": column} | keys).items()
    )
    return f"{variable} = {{ {', '.join(pairs)} }}"


def _problem(choice: Choice, verdict: Verdict, settings: StationSettings) -> str:
    if not verdict.doubt:
        return ""
    variable = choice.meaning.variable
    problem = f"{choice.name} is not published as {variable}, because it {verdict.doubt}"
    if not verdict.remedy:
        return problem
    setting = setting_for(variable, choice.name, verdict.remedy)
    condition = "if that is right" if verdict.is_mendable else f"if it is {variable} all the same"
    return f"{problem}; {condition}, set {setting} under [stations.{settings.name}.columns]"


def _beyond_limits(choice: Choice, values: Floats) -> str:
    variable = choice.meaning.variable
    low, high = VARIABLES[variable].accepted
    beyond = values[(values < low) | (values > high)]
    if len(beyond) <= max(np.isfinite(values).sum() / 4, 2):
        return ""
    cause = f"{len(beyond)} values of {choice.name} are beyond the limits of {variable}"
    return f"{cause}, such as {np.median(beyond):g}; check its sensor, its unit and missing_values"


def _is_signed(direction: Floats) -> bool:
    """Whether it runs from -180 to 180. A marker is one negative value; west is many."""
    return (
        not (direction > 180).any() and len(np.unique(direction[(direction >= -180) & (direction < -10)])) > 8
    )


def _files_in_another_unit(
    rows: Rows, written: Floats, choice: Choice, unit: Unit, verdict: Verdict
) -> tuple[Mask, Verdict]:
    """File by file, because one file of fractions must not hide among many of percentages."""
    variable, present = choice.meaning.variable, np.isfinite(written)
    # Soil water as a fraction passes the limits. Soil may be that dry, but the operator must say so.
    too_dry = variable == "SWC" and unit.scale == 1 and not choice.configured_unit
    fits = _fits(written, variable, unit) & ~(too_dry & (written > 0) & (written <= _LARGEST_FRACTION))
    misfits = np.bincount(rows.origin, ~fits & present) / np.bincount(rows.origin, present).clip(1)
    wrong = np.zeros(len(rows), bool)
    for origin in np.flatnonzero(misfits > (0.95 if too_dry else 0.25)):
        own = written[(rows.origin == origin) & present]
        others = UNITS[QUANTITIES[variable]].items()
        fitting = (
            name for name, other in others if other != unit and _fits(own, variable, other).mean() > 0.95
        )
        if better := next(fitting, None):
            wrong |= rows.origin == origin
            doubt = f"runs from {own.min():g} to {own.max():g}, which fits {better} and not {verdict.unit}"
            verdict = verdict._replace(doubt=doubt, remedy={"units": better})
    return wrong, verdict


def _fits(written: Floats, variable: str, unit: Unit) -> Mask:
    low, high = VARIABLES[variable].accepted
    values = written * unit.scale + unit.offset
    return (values >= low) & (values <= high)


def _precipitation(rows: Rows, values: Floats, settings: StationSettings) -> Floats:
    if (configured := settings.columns.get("Prec")) and configured.accumulated:
        return gauges.from_total(values, utc_stamps(rows, settings), steps_of(rows, settings))
    return gauges.from_increments(values, rows.stamps)


def _adjust(values: Floats, variable: str, stamps: NDArray[np.int64], settings: StationSettings) -> Mask:
    adjusted = np.zeros(len(values), bool)
    for adjustment in settings.adjust:
        if variable in adjustment.variable:
            # A row that ends as the period begins was measured before it.
            inside = (stamps > adjustment.first) & (stamps <= adjustment.last)
            values[inside] = values[inside] * adjustment.scale + adjustment.offset
            adjusted |= inside
    if variable == "WD":
        values[adjusted] %= 360
    return adjusted
