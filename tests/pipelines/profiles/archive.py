"""A small simulated archive with errors that a model can learn in a second."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import numpy as np

from opsd.contract.training import TrainingJob
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training import train
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.science.thermodynamics import relative_humidity_from_mixing_ratio
from opsd.simulate.scenes import samples

# Taiwan: open sea, ground above 2,000 m, and radiosonde stations.
SETTINGS = ProfileSettings(south=22, north=26, west=118, east=123)
SLOTS = [datetime(2023, 7, day, hour, tzinfo=UTC) for day in range(11, 25) for hour in (0, 12)]
QUICK = {
    "model": "lightgbm",
    "points_per_hour": 100,
    "trees": 5,
    "learning_rate": 0.5,
    "width": 16,
    "epochs": 30,
    "rival": False,
}
WARM_BIAS = 3


def edited(sample, scene=lambda scene: scene, reference=lambda reference: reference):
    """The sample with its datasets changed, each worked out once."""
    return replace(
        sample,
        scene=cache(lambda: scene(sample.scene().copy(deep=True))),
        reference=cache(lambda: reference(sample.reference().copy(deep=True))),
    )


def _biased(scene):
    scene["air_temperature"] += np.float32(WARM_BIAS)
    scene["mixing_ratio"] *= np.float32(0.7)
    scene["relative_humidity"].values = relative_humidity_from_mixing_ratio(
        scene["pressure"].values[:, None, None], scene["air_temperature"].values, scene["mixing_ratio"].values
    ).astype(np.float32)
    return scene


@cache
def archive():
    return [edited(sample, _biased) for sample in samples("profiles", SLOTS, settings=SETTINGS)]


def job_in(folder, progress=lambda stage, done, total: None, map=map, **options):
    return TrainingJob(SETTINGS, folder / "work", options=QUICK | options, progress=progress, map=map)


def fit_bundle(folder, hours=None, **job):
    split = train.split(hours or archive())
    fitted = train.fit(split.train, split.validation, folder / "bundle", job_in(folder, **job))
    manifest = Manifest(pipeline="profiles", kind=fitted.kind, validity=Validity(), details=fitted.details)
    return seal_bundle(folder / "bundle", manifest)
