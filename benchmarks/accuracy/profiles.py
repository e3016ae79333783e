"""The paper's Table 3 on simulated held-out days: the bundled LightGBM models, and a network beside them.

    python -m benchmarks.accuracy.profiles FOLDER

FOLDER takes the samples, the network's checkpoints and the whole report, as report.html and report.json.
"""

import sys
from pathlib import Path

from opsd.cli.console import print_table
from opsd.config.profiles import ProfileSettings
from opsd.lifecycle.report import Evaluation
from opsd.pipelines.learning import Job
from opsd.pipelines.profiles import evaluate, infer, train
from opsd.registry.bundle import open_bundle
from opsd.simulate.scenes import samples
from scripts.build_profiles_model import BUNDLE, OPTIONS, SLOTS, show_progress

# The rest break these down by level, season and so on.
SHOWN = ("RMSE", "TPW and CAPE", "Bias and RMSE", "Change in RMSE")


def main(folder):
    split, bundle = train.split(samples("profiles", SLOTS)), open_bundle(BUNDLE)
    job = Job(ProfileSettings(), folder, options=OPTIONS, progress=show_progress)
    report = evaluate.evaluate(split, infer.load_model(bundle), job)
    Evaluation(bundle, "", split.test, report).write(folder / "report.html")
    for table in report.tables:
        if table.title.startswith(SHOWN):
            print(f"\n{table.title} (simulated). {table.note}")
            print_table(table.columns, table.rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
