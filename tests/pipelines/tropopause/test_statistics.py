from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from opsd.pipelines.tropopause.fields import grid_of, meridional_gradient, terrain_fields
from opsd.pipelines.tropopause.model.options import read_options
from opsd.pipelines.tropopause.model.samples import Stack, load_stack
from opsd.pipelines.tropopause.model.statistics import Statistics
from opsd.pipelines.tropopause.settings import TropopauseSettings
from tests.pipelines.tropopause.archives import GRID


@pytest.fixture(scope="module")
def stack(archive):
    return load_stack(archive, lambda done, total: None)


def test_one_hectopascal_a_degree_is_one_over_111_km():
    field = np.broadcast_to(GRID.lat[:, None], GRID.shape).astype(np.float32)
    np.testing.assert_allclose(meridional_gradient(field), 1 / 111.195, rtol=1e-5)


def test_the_himalaya_rises_northward_and_is_rougher_than_the_tarim_basin():
    def at(lat, lon):
        return terrain_fields(GRID)[:, np.abs(GRID.lat - lat).argmin(), np.abs(GRID.lon - lon).argmin()]

    himalaya, tarim = at(28, 85), at(39, 83)
    assert 900 < tarim[0] < 1300
    assert himalaya[1] > 20 > 5 > abs(tarim[1])
    assert himalaya[3] > 10 * tarim[3]


def test_the_widest_box_has_terrain_to_its_edges():
    widest = grid_of(TropopauseSettings(south=15, north=65, west=60, east=180))
    assert np.isfinite(terrain_fields(widest)).all()


def test_fences_are_tukeys_at_each_cell(stack):
    series = pd.Series(stack.imagery.brightness[:, 2, 7, 9])
    reach = 1.5 * stats.iqr(series)
    expected = series.quantile(0.25) - reach, series.quantile(0.75) + reach, series.mean()
    np.testing.assert_allclose(Statistics.of(stack).fences[:, 2, 7, 9], expected, rtol=1e-5)


def test_the_papers_inputs_are_z_scores(stack):
    options = read_options({"preset": "paper", "screening": False})
    features = Statistics.of(stack).features(stack.imagery, None, options)
    assert features.shape == (36, 7, 29, 55)
    np.testing.assert_allclose(
        features[:, :6], stats.zscore(stack.imagery.brightness.astype(float), (0, 2, 3)), atol=1e-4
    )
    np.testing.assert_allclose([features[:, 6].mean(), features[:, 6].std()], [0, 1], atol=1e-4)


def test_whitened_channels_are_uncorrelated(stack):
    options = read_options({"preset": "quick"})
    channels = Statistics.of(stack).features(stack.imagery, None, options)[:, :6]
    np.testing.assert_allclose(np.corrcoef(channels.swapaxes(0, 1).reshape(6, -1)), np.eye(6), atol=0.1)


def test_climatology_follows_the_seasons_across_the_new_year(stack):
    def cycle(times):
        return 200 + 50 * np.cos(2 * np.pi * (pd.DatetimeIndex(times).day_of_year.values - 20) / 365)

    times = np.datetime64("2021-01-01", "s") + np.arange(73) * np.timedelta64(5, "D")
    pressure = np.broadcast_to(cycle(times)[:, None, None], (73, *GRID.shape)).astype(np.float32)
    year = Stack(replace(stack.imagery[[0] * 73], times=times), pressure, "", None)
    asked = np.array(["2030-12-31T23", "2031-01-01", "2031-04-20", "2031-07-20"], "datetime64[ns]")
    np.testing.assert_allclose(Statistics.of(year).climatology(asked)[:, 0, 0], cycle(asked), atol=2.5)


def test_climatology_far_from_the_training_period_is_still_a_pressure_that_was_seen(stack):
    summer = Statistics.of(stack).climatology(np.array(["2031-07-15"], "datetime64[s]"))[0]
    assert (
        (summer >= stack.pressure.min(axis=0) - 0.01) & (summer <= stack.pressure.max(axis=0) + 0.01)
    ).all()
