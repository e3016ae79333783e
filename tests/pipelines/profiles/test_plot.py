import io

import numpy as np
import pytest

from opsd.errors import UsageError
from opsd.pipelines.profiles.infer import infer
from opsd.pipelines.profiles.plot import plot
from tests.pipelines.profiles.archive import SETTINGS


def curves(figure, label):
    (ax,) = (ax for ax in figure.axes if ax.get_xlabel() == label)
    return {line.get_label(): line.get_xdata() for line in ax.lines}


def test_a_product_shows_its_maps_and_the_sounding_before_and_after(held_out_scene, models):
    product = infer(held_out_scene, models["lightgbm"], SETTINGS)
    figure = plot(product, (22.1, 122.9))
    figure.savefig(io.BytesIO(), dpi=20)
    assert {"Total precipitable water (mm)", "CAPE (J/kg)"} <= {ax.get_title() for ax in figure.axes}
    assert "simulated" not in figure.get_suptitle() and "lightgbm" in figure.get_suptitle()
    drawn = curves(figure, "Mixing ratio (g/kg)")
    for name, source in (("unrefined", held_out_scene), ("refined", product)):
        np.testing.assert_allclose(drawn[name], source["mixing_ratio"].sel(lat=22, lon=123), rtol=0.02)


def test_a_scene_shows_its_unrefined_sounding(held_out_scene):
    figure = plot(held_out_scene)
    assert list(curves(figure, "Temperature (K)")) == ["unrefined"]
    assert "scene, simulated" in figure.get_suptitle()


@pytest.mark.parametrize("point", [(120, 24), (24, np.nan)])
def test_a_point_off_the_grid_is_refused(held_out_scene, point):
    with pytest.raises(UsageError, match="22 to 26 N, 118 to 123 E"):
        plot(held_out_scene, point)
