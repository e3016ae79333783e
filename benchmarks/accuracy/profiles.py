"""The paper's Table 3 on simulated held-out days: small LightGBM models, and a network beside them.

    python -m benchmarks.accuracy.profiles FOLDER

FOLDER takes the samples, both models and the whole report, as report.html and report.json.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from metpy import calc
from metpy.units import units

from opsd.cli.console import print_table
from opsd.contract.training import TrainingJob
from opsd.formats.netcdf import from_bytes, to_bytes
from opsd.pipelines.profiles import infer
from opsd.pipelines.profiles.columns import VARIABLES
from opsd.pipelines.profiles.evaluation import evaluate
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training import train
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.simulate.scenes import samples
from opsd.times import hours
from opsd.training.report import Evaluation

# A step of 11 hours visits every hour of the day in every month.
SLOTS = list(hours(datetime(2023, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)))[::11]
# Smaller than the scaled preset would choose, to train in minutes on one core.
OPTIONS = {"points_per_hour": 600, "trees": 60, "num_leaves": 20, "learning_rate": 0.15, "threads": 1}
# The rest break these down by level, season and so on.
SHOWN = ("RMSE", "TPW and CAPE", "Bias and RMSE", "Change in RMSE")


def show_progress(stage, done, total):
    if done == total:
        print(f"{stage}: {total} done", flush=True)


def humidity_errors(sample, model):
    """The largest distance of a stored product's RH from that of its T and Q, by two saturation formulas."""
    product = from_bytes(to_bytes(infer.infer(sample.scene(), model, ProfileSettings())))
    kelvin, vapour, humidity = (product[name].values.astype(float) for name in VARIABLES)
    pressure = product["pressure"].values[:, None, None]
    metpy = calc.relative_humidity_from_mixing_ratio(
        pressure * units.hPa, kelvin * units.K, vapour * units("g/kg")
    ).m_as("percent")
    saturation = 6.112 * np.exp(17.67 * (kelvin - 273.15) / (kelvin - 29.65))
    paper = 100 * pressure * vapour / (622 + vapour) / saturation
    return [np.nanmax(np.abs(humidity - theirs)) for theirs in (metpy, paper)]


def main(folder):
    split = train.split(samples("profiles", SLOTS))
    job = TrainingJob(ProfileSettings(), folder, options=OPTIONS, progress=show_progress)
    fitted = train.fit(split.train, split.validation, folder / "bundle", job)
    validity = Validity(simulated=True)
    manifest = Manifest(pipeline="profiles", kind=fitted.kind, validity=validity, details=fitted.details)
    bundle = seal_bundle(folder / "bundle", manifest)
    model = infer.load_model(bundle)
    report = evaluate.evaluate(split, model, job)
    Evaluation(bundle, "", split.test, report).write(folder / "report.html")
    for table in report.tables:
        if table.title.startswith(SHOWN):
            print(f"\n{table.title} (simulated). {table.note}")
            print_table(table.columns, table.rows)
    errors = [humidity_errors(sample, model) for sample in split.test[::23]]
    print(f"\nLargest error of RH in {len(errors)} whole products, in points")
    print_table(["MetPy", "the paper's formula"], [np.max(errors, axis=0).tolist()])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
