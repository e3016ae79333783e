"""Replay one site's real FY-4A arrivals through the daemon's engine, under a fake clock.

Run as `python -m benchmarks.accuracy.arrivals`, with $OPSD_TEST_DATA set. Names and times are real; the
files' pixels are simulated.
"""

import os
import tempfile
from pathlib import Path

from opsd.cli.console import print_table
from tests.daemon.arrivals import expected, real_arrivals, replay, span


def main():
    arrivals = real_arrivals(Path(os.environ["OPSD_TEST_DATA"]))
    right_scans, right_missing = expected(arrivals)
    with tempfile.TemporaryDirectory() as folder:
        scans, missing = replay(arrivals, Path(folder))
    wrong = [hour for hour in scans.keys() | right_scans.keys() if scans.get(hour) != right_scans.get(hour)]
    counts = {
        "arrivals": len(arrivals),
        "hours": len(span(arrivals)),
        "published": len(scans),
        "published from a stand-in": sum(taken[-1] != hour for hour, taken in scans.items()),
        "revised": sum(len(taken) > 1 for taken in scans.values()),
        "reported missing": len(missing),
        "reported missing, then filled": len(missing & scans.keys()),
        "with a wrong scan or revision": len(wrong),
        "wrongly reported missing, or not reported": len(missing ^ right_missing),
    }
    print_table(["", "count"], counts.items())


if __name__ == "__main__":
    main()
