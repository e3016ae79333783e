"""The tropopause of MERRA-2's hourly single-level diagnostics, M2T1NXSLV."""

from collections.abc import Sequence

import netCDF4
import numpy as np
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.formats.reanalysis.catalogue import Quantity, Record, read_field
from opsd.science.grids import Grid

COLLECTION = "M2T1NXSLV"


def _check_hourly(variable: netCDF4.Variable) -> None:
    # The monthly collections have the same variable, under the stamps of the month's first day.
    if (collection := getattr(variable.group(), "ShortName", COLLECTION)) != COLLECTION:
        raise BadInputError(Refusal.FOREIGN, f"from the collection {collection}; order {COLLECTION}")


TROPPV = Quantity("TROPPV", ("Pa",), 2_000, 90_000, False, ("lat", "lon"), _check_hourly)


def read_tropopause(records: Sequence[Record], grid: Grid) -> NDArray[np.float32]:
    """In hPa; NaN where the model found none."""
    return read_field(records, grid) / np.float32(100)
