"""What the log, `process` and `check` tell the operator about a file."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opsd.pipelines.stations.ingest.columns import answers_to, choose_columns
from opsd.pipelines.stations.ingest.daylight import clock_notes
from opsd.pipelines.stations.ingest.fates import Fate, column_fates, fate_of_chosen
from opsd.pipelines.stations.ingest.layouts import labels
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.settings import StationSettings

# The variables that can be in another unit and not show it.
_EASILY_MISTAKEN = ("Ta", "WS", "Prec")


def table_notes(
    rows: Rows, texts: Mapping[str, int], settings: StationSettings, is_new: bool
) -> Iterator[str]:
    """What holds for every file with these columns is said only of one that `is_new`."""
    rows = rows[np.argsort(rows.stamps, kind="stable")] if (np.diff(rows.stamps) < 0).any() else rows
    chosen = choose_columns(rows.layout, settings)
    if is_new:
        fates = column_fates(rows, settings)
    else:
        fates = [fate_of_chosen(rows, choice, settings) for choice in chosen.values()]
    yield from (fate.problem for fate in fates if fate.problem)
    for choice in chosen.values():
        if count := texts.get(choice.name):
            yield f"{count} cells of {choice.name} hold text, and count as missing"
    yield from clock_notes(rows, settings) if chosen else ()
    for fate in fates if is_new else ():
        # The product's own names come with its units.
        if (
            fate.fate == "assumed"
            and fate.variable in _EASILY_MISTAKEN
            and chosen[fate.variable].basis != "own name"
        ):
            yield f"{fate.column} is taken for {fate.variable} in {fate.unit}: {fate.why}"
    if unused := [_named(fate) for fate in fates if fate.fate == "unused"]:
        remedy = "opsd's inspect command says why, and prints the settings that use or ignore them"
        yield f"these columns look like measurements and are not used: {', '.join(unused)}; {remedy}"


def absent_columns(blocks: Sequence[Rows], settings: StationSettings) -> Iterator[str]:
    present = {label for rows in blocks for label in labels(rows.layout)}
    for variable, mapped in settings.columns.items():
        if mapped.column and not any(answers_to(label, name) for label in present for name in mapped.column):
            yield f"no file of its month has the column {mapped.column[0]!r}, which is set for {variable}"


def why_nothing_is_used(rows: Rows, settings: StationSettings) -> str:
    fates = sorted(column_fates(rows, settings), key=lambda fate: fate.fate != "unused")
    cause = f"none of its columns is a variable that opsd knows: {', '.join(map(_named, fates[:12]))}"
    section = f"[stations.{settings.name}.columns]"
    if names := [name for mapped in settings.columns.values() for name in mapped.column]:
        return f"{cause}; it has none of those under {section} either ({', '.join(names)})"
    return f"{cause}; opsd's inspect command prints what to put under {section}"


def _named(fate: Fate) -> str:
    return f"{fate.column} ({fate.why})" if fate.variable else fate.column
