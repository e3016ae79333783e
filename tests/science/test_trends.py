import numpy as np
import pymannkendall
import pytest
from scipy.stats import linregress

from opsd.science.trends import mann_kendall, seasonal_kendall


def months(rng, years, per_year, memory=0.6):
    noise = np.zeros(years * 12)
    for month in range(1, len(noise)):
        noise[month] = memory * noise[month - 1] + rng.normal()
    time = np.arange(len(noise)) / 12
    return (8 * np.sin(2 * np.pi * time) + per_year * time + noise).round(1)


@pytest.mark.parametrize("per_year", [-0.4, 0, 0.1])
def test_the_plain_test_equals_pymannkendall_with_ties_and_gaps(per_year):
    values = months(np.random.default_rng(1), 30, per_year)
    values[40:70] = np.nan
    times, present = np.arange(len(values)), np.isfinite(values)
    ours, theirs = mann_kendall(values, times), pymannkendall.original_test(values)
    assert (ours.z, ours.p) == pytest.approx((theirs.z, theirs.p), abs=1e-9)
    assert ours.slope == pytest.approx(linregress(times[present], values[present]).slope)


@pytest.mark.parametrize("per_year", [-0.4, 0, 0.1])
def test_the_seasonal_test_equals_pymannkendall(per_year):
    values = months(np.random.default_rng(2), 12, per_year)
    ours, theirs = seasonal_kendall(values.reshape(-1, 12)), pymannkendall.correlated_seasonal_test(values)
    assert (ours.z, ours.p, ours.slope) == pytest.approx((theirs.z, theirs.p, theirs.slope), abs=1e-9)


def test_the_seasonal_test_keeps_its_level_with_memory_and_missing_months():
    rng = np.random.default_rng(3)
    tables = np.array([months(rng, 10, 0).reshape(-1, 12) for _ in range(400)])
    tables[rng.random(tables.shape) < 0.15] = np.nan
    assert 0.02 < np.mean([seasonal_kendall(table).p < 0.05 for table in tables]) < 0.09


def test_a_constant_has_no_trend():
    assert mann_kendall(np.ones(50), np.arange(50)).p == 1
    assert seasonal_kendall(np.ones((5, 12))).p == 1
