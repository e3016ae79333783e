"""The layouts that opsd knows, from layouts.toml, and how a table's columns show which one it has."""

import re
import tomllib
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from importlib.resources import files
from typing import Literal, NamedTuple

from opsd.formats.tables.header import Column, Layout
from opsd.settings.base import Section

# METER writes a unit, then a name in capitals: "°C Air Temperature".
_UNIT_FIRST = re.compile(r"(°[CF]?|degree\w*|%|RH|\S+/\S+|kPa|mm|mV|in|mph) ([A-Z].+)")
_UNIT_LAST = re.compile(r"(.+?)\s*(?:[(\[](?!\d+[)\]])([^()\[\]]*)[)\]]|,\s*(.*)|\s([°*%].*))")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class Meaning(Section):
    """What a name stands for."""

    variable: str
    # Holds unless the file states one that opsd knows.
    unit: str = ""
    # Or the steps in which the instrument counts, which give the unit away.
    steps: Literal["whole mph", "bucket"] | None = None
    # A reading at the stamp, not a mean up to it.
    sample: bool = False
    missing: tuple[float, ...] = ()
    # Markers that stand for zero.
    nothing: tuple[float, ...] = ()

    model_config = Section.model_config | {"allow_inf_nan": True}


class KnownLayout(Section):
    name: str
    # A table has this layout if it has every name, or mark from `_marks`, of one signature.
    signatures: tuple[str, ...] = ()
    columns: dict[str, Meaning] = {}  # noqa: RUF012
    # No other name counts; or else the standard names do, and `standard_units` says that theirs hold.
    closed: bool = False
    standard_units: bool = False
    # Patterns: what comes before a name proper, and names that are not what they seem.
    prefix: str = "(?!)"
    ignored: str = "(?!)"
    # Why a column that one might expect to be used is not.
    reasons: dict[str, str] = {}  # noqa: RUF012
    # The clock, where the provider has only one.
    hours_ahead: int | None = None
    missing: tuple[float, ...] = ()
    # The months in which precipitation is reported every third hour, as the sum of the three.
    lumped_months: tuple[int, ...] = ()


class Catalogue(Section):
    names: dict[str, str]
    hints: dict[str, tuple[str, str]]
    layouts: tuple[KnownLayout, ...]


class Label(NamedTuple):
    """A column's name, taken apart."""

    # As written, with " #2" after the second column of that name.
    unique: str
    proper: str
    words: tuple[str, ...]
    # In lower case and parted at capitals too: WindSpeed_2m is "wind speed 2m".
    spaced: str
    unit: str
    serial: str


@cache
def catalogue() -> Catalogue:
    return Catalogue.model_validate(
        tomllib.loads(files(__package__).joinpath("layouts.toml").read_text("utf-8"))
    )


@lru_cache(maxsize=1024)
def known_layout(layout: Layout) -> KnownLayout:
    marks = _marks(layout)
    for known in catalogue().layouts:
        if any(marks.issuperset(signature.split()) for signature in known.signatures):
            return known
    return KnownLayout(name="plain table")


@lru_cache(maxsize=1024)
def labels(layout: Layout) -> tuple[Label, ...]:
    known, seen = known_layout(layout), Counter[str]()
    result = []
    for column in layout.columns:
        seen[column.name] += 1
        number = f" #{seen[column.name]}" * (seen[column.name] > 1)
        proper, unit, serial = _parse(column, known.name == "METER")
        own = words(re.sub(known.prefix, "", proper) + number)
        result.append(
            Label(column.name + number, proper, own, " ".join(words(_HUMP.sub(" ", proper))), unit, serial)
        )
    return tuple(result)


def words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+(?:\.\d+)?[a-z]*|[^\W\d_][^\W_]*|%", name.casefold()))


def _marks(layout: Layout) -> set[str]:
    names = [column.name for column in layout.columns]
    marks = {
        "start-and-end": layout.stamps == "both",
        "statistic": any(column.statistic for column in layout.columns),
        "serial-number": any("S/N" in name.upper() for name in names),
        "position": any(re.search(r"[A-Za-z](_\d+){3}$", name) for name in names),
        "unit-first": sum(bool(_UNIT_FIRST.fullmatch(name)) for name in names) > len(names) / 2,
        "#": "#" in names and layout.stamps == "instant",
        "swiss-code": sum(bool(re.fullmatch(r"[a-z]{3}\w{3}[szh]0", name)) for name in names)
        >= len(names) / 2,
        "smet": layout.table == "SMET",
        "nead": layout.table == "NEAD",
    }
    spelled = {"".join(words(_parse(column, False)[0])) for column in layout.columns}
    return spelled - set(marks) | {mark for mark, is_there in marks.items() if is_there}


def _parse(column: Column, unit_first: bool) -> tuple[str, str, str]:
    """The name proper, the unit and the sensor's serial number."""
    serials = re.findall(r"S/N:?\s*([\d-]+)", column.name, re.IGNORECASE)
    name = re.sub(r"(?i)\s*\([^()]*S/N[^()]*\)", "", unicodedata.normalize("NFKC", column.name[:200]))
    unit = column.unit.strip("[]()#- ")
    if unit_first and (match := _UNIT_FIRST.fullmatch(name)):
        unit, name = match.groups()
    elif match := _UNIT_LAST.fullmatch(name):
        name, unit = match[1], unit or match[2] or match[3] or match[4] or ""
    if re.fullmatch(r"[^\x00-\x7f°]{1,2}", unit):
        # One sign in a whole file, such as that of Celsius, is too little to tell its encoding by.
        unit = ""
    return name, unit.strip() if unit.strip("-# ") else "", serials[-1] if serials else ""
