"""Rebuild models/tropopause from six simulated years of FY-4A scenes."""

import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from opsd.config.tropopause import TropopauseSettings
from opsd.lifecycle.runs import train_bundle
from opsd.pipelines.learning import Job
from opsd.pipelines.steps import traits_of
from opsd.simulate.scenes import samples
from opsd.times import hours

BUNDLE = Path(__file__).parents[1] / "models" / "tropopause"
# Not the seed that `opsd simulate` starts from, so the model has never seen the demo's weather.
WEATHER_SEED = 1


def show_progress(stage: str, done: int, total: int) -> None:
    if done == total:
        print(f"{stage}: done", flush=True)


def main(out: Path = BUNDLE) -> None:
    # Every seventh hour visits all hours of the day.
    slots = list(hours(datetime(2018, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)))[::7]
    archive = samples("tropopause", slots, WEATHER_SEED)
    scene = archive[0].scene()
    with tempfile.TemporaryDirectory() as work:
        options = {"epochs": 12, "trial_epochs": 2}
        trained = train_bundle(
            "tropopause",
            archive,
            out,
            Job(TropopauseSettings(), Path(work), options=options, progress=show_progress),
            traits=[traits_of(scene, slot) for slot in slots],
            data=f"Simulated FY-4A scenes, every seventh hour of 2018 to 2023, weather seed {WEATHER_SEED}.",
            rebuild="OMP_NUM_THREADS=1 python scripts/build_tropopause_model.py",
        )
    print(trained.bundle.id, trained.bundle.manifest.scores)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
