"""What becomes of each column of a table, and why."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opsd.pipelines.stations.ingest.columns import (
    BY_PRODUCTS,
    Choice,
    candidates,
    has_foreign_unit,
    recognised,
)
from opsd.pipelines.stations.ingest.evidence import MARKERS, judge
from opsd.pipelines.stations.ingest.layouts import known_layout, labels
from opsd.pipelines.stations.ingest.proposals import is_hinted, propose
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.ingest.samples import read_samples
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import VARIABLES

_HOUSEKEEPING = re.compile(
    r"(no|id|index|unnamed|rec(ord|nbr|num)?|year|month|day|doy|hour|jd\w*|julian|time\w*|date\w*|station"
    r"|stn|site|지점|lat(itude)?|lon(gitude)?|alt(itude)?|elev(ation)?|p ?temp|panel|tilt|gps)\b"
    r"|.*\b(batt?|logger)"
)
_EXTREME_FIRST = re.compile(r"(max|min|hi|low|peak|gust|qc)\b")
_BASES = {"settings": "set in the configuration", "layout": "by the layout"}


@dataclass(frozen=True)
class Fate:
    column: str
    # "assumed" is used in a unit that nobody states. "unused" looks like a measurement; "ignored" does not.
    fate: Literal["used", "assumed", "refused", "unused", "ignored"]
    why: str
    # What it is used or refused as; or what an unused column may be.
    variable: str = ""
    unit: str = ""
    # The lowest and highest value: in the product's unit if it is used, and otherwise as written.
    range: tuple[float, float] | None = None
    # The keys beside `column` with which it would be published as `variable`, if opsd can propose any.
    setting: dict[str, Any] | None = None
    # What the log says about its values.
    problem: str = ""


def column_fates(rows: Rows, settings: StationSettings) -> list[Fate]:
    fates: dict[int, Fate] = {}
    served: dict[str, Choice] = {}
    for variable, (choice, *others) in candidates(rows.layout, settings).items():
        fates[choice.index] = fate = fate_of_chosen(rows, choice, settings)
        if fate.fate != "refused" or fate.setting:
            served[variable] = choice
        for other in others:
            why = f"another sensor of {variable}; {choice.name} is preferred"
            is_sound = variable in served and not judge(rows, other, settings).doubt
            spare = Fate(other.name, "ignored" if is_sound else "unused", why)
            fates.setdefault(other.index, replace(spare, range=_range(rows.values[other.index])))
    for index in range(len(rows.layout.columns)):
        if index not in fates:
            fates[index] = _fate_of_other(rows, index, settings)
    unused = [index for index, fate in sorted(fates.items()) if _is_spare(fate)]
    # A closed layout has said what its columns are.
    proposals = {} if known_layout(rows.layout).closed else propose(rows, unused, served, settings)
    for variable, (choice, setting, _) in proposals.items():
        why = f"may be {variable}, by its name and values"
        fates[choice.index] = replace(
            fates[choice.index], fate="unused", why=why, variable=variable, setting=setting
        )
    return [fates[index] for index in sorted(fates)]


def _is_spare(fate: Fate) -> bool:
    """What is refused as one variable may be another."""
    if fate.fate != "refused":
        return fate.fate == "unused" and not fate.variable
    is_pressure = fate.variable == "P" and fate.range is not None and fate.range[0] > 0
    return fate.setting is None and not is_pressure


def fate_of_chosen(rows: Rows, choice: Choice, settings: StationSettings) -> Fate:
    samples = read_samples(rows, choice, settings)
    verdict, variable = samples.verdict, choice.meaning.variable
    why = verdict.assumption or _BASES.get(choice.basis, "by its name")
    fate = Fate(
        choice.name, "used", why, variable, verdict.unit, _range(samples.values), None, samples.problem
    )
    if verdict.doubt:
        setting = verdict.remedy if verdict.is_mendable else None
        written = _range(rows.values[choice.index])
        return replace(fate, fate="refused", why=f"it {verdict.doubt}", range=written, setting=setting)
    return replace(fate, fate="assumed") if verdict.assumption else fate


def _fate_of_other(rows: Rows, index: int, settings: StationSettings) -> Fate:
    label, known = labels(rows.layout)[index], known_layout(rows.layout)
    fate = Fate(label.unique, "ignored", "", unit=label.unit, range=_range(rows.values[index]))
    choice = recognised(rows.layout, index)
    if why := _why_ignored(rows, index, fate.range, settings):
        return replace(fate, why=why)
    if choice and has_foreign_unit(choice):
        variable = choice.meaning.variable
        why = f"its unit {choice.unit!r} is not one that opsd knows for {variable}"
        return replace(fate, fate="unused", why=why, variable=variable)
    if choice:
        return replace(fate, why=f"the configuration names another column for {choice.meaning.variable}")
    usual = f"opsd takes nothing from it in {known.name}" if known.closed else "opsd does not know its name"
    return replace(fate, fate="unused", why=known.reasons.get("".join(label.words), usual))


def _why_ignored(
    rows: Rows, index: int, extent: tuple[float, float] | None, settings: StationSettings
) -> str:
    label = labels(rows.layout)[index]
    tags = (*label.spaced.split()[1:], rows.layout.columns[index].statistic.casefold())
    has_hint = any(is_hinted(label.spaced, variable) for variable in VARIABLES)
    if label.unique in settings.ignore_columns:
        return "in ignore_columns"
    if extent is None:
        return "holds no numbers"
    if _EXTREME_FIRST.match(label.spaced) or any(map(BY_PRODUCTS.fullmatch, tags)):
        return "is an extreme, a spread, a flag, a raw signal or a model's value"
    if has_hint or recognised(rows.layout, index):
        return ""
    if not label.words or _HOUSEKEEPING.match(label.spaced):
        return "is about the logger, the place or the time"
    return "never changes" if extent[0] == extent[1] and len(rows) > 2 else ""


def _range(values: Any) -> tuple[float, float] | None:
    present = values[np.isfinite(values) & ~np.isin(values, np.array(MARKERS, values.dtype))]
    return (float(f"{present.min():.6g}"), float(f"{present.max():.6g}")) if len(present) else None
