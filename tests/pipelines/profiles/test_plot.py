import io

import numpy as np
import pytest

from opsd.errors import UsageError
from opsd.pipelines.profiles.infer import infer
from opsd.pipelines.profiles.plot import plot
from opsd.pipelines.profiles.skew_t import BOTTOM, SKEW
from tests.pipelines.profiles.archive import SETTINGS


def curves(figure):
    """By label, the pressures and the degC that a reader takes from the skewed isotherms."""
    (ax,) = (ax for ax in figure.axes if ax.get_xlabel() == "Temperature (°C)")
    lines = {line.get_label(): line.get_xydata().T for line in ax.lines if line.get_label()[0] != "_"}
    return {name: (y, x - SKEW * np.log(BOTTOM / y)) for name, (x, y) in lines.items()}


def test_a_product_shows_its_maps_and_the_sounding_before_and_after(held_out_scene, models):
    product = infer(held_out_scene, models["lightgbm"], SETTINGS)
    figure = plot(product, (22.1, 122.9))
    figure.savefig(io.BytesIO(), dpi=20)
    assert {"Total precipitable water (mm)", "CAPE (J/kg)"} <= {ax.get_title() for ax in figure.axes}
    assert "simulated" not in figure.get_suptitle() and "lightgbm" in figure.get_suptitle()
    drawn, column = curves(figure), product.sel(lat=22, lon=123)
    expected = {
        "temperature": column["air_temperature"],
        "temperature, unrefined": held_out_scene["air_temperature"].sel(lat=22, lon=123),
        "dew point": column["dew_point_temperature"],
    }
    for name, kelvin in expected.items():
        np.testing.assert_allclose(drawn[name][1], kelvin - 273.15, atol=0.3)
    pressure, parcel = drawn["surface parcel"]
    at_500 = np.interp(500, pressure[::-1], parcel[::-1]) + 273.15
    assert column["air_temperature"].sel(pressure=500).item() - at_500 == pytest.approx(
        column["lifted_index"].item(), abs=0.05
    )


def test_a_scene_shows_its_unrefined_sounding(held_out_scene):
    figure = plot(held_out_scene)
    assert list(curves(figure)) == ["temperature", "dew point", "surface parcel"]
    assert "scene, simulated" in figure.get_suptitle()


@pytest.mark.parametrize("point", [(120, 24), (24, np.nan)])
def test_a_point_off_the_grid_is_refused(held_out_scene, point):
    with pytest.raises(UsageError, match="22 to 26 N, 118 to 123 E"):
        plot(held_out_scene, point)
