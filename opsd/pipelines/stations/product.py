"""The stations product: its variables, and what must hold before it is published."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.product import TIME_ATTRS, Variable, build_product, check_limits
from opsd.errors import BadProductError
from opsd.pipelines.stations.variables import TARGETS, VARIABLES, Flag

_STATE = int(Flag.FILLED | Flag.GAP)
_FLAG_ATTRS = {
    "flag_values": np.array([0, *Flag], np.int32),
    "flag_masks": np.array([_STATE, *(_STATE if flag & _STATE else flag for flag in Flag)], np.int32),
    "flag_meanings": " ".join(["measured", *(str(flag.name).lower() for flag in Flag)]),
}
_METHODS = {"Prec": "time: sum", "WD": "time: mean (of unit vectors)"}


def _with_companions(name: str) -> dict[str, Variable]:
    quantity = VARIABLES[name]
    text, attrs = quantity.long_name, {"cell_methods": _METHODS.get(name, "time: mean")}
    is_temperature = quantity.units == "degC"
    value = Variable(text, quantity.units, quantity.standard_name, ("time",), attrs=attrs)
    if is_temperature:
        value = replace(value, attrs=attrs | {"units_metadata": "temperature: on_scale"})
    companions = {
        f"{name}_flag": Variable(
            f"origin and quality of {text}", None, "status_flag", ("time",), attrs=_FLAG_ATTRS
        )
    }
    if name in TARGETS:
        companions[f"{name}_uncertainty"] = replace(
            value,
            long_name=f"standard deviation of the error of filled {text}",
            standard_name=f"{quantity.standard_name} standard_error",
            attrs=attrs | ({"units_metadata": "temperature: difference"} if is_temperature else {}),
        )
    companions[f"{name}_observed"] = replace(value, long_name=f"measured {text}, even if rejected")
    linked = {**value.attrs, "ancillary_variables": " ".join(companions)}
    return {name: replace(value, limits=quantity.accepted, attrs=linked), **companions}


SCHEMA = {key: variable for name in VARIABLES for key, variable in _with_companions(name).items()}
_WITH_BOUNDS = SCHEMA | {"time_bounds": Variable("", dims=("time", "bounds"))}


def station_product(
    scene: xr.Dataset, ends: NDArray[Any], fields: Mapping[str, NDArray[Any]], shares: Mapping[str, float]
) -> xr.Dataset:
    """`fields` are of the hours that `ends` close, which are the scene's without its margins."""
    place = scene.attrs
    time = TIME_ATTRS | {"long_name": "end of the hour", "axis": "T", "bounds": "time_bounds"}
    coordinates = {
        "time": ("time", ends, time),
        "lat": ((), place["latitude"], {"standard_name": "latitude", "units": "degrees_north"}),
        "lon": ((), place["longitude"], {"standard_name": "longitude", "units": "degrees_east"}),
        "elevation": ((), place["elevation"], {"standard_name": "surface_altitude", "units": "m"}),
    }
    bounds = np.stack([ends - np.timedelta64(1, "h"), ends], axis=1)
    title = f"Quality-controlled, gap-filled hourly series of station {place['station']}"
    kept = {key: place[key] for key in ("station", "comment", "license", "operator_changes") if key in place}
    product = build_product(
        _WITH_BOUNDS, {**fields, "time_bounds": bounds}, coordinates, {"title": title, **kept, **shares}
    )
    for name in (name for name in VARIABLES if name in fields):
        own = scene.variables[name].attrs
        product.variables[name].attrs |= {key: text for key, text in own.items() if key != "units"}
        product.variables[f"{name}_observed"].attrs["cell_methods"] = product.variables[name].attrs[
            "cell_methods"
        ]
    return product


def measured_hours(product: xr.Dataset) -> list[int]:
    """The positions of the hours in which some variable is neither filled nor a gap."""
    flags = [product.variables[f"{name}_flag"].values for name in VARIABLES if name in product]
    return np.flatnonzero(np.any([own & _STATE == 0 for own in flags], axis=0)).tolist()


def validate(product: xr.Dataset) -> None:
    if (np.diff(product.variables["time"].values) != np.timedelta64(1, "h")).any():
        raise BadProductError("the hours are not consecutive")
    check_limits(SCHEMA, product)
    for name in (name for name in VARIABLES if name in product):
        values, flags, observed = (
            product.variables[name + suffix].values for suffix in ("", "_flag", "_observed")
        )
        sigma = product.variables[f"{name}_uncertainty"].values if name in TARGETS else np.array(np.nan)
        state = flags & _STATE
        for problem, wrong in (
            ("differs from its accepted measurement", (state == 0) & (values != observed)),
            (
                "is missing without the gap flag, or the reverse",
                np.isnan(values) != (state == Flag.GAP.value),
            ),
            ("is filled without an uncertainty", (state == Flag.FILLED.value) & ~(sigma >= 0)),
        ):
            if wrong.any():
                raise BadProductError(f"{name} {problem} in {wrong.sum()} hours")
