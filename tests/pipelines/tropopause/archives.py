"""Small simulated archives, and quick fits to them."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from opsd.contract.training import Sample, TrainingJob
from opsd.pipelines.tropopause import infer
from opsd.pipelines.tropopause.fields import grid_of
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training import train
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.simulate.scenes import samples
from opsd.times import HOUR

SETTINGS = TropopauseSettings(label="era5")
GRID = grid_of(SETTINGS)
START = datetime(2031, 1, 1, tzinfo=UTC)
TINY = {"preset": "quick", "depth": 1, "epochs": 2, "trees": 2}


def simulated(count, step_hours, settings=SETTINGS, **arguments):
    slots = [START + k * step_hours * HOUR for k in range(count)]
    lazy = samples("tropopause", slots, 77, settings, **arguments)
    return [Sample(sample.slot, cache(sample.scene), cache(sample.reference)) for sample in lazy]


def altered(sample, part, change):
    """The sample with `change` applied in place to a copy of its "scene" or "reference"."""
    dataset = getattr(sample, part)().copy(deep=True)
    change(dataset)
    return replace(sample, **{part: lambda: dataset})


def fit_bundle(archive, folder, options=TINY, **job):
    """Fit to the first 16 samples, and validate on the next 4."""
    job = TrainingJob(SETTINGS, folder / "work", options=options, **job)
    fitted = train.fit(archive[:16], archive[16:20], folder / "bundle", job)
    manifest = Manifest(pipeline="tropopause", kind=fitted.kind, validity=Validity(), details=fitted.details)
    return seal_bundle(folder / "bundle", manifest)


def fit_model(archive, folder, **options):
    return infer.load_model(fit_bundle(archive, folder, TINY | options))
