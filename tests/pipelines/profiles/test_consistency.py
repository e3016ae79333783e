import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from metpy.calc import relative_humidity_from_mixing_ratio
from metpy.units import units

from opsd.pipelines.profiles.columns import PRESSURE, SHAPE
from opsd.pipelines.profiles.consistency import reconcile


def metpy_humidity(pressure, temperature, mixing_ratio):
    arguments = pressure * units.hPa, temperature.astype(float) * units.K, mixing_ratio * units("g/kg")
    return relative_humidity_from_mixing_ratio(*arguments).m_as("percent")


@given(seed=st.integers(0, 2**32), blend=st.floats(0, 1), size=st.sampled_from([0.01, 1, 10]))
def test_any_corrections_give_a_physical_state(seed, blend, size):
    random = np.random.default_rng(seed)
    shape = (SHAPE[1], 50)
    temperature = 180 + PRESSURE / 10 + random.uniform(0, 35, shape)
    profiles = np.float32([temperature, 10 ** random.uniform(-4, 1.5, shape), random.uniform(0, 130, shape)])
    corrections = np.float32(size * random.uniform(-1, 1, profiles.shape))
    weights = np.float32([[1], [blend], [1 - blend]]).repeat(SHAPE[1], axis=1)

    temperature, mixing_ratio, humidity = reconcile(profiles, corrections, weights)

    assert (mixing_ratio > 0).all()
    assert humidity.min() >= 0 and humidity.max() <= 100
    np.testing.assert_allclose(humidity, metpy_humidity(PRESSURE, temperature, mixing_ratio), atol=0.1)


def test_each_weight_applies_its_own_correction():
    profiles, corrections, pressure = (
        np.float32([[290], [6], [43]]),
        np.float32([[1], [2], [17]]),
        np.float32(850),
    )

    def published(*weights):
        return reconcile(profiles, corrections, np.float32(weights), pressure)[:, 0]

    np.testing.assert_allclose(published(0, 0, 0)[:2], [290, 6], rtol=1e-6)
    np.testing.assert_allclose(published(1, 1, 0)[:2], [291, 8], rtol=1e-6)
    np.testing.assert_allclose(published(1, 0, 1)[::2], [291, 60], rtol=1e-6)


def test_the_dry_stratosphere_keeps_its_precision_and_gaps_stay_gaps():
    profiles = np.float32([[195, np.nan], [0.00312, np.nan], [35, np.nan]])
    published = reconcile(profiles, pressure=np.float32(100))
    np.testing.assert_allclose(published[1, 0], 0.00312, rtol=2**-12)
    assert np.isnan(published[:, 1]).all()
