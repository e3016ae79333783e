"""The paper's table on simulated winters, with climatology and opsd's default added.

    python -m benchmarks.accuracy.tropopause FOLDER

FOLDER takes the checkpoints, so a second run goes on where the first stopped, and the figures.
"""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from opsd.contract.training import TrainingJob
from opsd.pipelines.tropopause.evaluation import evaluate, tables
from opsd.pipelines.tropopause.infer import load_model
from opsd.pipelines.tropopause.model.interface import predict_all
from opsd.pipelines.tropopause.model.samples import load_stack
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training import train
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.simulate.scenes import samples
from opsd.times import hours
from opsd.training.report import format_cell

BUDGET = {"width": 16, "epochs": 16}
DEFAULT = BUDGET | {"pretrained": False, "trial_epochs": 3, "context": "auto", "whitening": "auto"}
# A short budget hurts batches of 128 the most. This takes that handicap from the paper's best model.
CONTROL = BUDGET | {"preset": "paper", "batch_size": 8, "learning_rate": 4e-3, "schedule": "cosine"}


def fitted(split, job, name, options):
    folder = job.work_dir / name
    result = train.fit(split.train, split.validation, folder, replace(job, options=options))
    print(result.description, end="\n\n", flush=True)
    manifest = Manifest(pipeline="tropopause", kind=result.kind, validity=Validity(), details=result.details)
    return load_model(seal_bundle(folder, manifest))


def show(table):
    print(f"### {table.title}\n")
    for row in (table.columns, ["---"] * len(table.columns), *table.rows):
        print(f"| {' | '.join(map(format_cell, row))} |")
    print(f"\n{table.note}\n", flush=True)


def main(folder):
    period = hours(datetime(2017, 12, 1, tzinfo=UTC), datetime(2023, 3, 1, tzinfo=UTC))
    winters = [hour for hour in period if hour.month in (12, 1, 2)][::5]
    split = train.split(samples("tropopause", winters, seed=2))
    print(f"Simulated scenes: {len(split.train)}, {len(split.validation)} and {len(split.test)}.\n")
    job = TrainingJob(TropopauseSettings(), folder)
    model = fitted(split, job, "default", DEFAULT)
    report = evaluate.evaluate(split, model, job)
    for table in report.tables:
        show(table)
    for number, figure in enumerate(report.figures.values(), 1):
        figure.savefig(folder / f"figure_{number:02}.png")

    test = load_stack(split.test, lambda done, total: None)
    models = {tables.OURS: model, "Control": fitted(split, job, "control", CONTROL)}
    fields = {name: predict_all(loaded.model, test.imagery)[0] for name, loaded in models.items()}
    skills = tables.assess(fields, test.pressure)
    show(tables.main_table(*skills, "Control: Att-ResUNet_DEM as in the paper, with opsd's optimiser."))
    show(tables.margin_table(*skills))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
