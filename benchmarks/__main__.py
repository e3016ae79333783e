"""Run each topic in a process of its own, print one table and write it as JSON."""

import json
import multiprocessing
import pkgutil
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import measure
from opsd.cli.console import print_table

FOLDER = Path(__file__).parent
OUT = FOLDER.parent / "build" / "benchmarks.json"


def topics():
    modules = [module.name for module in pkgutil.iter_modules([FOLDER]) if not module.ispkg]
    return [name for name in modules if "\ndef run(" in (FOLDER / f"{name}.py").read_text()]


def main():
    rows, failures = [], []
    for topic in sys.argv[1:] or topics():
        print(f"running {topic}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                rows += pool.submit(measure, topic).result()
            except Exception as error:
                traceback.print_exc()
                failures.append(f"{topic} failed: {error!r}")
    verdicts = {True: "met", False: "MISSED", None: None}
    columns = ["topic", "name", "ours", "unit", "peer", "theirs", "ratio", "target"]
    print_table([*columns, ""], ([*(row[key] for key in columns), verdicts[row["met"]]] for row in rows))
    OUT.parent.mkdir(exist_ok=True)
    OUT.write_text(json.dumps(rows, indent=1, default=float))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
