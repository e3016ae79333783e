"""Rebuild models/tropopause from six simulated years of FY-4A scenes."""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from opsd.contract.training import TrainingJob
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.processing.make import traits_of
from opsd.simulate.scenes import samples
from opsd.times import hours
from opsd.training.build import train_bundle

# Not the seed that `opsd simulate` starts from, so the model has never seen the demo's weather.
WEATHER_SEED = 1
OPTIONS = {"epochs": 12, "trial_epochs": 2}


def show_progress(stage: str, done: int, total: int) -> None:
    if done == total:
        print(f"{stage}: done", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "models" / "tropopause")
    parser.add_argument("--work", type=Path, help="a folder to resume from")
    arguments = parser.parse_args()

    # Every seventh hour visits all hours of the day.
    slots = list(hours(datetime(2018, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)))[::7]
    archive = samples("tropopause", slots, WEATHER_SEED)
    scene = archive[0].scene()
    with tempfile.TemporaryDirectory() as folder:
        work = arguments.work or Path(folder)
        trained = train_bundle(
            "tropopause",
            archive,
            arguments.out,
            TrainingJob(TropopauseSettings(), work, options=OPTIONS, progress=show_progress),
            traits=[traits_of(scene, slot) for slot in slots],
            data=f"Simulated FY-4A scenes, every seventh hour of 2018 to 2023, weather seed {WEATHER_SEED}.",
            rebuild="OMP_NUM_THREADS=1 python scripts/build_tropopause_model.py",
            credit="The simulator is fitted to GFS states (NOAA, public domain) and to libRadtran's output. "
            "Terrain: Mapzen terrain tiles (USGS, NOAA, ArcticDEM) and NOAA's GLOBE mask.",
        )
    print(trained.bundle.id, trained.bundle.manifest.scores)


if __name__ == "__main__":
    main()
