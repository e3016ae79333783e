"""A tiny profiles model for sites that must refine: opsd ships none."""

import tempfile
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from opsd.contract.training import TrainingJob
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training import train
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.simulate.scenes import samples
from tests.daemon.rig import BOX

SLOTS = [datetime(2023, month, 15, 12, tzinfo=UTC) for month in range(1, 13)]
OPTIONS = {"points_per_hour": 100, "trees": 5, "learning_rate": 0.5, "rival": False}


@cache
def _folder():
    return tempfile.TemporaryDirectory()


@cache
def stand_in(**box):
    """A bundle for simulated scenes of this box."""
    settings = ProfileSettings(**box)
    folder, year = Path(tempfile.mkdtemp(dir=_folder().name)), samples("profiles", SLOTS, 0, settings)
    job = TrainingJob(settings, folder / "work", options=OPTIONS)
    fitted = train.fit(year, samples("profiles", SLOTS[::2], 1, settings), folder / "bundle", job)
    validity = Validity(simulated=True)
    manifest = Manifest(pipeline="profiles", kind=fitted.kind, validity=validity, details=fitted.details)
    return seal_bundle(folder / "bundle", manifest)


def activate_stand_in(rig, box=BOX):
    bundle = stand_in(**box)
    rig.opsd("models", "import", bundle.path)
    rig.opsd("models", "activate", bundle.id, "--override")
    return rig
