import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

from opsd.learning.maps import shade
from opsd.science.grids import regular_grid


def drawn(*box):
    grid, axes = regular_grid(*box, 0.5, 0.5), Figure().subplots()
    shade(axes, grid, np.zeros(grid.shape), "Title")
    axes.figure.savefig(io.BytesIO(), dpi=50)
    return axes


def test_the_outline_of_high_ground_goes_round_the_plateau():
    outline = Path(max(drawn(20, 46, 62, 110).collections[1].get_segments(), key=len))
    lhasa, nagqu, delhi, hotan = (91.1, 29.7), (92.1, 31.5), (77.2, 28.6), (79.9, 37.1)
    assert outline.contains_points([lhasa, nagqu, delhi, hotan]).tolist() == [True, True, False, False]


def test_a_coast_goes_round_taiwan():
    coast = Path(max(drawn(21, 26, 119.5, 123).collections[0].get_segments(), key=len))
    assert coast.contains_points([(121, 23.7), (122.5, 23.7)]).tolist() == [True, False]


@pytest.mark.parametrize(("box", "labels"), [((-40, -20, 170, 190), {"30°S", "170°W", "170°E"})])
def test_any_box_is_labelled(box, labels):
    axes = drawn(*box)
    assert labels <= {text.get_text() for text in (*axes.get_xticklabels(), *axes.get_yticklabels())}
