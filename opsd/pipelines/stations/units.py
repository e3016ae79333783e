"""The units that station values come in, however they are spelled."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    """The product's value is `value * scale + offset`, times the row's seconds to `step_power`."""

    scale: float
    offset: float = 0
    spellings: str = ""
    step_power: int = 0


# The first unit of each quantity is the product's.
UNITS = {
    "temperature": {
        "degC": Unit(1, 0, "c oc celsius celcius degcelsius centigrade"),
        "K": Unit(1, -273.15, "degk kelvin"),
        "degF": Unit(5 / 9, -160 / 9, "f of fahrenheit degfahrenheit"),
    },
    "share": {
        "%": Unit(1, 0, "percent pct %rh rh% %vol vol% %vwc %vv %/100"),
        "fraction": Unit(100, 0, "1 01 frac m3m3 cm3cm3 mm vv"),
    },
    "speed": {
        "m/s": Unit(1, 0, "ms1 m1s1 mps msec meterssecond metressecond meterspersecond metrespersecond"),
        "km/h": Unit(1 / 3.6, 0, "kmh1 kmhr kph kmph kilometershour"),
        "knots": Unit(1852 / 3600, 0, "kn kt kts knot"),
        "mph": Unit(0.44704, 0, "mileshour miles"),
        "cm/s": Unit(0.01),
    },
    "direction": {
        "degrees": Unit(1, 0, "deg degt d o on degn degfromnorth degfromn decimaldeg °"),
        "10 degrees": Unit(10, 0, "10sdeg"),
        "radians": Unit(180 / math.pi, 0, "rad"),
    },
    "pressure": {
        "hPa": Unit(1, 0, "mb mbar millibar millibars"),
        "kPa": Unit(10),
        "Pa": Unit(0.01),
        "mmHg": Unit(1.333224),
        "inHg": Unit(33.86389),
    },
    "depth": {
        "mm": Unit(1, 0, "millimeters"),
        "cm": Unit(10),
        "m": Unit(1000),
        "in": Unit(25.4, 0, "inch inches"),
        "mm/h": Unit(1 / 3600, 0, "mm/hr mmh-1", step_power=1),
    },
    "height": {
        "m": Unit(1, 0, "meter meters metre metres"),
        "cm": Unit(0.01),
        "mm": Unit(0.001),
        "ft": Unit(0.3048, 0, "feet"),
        "in": Unit(0.0254, 0, "inch inches"),
    },
    "flux": {
        "W/m2": Unit(1, 0, "w1m2 wm wmeter2 wattm2 wattsm2 wattsmeter2"),
        "kW/m2": Unit(1000),
        "reversed W/m2": Unit(-1),
        # Energy over the row's interval.
        "Wh/m2": Unit(3600, step_power=-1),
        "MJ/m2": Unit(1e6, step_power=-1),
        "kJ/m2": Unit(1e3, step_power=-1),
        "J/cm2": Unit(1e4, step_power=-1),
        "J/m2": Unit(1, step_power=-1),
    },
}
QUANTITIES = {
    **dict.fromkeys(("Ta", "Ts"), "temperature"),
    **dict.fromkeys(("RH", "SWC"), "share"),
    "WS": "speed",
    "WD": "direction",
    "P": "pressure",
    "Prec": "depth",
    "snow_depth": "height",
    **dict.fromkeys(("Rn", "G0", "H", "LE", "SW", "SW_OUT", "LW_IN", "LW_OUT"), "flux"),
}


@lru_cache(maxsize=4096)
def conversion(quantity: str, text: str) -> Unit | None:
    """The unit that `text` spells, if it is one of this quantity. It may count in tenths: "0.1 mm"."""
    if (part := re.fullmatch(r"(0\.0?1) ?([^\d\s].*)", text.strip())) and (
        whole := conversion(quantity, part[2])
    ):
        return whole._replace(scale=whole.scale * float(part[1]))
    for name, unit in UNITS[quantity].items():
        if _plain(text) in map(_plain, (name, *unit.spellings.split())):
            return unit
    return None


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[^a-z0-9%]", "", re.sub(r"degrees?", "deg", text))
