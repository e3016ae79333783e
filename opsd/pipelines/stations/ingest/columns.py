"""Which column of a table is which variable, and in what unit."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from opsd.formats.tables.header import Column, Layout
from opsd.pipelines.stations.settings import ColumnChoice, StationSettings
from opsd.pipelines.stations.units import QUANTITIES, conversion

# Standard names without separators or capitals, the best first.
_NAMES = {
    "Ta": "ta tair airt airtc airtf airtemp airtemperature tempair temperature temp",
    "RH": "rh relhum relativehumidity relhumidity rhair airrh humidity",
    "WS": "ws windspeed windspd wspd",
    "SWC": "swc vwc ms soilwatercontent watercontent soilmoisture",
    "Ts": "ts tsoil soilt soiltc soiltemp soiltemperature",
    "Rn": "rn netrad rnet netradiation",
    "WD": "wd winddir winddirection wdir",
    "P": "pa press pressure airpressure bp baro",
    "Prec": "prec precip precipitation rain rainfall prain",
    "G0": "g0 g shf soilheatflux",
    "H": "h hs",
    "LE": "le",
    "SW": "sw swin swdown rg rsd dr slrfd slrw solarradiation",
    "SW_OUT": "swout swup rsu ur",
    "LW_IN": "lwin lwdown rld dlr",
    "LW_OUT": "lwout lwup rlu ulr",
}
_STEMS = {
    name: (variable, rank) for variable, names in _NAMES.items() for rank, name in enumerate(names.split())
}
_PLAIN = {"avg", "mean", "tot", "total", "sum", "smp", "s", "d1", "wvt", "cor", "pi", "w"}
_FILLED = {"f", "mds"}
# Tags that make a column something else: an extreme, a spread, a raw signal, a model, another sensor.
_OTHER = re.compile(
    r"m|x|max|min|sd\d?|std|sigma|gust|iu|sf|iscal|qc|flag|era|pot|dif|out|sonic|panel|int|soil"
)
_DEPTHS = {"m": 100.0, "cm": 1.0, "mm": 0.1, "": 1.0}


@dataclass(frozen=True)
class Choice:
    """A variable's column in one table."""

    index: int
    name: str
    # The lowest wins, within a table and between tables.
    rank: tuple[object, ...]
    # Empty where nobody states one.
    unit: str = ""
    configured_unit: bool = False
    # For a column that a network filled, the column that is 0 where it was measured.
    measured: int | None = None


def choose_columns(layout: Layout, settings: StationSettings) -> Mapping[str, Choice]:
    return _choose(layout, tuple(settings.columns.items()))


@lru_cache(maxsize=1024)
def _choose(layout: Layout, mapping: tuple[tuple[str, ColumnChoice], ...]) -> Mapping[str, Choice]:
    wanted = dict(mapping)
    mapped = {name: _mapped(layout, choice.column) for name, choice in mapping if choice.column}
    taken = {choice.index for choices in mapped.values() for choice in choices}
    candidates = dict(mapped)
    for index in range(len(layout.columns)):
        variable, choice = _recognised(layout, index)
        if choice and variable not in mapped and index not in taken:
            candidates.setdefault(variable, []).append(choice)
    chosen = {}
    for variable, choices in candidates.items():
        if variable in wanted and (units := wanted[variable].units):
            choices = [replace(choice, unit=units, configured_unit=True) for choice in choices]
        # A standard name in a foreign unit, such as hail in hits/cm2 under H, is another quantity.
        usable = [c for c in choices if not c.unit or conversion(QUANTITIES[variable], c.unit)]
        if usable or (choices and variable in mapped):
            chosen[variable] = min(usable or choices, key=lambda choice: choice.rank)
    return chosen


def foreign_units(layout: Layout, chosen: Mapping[str, Choice]) -> dict[str, Choice]:
    """Columns with a variable's name that were passed over because of their unit."""
    taken = {choice.index for choice in chosen.values()}
    found = (_recognised(layout, index) for index in range(len(layout.columns)) if index not in taken)
    return {
        variable: choice
        for variable, choice in found
        if choice
        and variable not in chosen
        and choice.unit
        and not conversion(QUANTITIES[variable], choice.unit)
    }


def answers_to(column: Column, name: str) -> bool:
    """A column is named in full, without its unit, or by a HOBO sensor's serial number."""
    label, _, serial = _parse(column)
    return name.strip().casefold() in (column.name.casefold(), label.casefold(), serial or None)


def _mapped(layout: Layout, names: tuple[str, ...]) -> list[Choice]:
    return [
        Choice(
            index,
            column.name,
            (rank, column.name != name),
            _parse(column)[1] or (known.unit if (known := _recognised(layout, index)[1]) else ""),
            measured=_measured_flag(layout, column) if _FILLED & set(_words(column.name)) else None,
        )
        for rank, name in enumerate(names)
        for index, column in enumerate(layout.columns)
        if answers_to(column, name)
    ]


