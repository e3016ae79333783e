"""What quality control rejects at a sound station, and what it lets through at two with real faults.

python -m benchmarks.accuracy.station_quality DATA_FOLDER
"""

import sys
from pathlib import Path

from opsd.cli.console import print_table
from opsd.pipelines import find_pipeline
from opsd.pipelines.stations.join import join_months
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import TARGETS, Flag
from opsd.processing.batch import prepare_files

FILES = {
    "US-Tw3": "series/AMF_US-Tw3_*",
    "BushCabin": "formats/BushCabin_*",
    "SE-Htm": "series/SE-Htm_2015_*",
}
REASONS = (Flag.OUT_OF_RANGE, Flag.STUCK, Flag.SPIKE, Flag.OUTLIER, Flag.PROBE_FAULT)


def rows(folder):
    for station, pattern in FILES.items():
        # Neither the place nor a whole hour's offset changes what is rejected.
        settings = StationSettings(name=station, latitude=0, longitude=0, elevation=0, utc_offset="+00:00")
        months = list(prepare_files(find_pipeline("stations"), sorted(folder.glob(pattern)), settings))
        for name in TARGETS:
            if having := [(month, scene) for month, scene in months if name in scene]:
                hours = join_months((m, s[[name, f"{name}_observed", f"{name}_flag"]]) for m, s in having)
                observed, flags = hours[f"{name}_observed"], hours[f"{name}_flag"].values
                counts = [int((flags & reason.value > 0).sum()) for reason in REASONS]
                ranges = (f"{values.min():.1f} to {values.max():.1f}" for values in (observed, hours[name]))
                yield station, name, int(observed.count()), *counts, *ranges


if __name__ == "__main__":
    columns = ("station", "variable", "hours", *(reason.name.lower() for reason in REASONS))
    print_table((*columns, "observed", "accepted"), rows(Path(sys.argv[1], "stations")))
