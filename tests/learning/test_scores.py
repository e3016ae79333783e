import numpy as np
import pytest
from scipy import signal, stats
from sklearn import metrics

from opsd.learning.scores import block_bootstrap, coverage, scores


def test_scores_equal_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    reference = rng.normal(250, 10, 500)
    predicted = reference + rng.normal(1, 3, 500)
    result = scores(predicted, reference)
    assert result.mae == pytest.approx(metrics.mean_absolute_error(reference, predicted))
    assert result.rmse == pytest.approx(metrics.root_mean_squared_error(reference, predicted))
    assert result.r2 == pytest.approx(metrics.r2_score(reference, predicted))
    assert result.r == pytest.approx(stats.pearsonr(reference, predicted).statistic)


def test_too_high_is_a_positive_bias():
    assert scores([3, 4], [1, 2]).bias == 2


def test_a_pair_with_a_gap_on_either_side_is_left_out():
    assert scores([1, np.nan, 5, 4, np.inf], [2, 9, np.nan, 6, 1]) == scores([1, 4], [2, 6])


@pytest.mark.filterwarnings("error")
def test_an_axis_is_scored_apart_and_an_empty_one_is_nan():
    result = scores([[1, np.nan], [3, np.nan]], [[0, 0], [0, 0]], axis=0)
    np.testing.assert_equal(result.mae, [2, np.nan])
    np.testing.assert_equal(result.count, [2, 0])
    assert np.isnan(scores([], []).rmse)


def test_one_sigma_covers_68_percent_of_normal_errors():
    errors = np.random.default_rng(0).normal(size=50_000)
    assert coverage(np.append(errors, np.nan), 0, 1) == pytest.approx(0.6827, abs=0.005)


def test_single_blocks_give_the_textbook_interval():
    values = np.random.default_rng(0).normal(size=400)
    _, low, high = block_bootstrap(values, block=1)
    assert (low, high) == pytest.approx(stats.norm.interval(0.95, values.mean(), stats.sem(values)), abs=0.01)


def test_blocks_keep_the_interval_honest_when_errors_persist():
    series = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(900, 200)), axis=0)

    def covered(block):
        _, low, high = block_bootstrap(series, block=block, resamples=200)
        return np.mean((low < 0) & (high > 0))

    assert covered(1) < 0.6
    assert covered(None) > 0.87
