"""Which unused column may be a variable that a table lacks. It is published only once the operator agrees."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np

from opsd.pipelines.stations.ingest.clock import Floats
from opsd.pipelines.stations.ingest.columns import Choice, as_variable, has_foreign_unit
from opsd.pipelines.stations.ingest.layouts import catalogue, labels
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.ingest.samples import read_samples
from opsd.pipelines.stations.settings import ColumnChoice, StationSettings
from opsd.pipelines.stations.variables import VARIABLES

# "Up" and "down" name the way that the light goes, or else the way that the sensor faces, so values must
# decide. By the sign of the difference: the ground reflects less than it gets, and emits more than the sky.
_INCOMING = {"SW": 1, "LW_IN": -1}
_OUTGOING = {"SW_OUT": "SW", "LW_OUT": "LW_IN"}
_WAY = re.compile(r"(?i)up|d[ow]*n|out|low|refl|^[dui]")


class Proposal(NamedTuple):
    choice: Choice
    # The keys beside `column`.
    setting: dict[str, Any]
    level: float


def propose(
    rows: Rows, unused: Sequence[int], served: Mapping[str, Choice], settings: StationSettings
) -> dict[str, Proposal]:
    """For each variable but those `served`, the best column whose name hints at it and whose values agree."""
    result: dict[str, Proposal] = {}
    for variable in (name for name in VARIABLES if name not in served):
        taken = {proposal.choice.index for proposal in result.values()}
        tried = (_tried(rows, index, variable, settings) for index in unused if index not in taken)
        found = [proposal for proposal in tried if proposal]
        found.sort(key=lambda own: _rank(own.choice))
        if variable in _INCOMING:
            found.sort(key=lambda own: -_INCOMING[variable] * own.level)
        elif mate := _OUTGOING.get(variable):
            choice = result[mate].choice if mate in result else served.get(mate)
            found = _mates(found, rows, choice, settings) if choice else []
        if found:
            result[variable] = found[0]
    return result


def is_hinted(name: str, variable: str) -> bool:
    like, unlike = catalogue().hints[variable]
    return bool(re.search(like, name)) and not re.search(unlike, name)


def _rank(choice: Choice) -> tuple[bool, ...]:
    names_the_air = choice.meaning.variable == "Ta" and re.search(r"(?i)air|atmos|ambient|^t_?a", choice.name)
    return not names_the_air, not choice.unit, choice.statistic == "sample"


def _mates(found: list[Proposal], rows: Rows, incoming: Choice, settings: StationSettings) -> list[Proposal]:
    """Those that differ from the incoming as they should; first the most similar name of another way."""
    level = _level(read_samples(rows, incoming, settings).values, incoming.meaning.variable)
    sign = _INCOMING[incoming.meaning.variable]
    found = [own for own in found if sign * (level - own.level) > 0.03 * level]
    found.sort(key=lambda own: -SequenceMatcher(None, own.choice.name, incoming.name).ratio())
    return sorted(found, key=lambda own: _WAY.findall(own.choice.name) == _WAY.findall(incoming.name))


def _tried(rows: Rows, index: int, variable: str, settings: StationSettings) -> Proposal | None:
    if not is_hinted(labels(rows.layout)[index].spaced, variable):
        return None
    choice = as_variable(rows.layout, index, variable)
    if has_foreign_unit(choice):
        return None
    samples = read_samples(rows, choice, settings)
    setting = samples.verdict.remedy
    if samples.verdict.doubt and samples.verdict.is_mendable:
        mended = settings.model_copy(update={"columns": {variable: ColumnChoice(**setting)}})
        unit = setting.get("units", choice.unit)
        samples = read_samples(rows, replace(choice, unit=unit, configured_unit=True), mended)
    present = samples.values[np.isfinite(samples.values)]
    low, high = VARIABLES[variable].accepted
    sound = present[(present >= low) & (present <= high)]
    is_constant = len(sound) > 2 and np.ptp(sound) == 0 and variable not in ("Prec", "snow_depth")
    if samples.verdict.doubt or is_constant or len(sound) <= 0.8 * len(present):
        return None
    # A unit that is only assumed is written out, for the operator to confirm with the rest.
    assumed = {"units": samples.verdict.unit} if samples.verdict.assumption and variable != "P" else {}
    return Proposal(choice, assumed | setting, _level(sound, variable))


def _level(values: Floats, variable: str) -> float:
    """Shortwave is compared at its brightest, when no snow lies on the sensor."""
    present = values[np.isfinite(values)]
    return float(np.percentile(present, 99 if variable.startswith("SW") else 50)) if len(present) else np.nan
