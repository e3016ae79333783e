"""Quality control on real mountain records: labelled faults, faults put in, sound values and storms.

python -m benchmarks.accuracy.station_physics DATA_FOLDER
"""

import sys
from pathlib import Path

from opsd.cli.console import print_table
from tests.pipelines.stations import mountains
from tests.pipelines.stations.scoring import scores

if __name__ == "__main__":
    rows = [{"station": name} | scores(own) for name, own in mountains.load(Path(sys.argv[1])).items()]
    totals = {key: sum(row[key] for row in rows) for key in list(rows[0])[1:]}
    print_table(list(rows[0]), [row.values() for row in (*rows, {"station": "all"} | totals)])
