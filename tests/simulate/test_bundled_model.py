"""The demo runs the model that serves real granules, so simulated weather must look familiar to it."""

from datetime import UTC, datetime

import numpy as np
import pytest

from opsd.pipelines.tropopause.infer import load_model
from opsd.pipelines.tropopause.model.interface import Imagery
from opsd.registry.bundle import BUNDLED, open_bundle
from opsd.simulate.scenes import samples
from opsd.times import HOUR

# Every hour of the day, in every season.
YEAR = [datetime(2025, 1, 1, tzinfo=UTC) + 91 * step * HOUR for step in range(96)]


@pytest.mark.parametrize("satellite", ["FY-4A", "FY-4B", "GK2A"])
def test_it_sees_no_drift_and_beats_its_climatology(satellite):
    """Run with -s for the figures."""
    model = load_model(open_bundle(BUNDLED / "tropopause")).model
    year = samples("tropopause", YEAR, satellite=satellite)
    scenes = [Imagery.of(sample.scene()) for sample in year]
    drift = [model.drifted(scene).mean() for scene in scenes]
    errors = []
    for sample, scene in zip(year[::5], scenes[::5], strict=True):
        estimates = model.predict(scene)[0], model.climatology(scene.times, scene.grid)
        errors.append(np.abs(estimates - sample.reference()["tropopause_pressure"].values))
    ours, usual = np.mean(errors, axis=(0, 2, 3, 4))
    print(f"{satellite}: {np.mean(drift):.2%} drift, at most {max(drift):.1%}; MAE {ours:.0f}/{usual:.0f}")
    assert np.mean(drift) < 0.001
    assert max(drift) < 0.01
    assert ours < usual
