"""What quality control rejects at a sound station, and what it lets through at two with real faults.

python -m benchmarks.accuracy.station_quality DATA_FOLDER
"""

import sys
from pathlib import Path

from opsd.cli.console import print_table
from opsd.pipelines import find_pipeline
from opsd.pipelines.stations.join import join_months
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import REJECTIONS, VARIABLES, Flag
from opsd.processing.batch import prepare_files

# The files, latitude, longitude, elevation and clock.
FILES = {
    "US-Tw3": ("series/AMF_US-Tw3_*", 38.1152, -121.6469, -4, "-08:00"),
    "BushCabin": ("formats/BushCabin_*", 55.86, -3.21, 190, "+00:00"),
    "SE-Htm": ("series/SE-Htm_2015_*", 56.1, 13.42, 115, "+01:00"),
}
# A calm has no direction, and a thin hour is no fault of its values.
REASONS = REJECTIONS & ~(Flag.CALM | Flag.TOO_FEW_SAMPLES)


def rows(folder):
    for station, (pattern, *place) in FILES.items():
        keys = ("latitude", "longitude", "elevation", "utc_offset")
        settings = StationSettings(name=station, **dict(zip(keys, place, strict=True)))
        months = list(prepare_files(find_pipeline("stations"), sorted(folder.glob(pattern)), settings))
        for name in VARIABLES:
            if having := [(month, scene) for month, scene in months if name in scene]:
                hours = join_months((m, s[[name, f"{name}_observed", f"{name}_flag"]]) for m, s in having)
                observed, flags = hours[f"{name}_observed"], hours[f"{name}_flag"].values
                counts = {reason.name.lower(): int((flags & reason.value > 0).sum()) for reason in REASONS}
                reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count)
                ranges = (f"{values.min():.1f} to {values.max():.1f}" for values in (observed, hours[name]))
                yield station, name, int(observed.count()), *ranges, reasons


if __name__ == "__main__":
    columns = ("station", "variable", "hours", "observed", "accepted", "rejected")
    print_table(columns, rows(Path(sys.argv[1], "stations")))
