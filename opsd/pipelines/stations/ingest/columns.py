"""Which column of a table is which variable, as far as names can tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal

from opsd.formats.tables.header import Layout
from opsd.pipelines.stations.ingest.layouts import Label, Meaning, catalogue, known_layout, labels
from opsd.pipelines.stations.settings import ColumnChoice, StationSettings
from opsd.pipelines.stations.units import QUANTITIES, conversion

_MEANS = {"avg", "average", "mean", "wvt", "wvc"}
_SAMPLES = {"smp", "samp", "sample", "inst"}
_SUMS = {"tot", "total", "sum"}
# Humidity over water, not ice, is what the product holds.
_CORRECTED = {"cor", "wrtwater"}
_PLAIN = _MEANS - {"wvc"} | _SAMPLES | _SUMS | {"s", "d1", "pi", "w"} | _CORRECTED
_FILLED = {"f", "mds"}
# Tags and statistics that make a column an extreme, a spread, a flag, a raw signal or a model's.
BY_PRODUCTS = re.compile(
    r"x|max(imum)?|min(imum)?|hi|low|peak|gust|sd[v\d]?|std|stdev|dev|sigma|tm[xn]|smm"
    r"|iu|sf|iscal|qc|qc\w+|flag|source|test|era|pot|mds"
)
_OTHER_SENSORS = {"m", "f", "dif", "out", "sonic", "panel", "int", "soil"}
_CENTIMETRES = {"m": 100.0, "cm": 1.0, "mm": 0.1, "ft": 30.48, "": 1.0}
# Of several heights, those of a standard screen and mast win.
_STANDARD_HEIGHTS = {"Ta": 200, "RH": 200, "WS": 1000, "WD": 1000}


@dataclass(frozen=True)
class Choice:
    """A column that may hold a variable."""

    index: int
    name: str
    # The lowest wins, within a table and between tables.
    rank: tuple[object, ...]
    meaning: Meaning
    # Who says so. "own name" is the variable's name in the product, which comes with the product's unit.
    basis: Literal["settings", "layout", "own name", "name"]
    # Empty where nobody states one.
    unit: str = ""
    configured_unit: bool = False
    statistic: Literal["mean", "sample", "sum", ""] = ""
    # For a column that a network filled, the column that is 0 where it was measured.
    measured: int | None = None


def choose_columns(layout: Layout, settings: StationSettings) -> dict[str, Choice]:
    return {variable: own[0] for variable, own in candidates(layout, settings).items()}


def candidates(layout: Layout, settings: StationSettings) -> Mapping[str, tuple[Choice, ...]]:
    """Each variable's sensors, the best first."""
    return _candidates(layout, tuple(settings.columns.items()), settings.ignore_columns)


@lru_cache(maxsize=1024)
def _candidates(
    layout: Layout, mapping: tuple[tuple[str, ColumnChoice], ...], ignored: tuple[str, ...]
) -> Mapping[str, tuple[Choice, ...]]:
    found = {
        variable: _mapped(layout, variable, choice.column) for variable, choice in mapping if choice.column
    }
    absent = {variable for variable, choices in found.items() if not choices}
    taken = {choice.index for choices in found.values() for choice in choices}
    for index, label in enumerate(labels(layout)):
        is_free = index not in taken and label.unique not in ignored
        if is_free and (choice := recognised(layout, index)) and choice.meaning.variable not in absent:
            found.setdefault(choice.meaning.variable, []).append(choice)
    units = {variable: choice.units for variable, choice in mapping}
    result = {}
    for variable, choices in found.items():
        choices.sort(key=lambda choice: (choice.basis != "settings", choice.rank))
        if unit := units.get(variable):
            # The setting speaks of the column that is used, not of the variable's other sensors.
            choices[:1] = [replace(choice, unit=unit, configured_unit=True) for choice in choices[:1]]
        # A standard name in a foreign unit, such as hail in hits/cm2 under H, is another quantity.
        if usable := tuple(c for c in choices if c.basis == "settings" or not has_foreign_unit(c)):
            result[variable] = usable
    return result


def has_foreign_unit(choice: Choice) -> bool:
    return bool(choice.unit) and conversion(QUANTITIES[choice.meaning.variable], choice.unit) is None


