"""Train the bundled profiles model on a simulated year."""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from opsd.contract.training import TrainingJob
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.processing.steps import traits_of
from opsd.simulate.scenes import samples
from opsd.times import hours
from opsd.training.build import train_bundle

BUNDLE = Path(__file__).parent.parent / "models" / "profiles"
# A step of 11 hours visits every hour of the day in every month.
SLOTS = list(hours(datetime(2023, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)))[::11]
# Smaller than the scaled preset would choose, so that the 81 models fit in the package.
OPTIONS = {"points_per_hour": 600, "trees": 60, "num_leaves": 20, "learning_rate": 0.15, "threads": 1}


def show_progress(stage: str, done: int, total: int) -> None:
    if done == total:
        print(f"{stage}: {total} done", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=BUNDLE)
    parser.add_argument("--work", type=Path, help="a folder to resume from")
    arguments = parser.parse_args()

    archive = samples("profiles", SLOTS)
    first = traits_of(archive[0].scene(), SLOTS[0])
    # The models work column by column and leave those outside their own box unrefined, so any grid will do.
    traits = [first.model_copy(update={"month": slot.month, "grid": None}) for slot in SLOTS]
    with tempfile.TemporaryDirectory() as folder:
        job = TrainingJob(
            ProfileSettings(), arguments.work or Path(folder), options=OPTIONS, progress=show_progress
        )
        train_bundle(
            "profiles",
            archive,
            arguments.out,
            job,
            traits=traits,
            data="Every 11th hour of 2023 from opsd's simulator, seed 0: scenes, truth and radiosondes.",
            rebuild="python scripts/build_profiles_model.py",
            credit="The simulator's statistics come from GFS states (NOAA, public domain). "
            "Terrain: Mapzen terrain tiles (USGS, NOAA, ArcticDEM) and NOAA's GLOBE mask.",
        )


if __name__ == "__main__":
    main()
