"""`opsd train` and `opsd evaluate` on simulated archives of 24 days and of 240, with small models."""

from datetime import UTC, datetime, timedelta

from benchmarks.daemon.sites import Stopwatch, archive_scenes, at_two_sizes
from opsd.times import hours
from tests.daemon.rig import PROFILES, TROPOPAUSE, Rig

START = datetime(2024, 1, 1, tzinfo=UTC)
CASES = {
    "tropopause": (TROPOPAUSE, ["preset=quick", "epochs=1", "rivals=false"]),
    "profiles": (PROFILES, ["trees=20", "rival=false"]),
}


def time_all(folder, scale):
    seconds, end = {}, START + timedelta(days=24 * scale)
    for pipeline, (table, options) in CASES.items():
        rig = Rig(folder / pipeline).configure(table + 'references = ["references"]\n', bundled_models=False)
        timed, span = Stopwatch(rig), ("--from", START, "--to", end)
        chosen = [word for option in options for word in ("--set", option)]
        rig.opsd("simulate", pipeline, *span, "--out", rig.folder, "--no-granules")
        seconds[f"ledger rebuild, {pipeline}, 24 days"] = archive_scenes(
            rig, pipeline, list(hours(START, end))[::5]
        )
        timed(f"train {pipeline}, 24 days", "train", pipeline, *span, *chosen, status=None)
        model = rig.json("models", "list")[-1]["id"]
        report = ("--model", model, "--out", rig.folder)
        timed(f"evaluate {pipeline}, 24 days", "evaluate", pipeline, *span, *chosen, *report)
        seconds |= timed.seconds
    return seconds


def run():
    return at_two_sizes(time_all)