def is_per_row(choice: Choice) -> bool:
    """Whether its unit, such as MJ/m2 or mm/h, needs the length of the row."""
    unit = conversion(QUANTITIES[choice.meaning.variable], choice.unit or "?")
    return bool(unit and unit.step_power)


def answers_to(label: Label, name: str) -> bool:
    """A column is named in full, without its unit, or by a HOBO sensor's serial number."""
    return name.strip().casefold() in (label.unique.casefold(), label.proper.casefold(), label.serial or None)


def _mapped(layout: Layout, variable: str, names: tuple[str, ...]) -> list[Choice]:
    choices = []
    for rank, name in enumerate(names):
        for index, label in enumerate(labels(layout)):
            if answers_to(label, name):
                choice = as_variable(layout, index, variable)
                choices.append(replace(choice, rank=(rank, label.unique != name), basis="settings"))
    return choices


def as_variable(layout: Layout, index: int, variable: str) -> Choice:
    """A column taken for a variable, with whatever its name and its layout say about it."""
    if (known := recognised(layout, index)) and known.meaning.variable == variable:
        return known
    label = labels(layout)[index]
    # In a name of one word, that word is no unit: M, F and IN name other things.
    units = (
        word
        for word in label.spaced.split()[1:]
        if _is_unit(variable, word) and word not in ("in", "1", "01")
    )
    unit = label.unit or next(units, "")
    measured = _measured_flag(layout, label) if _FILLED & set(label.words) else None
    statistic = _statistic(layout, index, label.words)
    return Choice(
        index, label.unique, (), Meaning(variable=variable), "name", unit, False, statistic, measured
    )


@cache
def _standard_names() -> dict[str, tuple[Meaning, int]]:
    units = {"vwc": "fraction", "airtf": "degF"}
    return {
        name: (Meaning(variable=variable, unit=units.get(name, "")), rank)
        for variable, names in catalogue().names.items()
        for rank, name in enumerate(names.split())
    }


@lru_cache(maxsize=8192)
def recognised(layout: Layout, index: int) -> Choice | None:
    """The variable that a column's name gives, if the name is a known one followed only by known tags."""
    known, label = known_layout(layout), labels(layout)[index]
    if re.search(known.ignored, label.unique) or BY_PRODUCTS.fullmatch(
        layout.columns[index].statistic.casefold()
    ):
        return None
    names = {name: (meaning, rank) for rank, (name, meaning) in enumerate(known.columns.items())}
    if not known.closed:
        names = _standard_names() | {"p": (_meaning_of_p(layout, label), 0)} | names
    if not (parts := _stem_and_tags(label.words, names)):
        return None
    stem, tags, is_loose = parts
    meaning, rank = names[stem]
    variable = meaning.variable
    measured = _measured_flag(layout, label) if _FILLED & set(tags) else None
    # With no flag beside it, F is Fahrenheit, except after the flux networks' names.
    is_networks = rank == 0 or stem in ("pa", "netrad", "swin", "rg", "g")
    filled = bool(_FILLED & set(tags)) and (is_networks or measured is not None)
    rest = [tag for tag in tags if tag not in _PLAIN and not (filled and tag in _FILLED)]
    read = _read_tags(variable, rest, has_site_tags=bool(layout.columns[index].statistic))
    if (
        read is None
        or (filled and measured is None)
        or (not known.closed and _is_another_sensor(layout, stem, label))
    ):
        return None
    position, unit = read[0], label.unit or read[1]
    if meaning.unit and (not unit or (stem in known.columns and not conversion(QUANTITIES[variable], unit))):
        unit = meaning.unit
    needs_step = bool((own := conversion(QUANTITIES[variable], unit or "?")) and own.step_power)
    statistic = "sample" if meaning.sample else _statistic(layout, index, tags)
    sensor = (filled, is_loose or needs_step, rank, position, not _CORRECTED & set(tags))
    order = (*sensor, statistic == "sample", len(tags), label.unique.casefold())
    basis = _basis(layout, stem, variable)
    return Choice(index, label.unique, order, meaning, basis, unit, False, statistic, measured)


