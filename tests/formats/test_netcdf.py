import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from opsd.errors import BadInputError, BadProductError
from opsd.formats import netcdf
from opsd.formats.netcdf import from_bytes, packed, to_bytes, values_digest

values = st.lists(st.floats(-120, 620, width=32) | st.floats(width=32), min_size=1, max_size=4)


@pytest.mark.filterwarnings("ignore:overflow")
@given(values)
def test_a_value_is_packed_within_half_a_step_or_refused(numbers):
    array = xr.DataArray(np.float32(numbers), dims="x", name="t")
    try:
        dataset = packed(array, 0.01, 250).to_dataset()
    except BadProductError:
        assert np.nanmax(np.abs(np.float64(numbers) - 250)) > 327.67
        return
    data = to_bytes(dataset)
    with netCDF4.Dataset("packed.nc", memory=data) as file:
        np.testing.assert_allclose(file["t"][:].filled(np.nan), numbers, atol=0.0051, rtol=0)
    assert values_digest(from_bytes(data)) == values_digest(dataset)
    assert to_bytes(dataset) == data


def test_a_file_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(netcdf, "FORMAT_VERSION", netcdf.FORMAT_VERSION + 1)
        data = to_bytes(xr.Dataset())
    with pytest.raises(BadInputError, match="upgrade opsd"):
        from_bytes(data)
