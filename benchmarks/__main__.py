"""Run each topic in a process of its own, print one table and write it as JSON."""

import json
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import measure
from opsd.cli.console import print_table

FOLDER = Path(__file__).parent
OUT = FOLDER.parent / "build" / "benchmarks.json"


def topics():
    """The module of each, by its name."""
    found = (path for path in sorted(FOLDER.glob("*/*.py")) if "\ndef run(" in path.read_text())
    return {
        path.stem: f"benchmarks.{path.parent.name}.{path.stem}"
        for path in found
        if path.parent.name != "accuracy"
    }


def main():
    rows, failures = [], []
    for topic in sys.argv[1:] or topics():
        print(f"running {topic}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                rows += pool.submit(measure, topic, topics()[topic]).result()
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