def _stem_and_tags(
    words: tuple[str, ...], names: Mapping[str, object]
) -> tuple[str, tuple[str, ...], bool] | None:
    """The longest known name that the words begin with, the other words, and whether it took some licence."""
    # "Avg Wind Speed" has its tag first, and "TA1" has it joined on.
    turned = (*words[1:], words[0]) if words and words[0] in _MEANS else ()
    joined = re.fullmatch(r"(\D{2,})(\d.*)", words[0]) if words else None
    for number, own in enumerate((words, turned, (*joined.groups(), *words[1:]) if joined else ())):
        for length in range(len(own), 0, -1):
            if (stem := "".join(own[:length])) in names:
                return stem, own[length:], number > 0
    return None


def _read_tags(variable: str, tags: list[str], has_site_tags: bool) -> tuple[tuple[float, ...], str] | None:
    """The sensor's position and the unit. None if a tag is neither."""
    if variable == "Prec" and tags in (["3"], ["6"], ["12"], ["24"]):
        # The sum over so many hours.
        return None
    position, unit = [], ""
    for number, tag in enumerate(tags):
        if place := re.fullmatch(r"([\d.]+)(m|cm|mm|ft|)", tag):
            standard = _STANDARD_HEIGHTS.get(variable, 0) if place[2] else 0
            position.append(abs(float(place[1]) * _CENTIMETRES[place[2]] - standard))
        elif _is_unit(variable, tag):
            unit = unit or tag
        else:
            # A logger's site tag before a position, as in TA_BU_1_1_1_Avg and TA_T1_2_1_Avg, is let through.
            precedes_position = len(tags) > number + 2 and "".join(tags[number + 1 : number + 3]).isdigit()
            if (
                BY_PRODUCTS.fullmatch(tag)
                or tag in _OTHER_SENSORS
                or not (has_site_tags and precedes_position)
            ):
                return None
            position += [float(index) for index in re.findall(r"\d+", tag)]
    return tuple(position), unit


def _is_unit(variable: str, word: str) -> bool:
    # After any other name, a lone m marks a minimum.
    is_spelled = word.isascii() and (word != "m" or variable == "snow_depth")
    return is_spelled and conversion(QUANTITIES[variable], word) is not None


def _statistic(layout: Layout, index: int, tags: tuple[str, ...]) -> Literal["mean", "sample", "sum", ""]:
    said = {layout.columns[index].statistic.casefold(), *tags}
    if said & _MEANS:
        return "mean"
    if said & _SUMS:
        return "sum"
    return "sample" if said & _SAMPLES or layout.stamps == "instant" else ""


def _basis(layout: Layout, stem: str, variable: str) -> Literal["layout", "own name", "name"]:
    known = known_layout(layout)
    if stem in known.columns or known.standard_units:
        return "layout"
    return "own name" if stem == variable.casefold().replace("_", "") else "name"


def _meaning_of_p(layout: Layout, label: Label) -> Meaning:
    """P is pressure in the paper, and precipitation in the flux networks."""
    names, tags = catalogue().names, label.words[1:]
    stems = {own.words[0] for own in labels(layout) if own.words} if label.words[:1] == ("p",) else set()
    if label.unit:
        is_pressure = conversion("pressure", label.unit) is not None
    elif stems & set(names["Prec"].split()) or any(conversion("pressure", tag) for tag in tags):
        is_pressure = True
    else:
        is_pressure = not (
            layout.stamps != "end" or set(tags) - {"avg"} or stems & {"netrad", *names["P"].split()}
        )
    return Meaning(variable="P" if is_pressure else "Prec")


def _is_another_sensor(layout: Layout, stem: str, label: Label) -> bool:
    if stem == "ts" and not any(char.isdigit() for char in label.proper):
        # Beside the wind's components or raw fluxes, Ts is the sonic temperature.
        return any(own.words[:1] in (("ux",), ("uz",), ("hs",)) for own in labels(layout))
    if stem in ("temp", "temperature") and label.serial:
        # HOBO calls every thermometer Temp. That of the air is in the humidity probe.
        probes = [(own.proper.casefold(), own.serial) for own in labels(layout)]
        return [name for name, _ in probes].count(stem) > 1 and ("rh", label.serial) not in probes
    return False


def _measured_flag(layout: Layout, label: Label) -> int | None:
    flag = "".join(label.words) + "qc"
    return next((i for i, other in enumerate(labels(layout)) if "".join(other.words) == flag), None)
