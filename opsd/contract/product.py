"""How a pipeline declares its product's variables. One declaration describes, packs and checks each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.errors import BadProductError
from opsd.formats.netcdf import packed

TIME_ATTRS = {"standard_name": "time", "long_name": "time", "units_metadata": "leap_seconds: none"}


@dataclass(frozen=True)
class Variable:
    long_name: str
    units: str | None = None
    standard_name: str | None = None
    dims: tuple[str, ...] = ("lat", "lon")
    # The step and the offset of its 16 bits. Without them it is stored as it is given.
    packing: tuple[float, float] | None = None
    # A product with a value beyond these is never published.
    limits: tuple[float, float] = (-np.inf, np.inf)
    # Any other CF attributes.
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def array(self, name: str, values: NDArray[Any]) -> xr.DataArray:
        """The values with their attributes, rounded as a reader of the file gets them."""
        names = {"long_name": self.long_name, "units": self.units, "standard_name": self.standard_name}
        attrs = {key: text for key, text in names.items() if text} | dict(self.attrs)
        array = xr.DataArray(values, dims=self.dims, name=name, attrs=attrs)
        return packed(array, *self.packing) if self.packing else array

    def outside(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Where values break the limits. A missing value does not."""
        return (values < self.limits[0]) | (values > self.limits[1])


Schema = Mapping[str, Variable]


def quality_flag(flags: type[IntFlag], long_name: str, dtype: type[np.integer]) -> Variable:
    """The variable that holds the bits of `flags`. Its values must have the same `dtype`."""
    attrs = {
        "flag_masks": np.array(list(flags), dtype),
        "flag_meanings": " ".join(name.lower() for name in flags.__members__),
    }
    return Variable(long_name, standard_name="quality_flag", attrs=attrs)


def flags_where(conditions: Mapping[Any, Any]) -> Any:
    """The sum of the flags whose condition holds, at each point."""
    return sum(int(flag) * condition for flag, condition in conditions.items())


def has(flags: NDArray[Any], flag: int) -> NDArray[np.bool_]:
    """Where any bit of `flag` is set."""
    return flags & int(flag) != 0


def build_product(
    schema: Schema, fields: Mapping[str, NDArray[Any]], coords: Mapping[str, Any], attrs: Mapping[str, Any]
) -> xr.Dataset:
    """A dataset of `fields`, in their order. A variable of the schema may be left out."""
    variables = {name: schema[name].array(name, values).variable for name, values in fields.items()}
    return xr.Dataset(variables, coords, attrs)


def check_limits(schema: Schema, product: xr.Dataset) -> None:
    for name, variable in schema.items():
        if name not in product:
            continue
        values = product.variables[name].values
        if (wrong := variable.outside(values)).any():
            low, high = variable.limits
            raise BadProductError(
                f"{name} reaches {values[wrong][0]:g}, outside {low:g} to {high:g}; check the inputs"
            )
