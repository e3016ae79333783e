"""CAPE, TPW and the indices beside MetPy's, on the real GFS columns and soundings in $OPSD_TEST_DATA.

Run as `python -m benchmarks.accuracy.convection`. The tests take a small sample of the same columns.
"""

import os
from pathlib import Path

import numpy as np

from opsd.cli.console import print_table
from tests.science.columns import compare, compare_indices, gfs_columns, sample, soundings


def main():
    folder, rows = Path(os.environ["OPSD_TEST_DATA"]), []
    kinds = gfs_columns(folder) | soundings(folder)
    for name, columns in kinds.items():
        ours, theirs = compare(sample(columns, 2000 if name == "GFS, any" else 700))
        cape, cin, tpw = np.abs(ours - theirs)
        agree = int(np.sum(cape <= np.maximum(30, 0.03 * theirs[0])))
        errors = [np.percentile(cape, 99), cape.max(), np.percentile(cin, 99), 100 * np.max(tpw / theirs[2])]
        rows.append([name, len(cape), int(np.sum(theirs[0] > 100)), theirs[0].max(), agree, *errors])
    counts = ["columns", "count", "CAPE over 100", "largest CAPE", "within 3 % or 30 J/kg"]
    print_table([*counts, "CAPE error, 99 %", "largest", "CIN error, 99 %", "largest TPW error, %"], rows)

    pairs = compare_indices([column for columns in kinds.values() for column in sample(columns, 200)])
    rows = []
    for name, (ours, theirs) in pairs.items():
        *_, second, largest = np.sort(np.nan_to_num(np.abs(ours - theirs)))
        rows.append(
            [name, np.isfinite(ours).sum(), (np.isnan(ours) != np.isnan(theirs)).sum(), largest, second]
        )
    print_table(["variable", "values", "missing in one only", "largest difference", "next largest"], rows)


if __name__ == "__main__":
    main()
