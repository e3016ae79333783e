from enum import IntFlag

import numpy as np
import pytest

from opsd.contract.product import Variable, build_product, check_limits, flags_where, has, quality_flag
from opsd.errors import BadProductError
from opsd.formats.netcdf import from_bytes, to_bytes


class Flag(IntFlag):
    COLD = 1
    WINDY = 2


SCHEMA = {
    "t": Variable("temperature", "K", "air_temperature", packing=(0.5, 250), limits=(150, 350)),
    "quality_flag": quality_flag(Flag, "quality", np.int8),
}


def product(*kelvin):
    return build_product(SCHEMA, {"t": np.array([kelvin])}, {}, {"title": "Test"})


def test_a_reader_gets_the_values_that_were_checked():
    made = product(273.2, np.nan)
    np.testing.assert_array_equal(made.t, [[273, np.nan]])
    read = from_bytes(to_bytes(made))
    assert read.t.identical(made.t)
    assert read.t.attrs == {"long_name": "temperature", "units": "K", "standard_name": "air_temperature"}


def test_a_value_beyond_its_limits_is_refused_and_a_missing_one_is_not():
    check_limits(SCHEMA, product(150, 350, np.nan))
    with pytest.raises(BadProductError, match="t reaches 351, outside 150 to 350"):
        check_limits(SCHEMA, product(200, 351))


def test_flags_add_up_and_are_named():
    flags = flags_where({Flag.COLD: np.array([True, False]), Flag.WINDY: True})
    assert (list(flags), list(has(flags, Flag.COLD))) == ([3, 2], [True, False])
    assert SCHEMA["quality_flag"].attrs["flag_meanings"] == "cold windy"
