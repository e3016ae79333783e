import numpy as np
from scipy.interpolate import CubicSpline, RegularGridInterpolator

from opsd.science.grids import PRESSURE_LEVELS, TROPOPAUSE_GRID, profile_grid
from opsd.science.regridding import plan_points, spline_to_levels
from opsd.simulate.ami import AAP_LEVELS


def test_the_grids_are_those_of_merra2_and_era5():
    assert TROPOPAUSE_GRID.shape == (29, 55)
    assert set(TROPOPAUSE_GRID.lon) < set(-180 + 0.625 * np.arange(576))
    assert profile_grid().shape == (181, 261)
    assert profile_grid(15.0, 60.0, 95.0, 160.0) == profile_grid() != profile_grid(15, 60, 95, 159)
    assert list(PRESSURE_LEVELS[[0, 10, 11, 20, 26]]) == [1000, 750, 700, 250, 100]


def test_bilinear_equals_scipy_at_edges_outside_and_around_a_bad_pixel():
    random = np.random.default_rng(0)
    image = random.normal(size=(7, 9))
    image[3, 4] = np.nan
    rows, columns = np.append(random.uniform(-1, 9, (2, 500)), [[0, 6, np.inf], [0, 8, 1]], axis=1)
    plan = plan_points(rows, columns, image.shape)
    expected = RegularGridInterpolator((range(7), range(9)), image, bounds_error=False)((rows, columns))
    np.testing.assert_allclose(plan.spread(plan.blend(image[plan.rows, plan.columns])), expected, atol=1e-6)


def test_splines_neither_extrapolate_nor_bridge_gaps():
    pressure = AAP_LEVELS[22:]
    values = np.random.default_rng(0).normal(size=(pressure.size, 5))
    values[pressure > 710, 1] = np.nan
    values[(pressure > 400) & (pressure < 500), 2] = np.nan
    values[:, 3] = values[1::2, 4] = np.nan
    expected = np.full((27, 5), np.nan)
    for column, top, bottom in (0, 0, 1100), (1, 0, 710), (2, 0, 400), (2, 500, 1100):
        run = (pressure > top) & (pressure < bottom)
        spline = CubicSpline(np.log(pressure[run]), values[run, column], extrapolate=False)
        expected[:, column] = np.fmax(expected[:, column], spline(np.log(PRESSURE_LEVELS)))
    np.testing.assert_allclose(spline_to_levels(values, pressure, PRESSURE_LEVELS), expected, atol=1e-6)
