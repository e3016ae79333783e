"""Fill the real gaps of US-ARM's ten years, beside fitting and applying the paper's random forest.

Both start from hours in memory and use one thread. The forest has 60 trees and at most 35,000 rows for each
variable, and is spared its choice of drivers. Needs $OPSD_TEST_DATA.
"""

from pathlib import Path

from benchmarks.harness import Result, best_of, peak_memory_mb
from opsd.contract.training import TrainingJob
from opsd.pipelines.stations import infer
from opsd.pipelines.stations.training import train
from opsd.pipelines.stations.training.history import histories
from opsd.pipelines.stations.training.options import Options
from opsd.pipelines.stations.variables import TARGETS
from opsd.registry.bundle import BUNDLED, open_bundle
from scripts.build_stations_model import SETTINGS
from scripts.station_corpus import month_samples, read_station


def fill_months(scenes):
    model = infer.load_model(open_bundle(BUNDLED / "stations"))
    return [infer.infer(scene, model, SETTINGS) for scene in scenes]


def fit_and_apply_forest(station, history):
    from opsd.pipelines.stations.paper.rivals import fit_rivals

    drivers = {name: [other for other in station if other != name] for name in TARGETS if name in station}
    ((_, forest),) = fit_rivals(history, drivers, Options(rivals="RF"), TrainingJob(SETTINGS, Path()))
    return forest.fill(station, slice(None), SETTINGS.max_gap_hours)


def run():
    station = read_station("US-ARM")
    months = month_samples(station)
    scenes = [month.scene() for month in months]
    sigmas = [f"{name}_uncertainty" for name in TARGETS if name in station]
    filled = sum(int(product[name].count()) for product in fill_months(scenes) for name in sigmas)
    ours, memory = best_of(lambda: fill_months(scenes), 2, warm_up=False), peak_memory_mb()
    (history,) = histories(*train.set_aside(months))
    theirs = best_of(lambda: fit_and_apply_forest(station, history), 1, warm_up=False)
    yield Result(f"ten years, {filled:,} values filled", ours, peer="random forest", theirs=theirs, target=5)
    yield Result("peak memory of the fill", memory, "MB", target=2000)
