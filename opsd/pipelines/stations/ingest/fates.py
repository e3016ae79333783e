"""What becomes of each column of a table, and why; and which unused ones the operator may want."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opsd.pipelines.stations.ingest.columns import (
    BY_PRODUCTS,
    Choice,
    answers_to,
    as_variable,
    candidates,
    has_foreign_unit,
    recognised,
)
from opsd.pipelines.stations.ingest.evidence import MARKERS
from opsd.pipelines.stations.ingest.layouts import Label, catalogue, known_layout, labels, words
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.ingest.samples import Samples, read_samples
from opsd.pipelines.stations.settings import ColumnChoice, StationSettings
from opsd.pipelines.stations.variables import VARIABLES

_HOUSEKEEPING = re.compile(
    r"no|id|n|index|rec(ord|nbr|num)?|year|month|day|doy|hour|jd\w*|julian|time\w*|date\w*|station\w*|stn|site|지점"
    r"|lat(itude)?|lon(gitude)?|alt(itude)?|elev(ation)?|bat\w*|volt\w*|ptemp\w*|panel|logger|tilt\w*|gps\w*"
)
_FOREIGN_UNIT = "its unit"
_SOURCES = {
    "settings": "set in the configuration",
    "layout": "by the layout",
    "own name": "by its name",
    "name": "by its name",
}


@dataclass(frozen=True)
class Fate:
    column: str
    # "assumed" is used in a unit that nobody states. "unused" looks like a measurement; "ignored" does not.
    fate: Literal["used", "assumed", "refused", "unused", "ignored"]
    why: str
    variable: str = ""
    unit: str = ""
    # In the product's unit for a variable, and otherwise as written.
    low: float | None = None
    high: float | None = None
    # The keys beside `column` with which it would be published as `variable`, if opsd can propose any.
    setting: dict[str, Any] | None = None
    problem: str = ""

    @property
    def is_notable(self) -> bool:
        """Whether it is unused although it may well be one of the variables."""
        return self.fate == "unused" and (bool(self.variable) or self.why.startswith(_FOREIGN_UNIT))


def column_fates(rows: Rows, settings: StationSettings) -> list[Fate]:
    fates: dict[int, Fate] = {}
    for variable, (choice, *others) in candidates(rows.layout, settings).items():
        fates[choice.index] = _fate_of_chosen(rows, choice, settings)
        for other in others:
            why = f"another sensor of {variable}; {choice.name} is preferred"
            fates.setdefault(
                other.index, Fate(other.name, "ignored", why, **_range(rows.values[other.index]))
            )
    for index, label in enumerate(labels(rows.layout)):
        if index not in fates:
            fates[index] = Fate(
                label.unique, *_why_not(rows, index, settings), unit=label.unit, **_range(rows.values[index])
            )
    served = {fate.variable for fate in fates.values() if fate.fate in ("used", "assumed") or fate.setting}
    for variable in (name for name in VARIABLES if name not in served):
        proposals = [
            _proposal(rows, index, variable, settings)
            for index, fate in fates.items()
            if fate.fate == "unused" and not fate.variable
        ]
        if ranked := sorted(
            (proposal for proposal in proposals if proposal), key=lambda proposal: proposal[0]
        ):
            _, index, setting = ranked[0]
            why = f"may be {variable}, by its name and values"
            fates[index] = replace(fates[index], why=why, variable=variable, setting=setting)
    return [fates[index] for index in sorted(fates)]


def chosen_fates(rows: Rows, settings: StationSettings) -> list[Fate]:
    return [_fate_of_chosen(rows, own[0], settings) for own in candidates(rows.layout, settings).values()]


def _fate_of_chosen(rows: Rows, choice: Choice, settings: StationSettings) -> Fate:
    samples = read_samples(rows, choice, settings)
    verdict, variable = samples.verdict, choice.meaning.variable
    if verdict.doubt:
        setting = verdict.remedy if verdict.remedy and "..." not in verdict.remedy.values() else None
        extent = _range(rows.values[choice.index])
        return Fate(
            choice.name,
            "refused",
            f"it {verdict.doubt}",
            variable,
            verdict.unit,
            **extent,
            setting=setting,
            problem=samples.problem,
        )
    why = verdict.assumption or _SOURCES[choice.basis]
    fate: Literal["used", "assumed"] = "assumed" if verdict.assumption else "used"
    return Fate(choice.name, fate, why, variable, verdict.unit, **_range(samples.values))


def _why_not(rows: Rows, index: int, settings: StationSettings) -> tuple[Literal["unused", "ignored"], str]:
    label, known = labels(rows.layout)[index], known_layout(rows.layout)
    own = (*_spaced(label).split(), rows.layout.columns[index].statistic.casefold())
    extent = _range(rows.values[index])
    if any(answers_to(label, name) for name in settings.ignore_columns):
        return "ignored", "in ignore_columns"
    if extent["low"] is None:
        return "ignored", "holds no numbers"
    if (choice := recognised(rows.layout, index)) and has_foreign_unit(choice):
        return (
            "unused",
            f"{_FOREIGN_UNIT} {choice.unit!r} is not one that opsd knows for {choice.meaning.variable}",
        )
    if choice:
        return "ignored", f"the configuration names another column for {choice.meaning.variable}"
    if (
        not label.words
        or _HOUSEKEEPING.fullmatch(own[0])
        or any(word in ("logger", "battery") for word in own)
    ):
        return "ignored", "is about the logger, the place or the time"
    if any(map(BY_PRODUCTS.fullmatch, own[1:])) or own[0] in (
        "max",
        "min",
        "hi",
        "low",
        "peak",
        "gust",
        "qc",
    ):
        return "ignored", "is an extreme, a spread, a flag, a raw signal or a model's value"
    if extent["low"] == extent["high"] and not any(
        re.search(like, " ".join(own)) for like, _ in catalogue().hints.values()
    ):
        return "ignored", "never changes"
    return (
        "unused",
        f"is no variable that opsd takes from {known.name}"
        if known.closed
        else "opsd does not know its name",
    )


def _spaced(label: Label) -> str:
    """The name in lower case, with blanks between its words: WindSpeed_2m is "wind speed 2m"."""
    return " ".join(words(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", label.proper)))


def _proposal(
    rows: Rows, index: int, variable: str, settings: StationSettings
) -> tuple[Any, int, dict[str, Any]] | None:
    """The column's rank, position and setting as this variable, if its name hints so and values agree."""
    label, known = labels(rows.layout)[index], known_layout(rows.layout)
    like, unlike = catalogue().hints[variable]
    name, choice = _spaced(label), as_variable(rows.layout, index, variable)
    # A closed layout has said what its own columns are.
    if known.closed or not re.search(like, name) or re.search(unlike, name) or has_foreign_unit(choice):
        return None
    samples = read_samples(rows, choice, settings)
    setting = dict(samples.verdict.remedy)
    if samples.verdict.doubt:
        if not setting or "..." in setting.values() or setting.get("units") == samples.verdict.unit:
            return None
        mended = settings.model_copy(update={"columns": {variable: ColumnChoice(**setting)}})
        samples = read_samples(
            rows, replace(choice, unit=setting.get("units", choice.unit), configured_unit=True), mended
        )
    if samples.verdict.doubt or not _is_mostly_sound(samples, variable):
        return None
    return (not choice.unit, choice.statistic == "sample", index), index, setting


def _is_mostly_sound(samples: Samples, variable: str) -> bool:
    present = samples.values[np.isfinite(samples.values)]
    low, high = VARIABLES[variable].accepted
    return bool(((present >= low) & (present <= high)).sum() > 0.8 * len(present))


def _range(values: Any) -> dict[str, Any]:
    present = values[np.isfinite(values) & ~np.isin(values, MARKERS)]
    return (
        {"low": float(present.min()), "high": float(present.max())}
        if len(present)
        else {"low": None, "high": None}
    )
