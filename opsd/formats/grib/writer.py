"""A gridded product as GRIB 2, with the codes of WMO's own tables and no local ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import eccodes
import numpy as np
import xarray as xr
from numpy.typing import NDArray


class Surface(NamedTuple):
    """A type of code table 4.5, and a pressure in hPa if the type takes one."""

    code: int
    pressure: float | None = None


_NONE, _GROUND, _ZERO_ISOTHERM, _TROPOPAUSE, _TOP, _MOST_UNSTABLE = map(Surface, (255, 1, 4, 7, 8, 17))
_ISOBARIC = 100
_850, _500 = Surface(_ISOBARIC, 850), Surface(_ISOBARIC, 500)


class Code(NamedTuple):
    """A category and number of code table 4.2, for meteorology."""

    category: int
    number: int
    # Without one, the variable has a message for each pressure level.
    surface: Surface | None = None
    layer_top: Surface = _NONE
    # From the product's unit to WMO's.
    factor: float = 1


CODES = {
    "tropopause_pressure": Code(3, 0, _TROPOPAUSE, factor=100),
    "flight_level": Code(3, 3, _TROPOPAUSE, factor=30.48),
    "air_temperature": Code(0, 0),
    "dew_point_temperature": Code(0, 6),
    "relative_humidity": Code(1, 1),
    "specific_humidity": Code(1, 0),
    "geopotential_height": Code(3, 5),
    "surface_pressure": Code(3, 0, _GROUND, factor=100),
    "freezing_level": Code(3, 5, _ZERO_ISOTHERM),
    "tpw": Code(1, 3, _GROUND, _TOP),
    "precipitable_water_low": Code(1, 3, _GROUND, _850),
    "precipitable_water_middle": Code(1, 3, _850, _500),
    "precipitable_water_high": Code(1, 3, _500, _TOP),
    "cape": Code(7, 6, _GROUND, _TOP),
    "cin": Code(7, 7, _GROUND, _TOP),
    "mucape": Code(7, 6, _MOST_UNSTABLE),
    "k_index": Code(7, 2, _GROUND),
    "lifted_index": Code(7, 10, _GROUND),
    "showalter_index": Code(7, 13, _GROUND),
}
_MISSING = -1e9
_NO_CENTRE = 65535
# Of code table 1.3.
_OPERATIONAL, _TEST = 0, 1


def to_grib(product: xr.Dataset, centre: int | None) -> bytes:
    """The variables that WMO has a code for, as analyses at the product's time."""
    template = eccodes.GRIBMessage(eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2"))
    _set(template, _header(product, centre))
    messages = []
    for code, surface, values in _fields(product):
        grib = template.copy()
        _set(grib, {"parameterCategory": code.category, "parameterNumber": code.number})
        # A copy does not keep it.
        grib.set("missingValue", _MISSING)
        _set(grib, _surface("First", surface) | _surface("Second", code.layer_top))
        # Rows run from north to south, as in the centres' own files.
        grib.set_array(
            "values", np.nan_to_num(code.factor * values[::-1].astype(float), nan=_MISSING).ravel()
        )
        messages.append(grib.get_buffer())
    return b"".join(messages)


def _fields(product: xr.Dataset) -> Iterator[tuple[Code, Surface, NDArray[Any]]]:
    if "mixing_ratio" in product:
        # ecCodes has no name for the mixing ratio's code.
        product = product.assign(specific_humidity=product["mixing_ratio"] / (1000 + product["mixing_ratio"]))
    for name, code in CODES.items():
        if name in product and code.surface:
            yield code, code.surface, product[name].values
        elif name in product:
            for pressure, values in zip(product["pressure"].values, product[name].values, strict=True):
                yield code, Surface(_ISOBARIC, pressure), values


def _header(product: xr.Dataset, centre: int | None) -> dict[str, Any]:
    lat, lon = product["lat"].values.tolist(), product["lon"].values.tolist()
    time = product["time"].values.astype("datetime64[m]").item()
    return {
        "deleteLocalDefinition": 1,
        "centre": _NO_CENTRE if centre is None else centre,
        "tablesVersion": 30,
        "productionStatusOfProcessedData": _TEST if "opsd_simulated" in product.attrs else _OPERATIONAL,
        "significanceOfReferenceTime": 0,
        "typeOfProcessedData": 0,
        "typeOfGeneratingProcess": 0,
        "generatingProcessIdentifier": 255,
        "dataDate": int(f"{time:%Y%m%d}"),
        "dataTime": int(f"{time:%H%M}"),
        "shapeOfTheEarth": 6,
        "Nj": len(lat),
        "Ni": len(lon),
        "latitudeOfFirstGridPointInDegrees": lat[-1],
        "latitudeOfLastGridPointInDegrees": lat[0],
        "longitudeOfFirstGridPointInDegrees": lon[0],
        "longitudeOfLastGridPointInDegrees": lon[-1],
        "jDirectionIncrementInDegrees": lat[1] - lat[0],
        "iDirectionIncrementInDegrees": lon[1] - lon[0],
        "bitsPerValue": 16,
        "bitmapPresent": 1,
    }


def _surface(which: str, surface: Surface) -> dict[str, int]:
    has_value = surface.pressure is not None
    return {
        f"typeOf{which}FixedSurface": surface.code,
        f"scaleFactorOf{which}FixedSurface": 0 if has_value else eccodes.CODES_MISSING_LONG,
        f"scaledValueOf{which}FixedSurface": round(100 * (surface.pressure or 0))
        if has_value
        else eccodes.CODES_MISSING_LONG,
    }


def _set(grib: eccodes.Message, keys: dict[str, Any]) -> None:
    for key, value in keys.items():
        grib.set(key, value, check_values=False)
