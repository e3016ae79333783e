import numpy as np
import pytest
from scipy import signal

from opsd.contract.training import Comparison
from opsd.learning.scores import scores
from opsd.training.error_sums import pooled, tally
from opsd.training.gate import contest


def tallies(hours=64, seed=0, **sigmas):
    """Errors of the given size for each variable, beside a baseline's of size 1."""
    rng = np.random.default_rng(seed)
    return [
        tally({k: Comparison(np.zeros(40), *rng.normal(0, [[s], [1]], (2, 40))) for k, s in sigmas.items()})
        for _ in range(hours)
    ]


def test_a_better_model_passes_with_the_true_ratio_inside_its_interval():
    result = contest("the baseline", tallies(t=0.8))
    figures = result.variables["t"]
    assert (figures.rmse, figures.rival_rmse) == pytest.approx((0.8, 1), rel=0.05)
    assert figures.rmse / figures.rival_rmse == pytest.approx(figures.estimate)
    assert result.objection is None
    assert result.overall.low < 0.8 < result.overall.high < 0.85


@pytest.mark.parametrize("sigma", [1, 1.3])
def test_an_equal_or_worse_model_is_refused(sigma):
    assert "does not beat" in contest("the baseline", tallies(t=sigma)).objection


def test_a_model_does_not_beat_its_own_copy():
    assert "does not beat twin" in contest("twin", tallies(t=0.5), tallies(t=0.5)).objection


def test_a_gain_in_one_variable_does_not_excuse_harm_to_another():
    assert contest("the baseline", tallies(t=0.3, q=1.2)).objection == "it is worse than the baseline for q"


@pytest.mark.parametrize("hours", [0, 7])
def test_too_little_held_out_data_proves_nothing(hours):
    assert "too little data" in contest("the baseline", tallies(hours, t=0.1)).objection


def test_one_day_proves_nothing():
    assert "of one day" in contest("the baseline", tallies(24, t=0.1), days=1).objection


@pytest.mark.parametrize("days", [2, 4, 15])
def test_luck_that_lasts_for_hours_passes_at_most_one_time_in_twenty(days):
    noise = np.random.default_rng(0).normal(size=(200, 24 * days + 50))
    luck = signal.lfilter([0.1], [1, -0.9], noise)[:, 50:]
    runs = [[{"t": np.array([[1, 0, 0, np.exp(x), np.exp(-x)]])} for x in run] for run in luck]
    assert sum(contest("the baseline", run, days=days).objection is None for run in runs) <= 10


def test_pooled_pieces_equal_the_scores_of_all_values():
    reference, predicted, baseline = np.random.default_rng(0).normal(size=(3, 100))
    parts = (slice(0, 5), slice(5, 100))
    result = pooled(tally({"t": Comparison(reference[p], predicted[p], baseline[p])}, 16) for p in parts)["t"]
    whole = scores(predicted, reference)
    assert (result["rmse"], result["mae"], result["bias"]) == pytest.approx(
        (whole.rmse, whole.mae, whole.bias)
    )
    assert result["baseline_rmse"] == pytest.approx(scores(baseline, reference).rmse)