@lru_cache(maxsize=8192)
def _parse(column: Column) -> tuple[str, str, str]:
    """The name proper, the unit and the sensor's serial number."""
    serials = re.findall(r"S/N:?\s*([\d-]+)", column.name, re.IGNORECASE)
    name = re.sub(r"(?i)\s*\([^()]*S/N[^()]*\)", "", unicodedata.normalize("NFKC", column.name[:200]))
    unit = column.unit.strip("[]()#- ")
    if match := re.fullmatch(r"(.+?)\s*(?:[(\[](?!\d+[)\]])([^()\[\]]*)[)\]]|,\s*(.*)|\s([°*%].*))", name):
        name, unit = match[1], unit or match[2] or match[3] or match[4] or ""
    return name, unit if unit.strip("-#") else "", serials[-1] if serials else ""


def _words(name: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?[a-z]*|[^\W\d_][^\W_]*|%", name.casefold())


def _recognised(layout: Layout, index: int) -> tuple[str, Choice | None]:
    column = layout.columns[index]
    label, unit, serial = _parse(column)
    words = _words(label)
    length = next(
        (n for n in range(len(words), 0, -1) if "".join(words[:n]) in _STEMS), int(words[:1] == ["p"])
    )
    if not length or column.statistic.casefold() in ("max", "min", "std", "tmx", "tmn"):
        return "", None
    stem, tags = "".join(words[:length]), words[length:]
    variable, rank = _STEMS.get(stem) or (_meaning_of_p(layout, unit, tags), 0)
    if _is_another_sensor(layout, stem, tags, serial):
        return "", None
    filled = bool(_FILLED & set(tags)) and (rank == 0 or stem in ("pa", "netrad", "swin", "rg", "g"))
    position = []
    for number, tag in enumerate(tags):
        if place := re.fullmatch(r"([\d.]+)(m|cm|mm|)", tag):
            depth = float(place[1]) * _DEPTHS[place[2]]
            # Of several heights, those of a standard screen and mast.
            position.append(
                abs(depth - {"Ta": 200, "RH": 200, "WS": 1000, "WD": 1000}.get(variable, 0) * bool(place[2]))
            )
        elif tag in _PLAIN or (filled and tag in _FILLED):
            continue
        elif conversion(QUANTITIES[variable], tag) and tag != "m":
            unit = unit or tag
        elif _OTHER.fullmatch(tag) or not (
            column.statistic and "".join(tags[number + 1 : number + 4]).isdigit()
        ):
            # Only a logger's site tag before a position, as in TA_BU_1_1_1_Avg, is let through.
            return "", None
    measured = _measured_flag(layout, column) if filled else None
    if filled and measured is None:
        return "", None
    unit = unit or {"vwc": "fraction", "airtf": "degF"}.get(stem, "")
    order = (filled, rank, tuple(position), "cor" not in tags, len(tags), column.name.casefold())
    return variable, Choice(index, column.name, order, unit, measured=measured)


def _meaning_of_p(layout: Layout, unit: str, tags: list[str]) -> str:
    """P is pressure in the paper, and precipitation in the flux networks."""
    if unit:
        return "P" if conversion("pressure", unit) else "Prec"
    stems = {words[0] for column in layout.columns if (words := _words(column.name))}
    if stems & set(_NAMES["Prec"].split()) or any(conversion("pressure", tag) for tag in tags):
        return "P"
    is_network = layout.stamps != "end" or set(tags) - {"avg"} or stems & {"netrad", *_NAMES["P"].split()}
    return "Prec" if is_network else "P"


def _is_another_sensor(layout: Layout, stem: str, tags: list[str], serial: str) -> bool:
    if stem == "ts" and not any(tag[0].isdigit() for tag in tags):
        # Beside the wind's components or raw fluxes, Ts is the sonic temperature.
        return any(_words(column.name)[:1] in (["ux"], ["uz"], ["hs"]) for column in layout.columns)
    if stem in ("temp", "temperature") and serial:
        # HOBO calls every thermometer Temp. That of the air is in the humidity probe.
        probes = [(label.casefold(), number) for label, _, number in map(_parse, layout.columns)]
        return [label for label, _ in probes].count(stem) > 1 and ("rh", serial) not in probes
    return False


def _measured_flag(layout: Layout, column: Column) -> int | None:
    flag = "".join(_words(column.name)) + "qc"
    return next((i for i, other in enumerate(layout.columns) if "".join(_words(other.name)) == flag), None)
