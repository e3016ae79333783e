import io

import numpy as np
import pytest

from opsd.errors import UsageError
from opsd.pipelines.tropopause.infer import infer
from opsd.pipelines.tropopause.plot import plot
from tests.pipelines.tropopause.archives import SETTINGS


def test_the_map_has_contours_and_a_reading(scene, model):
    scene["brightness_temperature"][:, :2] = np.nan
    product = infer(scene, model, SETTINGS).assign_attrs(opsd_simulated="true")
    figure = plot(product, (29.76, 99.62))
    figure.savefig(io.BytesIO(), dpi=30)
    pressure = float(product["tropopause_pressure"].sel(lat=30, lon=99.375))
    assert any(f"30°N 99.375°E: {pressure:.0f} ±" in text.get_text() for text in figure.texts)
    assert (
        figure.get_suptitle()
        == "Dynamical tropopause, 2031-01-01 00:00 UTC (FY-4A DISK, SIMULATED, UNVERIFIED)"
    )
    assert figure.axes[0].texts


def test_a_scene_shows_every_channel(scene):
    assert [axes.get_title() for axes in plot(scene).axes] == ["C09", "C10", "C11", "C12", "C13", "C14"]


def test_a_point_off_the_grid_is_refused(scene):
    with pytest.raises(UsageError, match="outside"):
        plot(scene, (99.62, 29.76))
