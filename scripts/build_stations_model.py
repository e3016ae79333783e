"""Rebuild models/stations from the nine public stations in $OPSD_TEST_DATA.

`python -m scripts.build_stations_model [OUT [WORK]]`. WORK keeps the artificial gaps for another run.
"""

import sys
import tempfile
from pathlib import Path

from opsd.contract.training import Sample, TrainingJob
from opsd.pipelines.stations.settings import StationSettings
from opsd.training.build import train_bundle
from scripts.station_corpus import SITES, month_samples, read_station

BUNDLE = Path(__file__).parents[1] / "models" / "stations"
PRETRAINING = {"start": "nothing", "gaps": 10_000, "validation_gaps": 2_000, "epochs": 4}
# A scene carries its own position, so only the defaults of these settings are used.
SETTINGS = StationSettings(name="any", latitude=0, longitude=0, elevation=0, utc_offset="+00:00")
CREDIT = """\
- US-Tw3: Chamberlain, Oikawa, Sturtevant, Szutu, Verfaillie and Baldocchi, doi:10.17190/AMF/1246149.
- US-ARM: Biraud, Fischer, Chan and Torn, doi:10.17190/AMF/1246027.
- US-Me2: Law, doi:10.17190/AMF/1246076. These three are CC BY 4.0. The U.S. Department of Energy Office of
  Science funds the AmeriFlux data service.
- Tucson and Socorro: US Climate Reference Network; Diamond et al., doi:10.1175/BAMS-D-12-00170.1, and
  Bell et al., doi:10.1175/JHM-D-12-0146.1. US Government data.
- SE-Htm: ICOS Sweden and the ICOS Carbon Portal, CC BY 4.0.
- Bella Vista and Proviantdepot: Department of Geography, University of Innsbruck,
  doi:10.5880/fidgeo.2023.037; Warscher et al., doi:10.5194/essd-16-3579-2024. CC BY 4.0.
- UK-AMo: M. Coyle, UK Centre for Ecology & Hydrology, from the MIT-licensed metamet package."""


def pretraining_months(site: str) -> list[Sample]:
    """Without the benchmark's earlier test years and the demo's months. The split holds out 2024."""
    unseen = (2012, 2017, 2018) if site == "US-Tw3" else (2012, 2017)
    return [sample for sample in month_samples(read_station(site)) if sample.slot.year not in unseen]


def main(out: Path = BUNDLE, work: Path | None = None) -> None:
    samples = [sample for site in SITES for sample in pretraining_months(site)]
    with tempfile.TemporaryDirectory() as scratch:
        trained = train_bundle(
            "stations",
            samples,
            out,
            TrainingJob(SETTINGS, work or Path(scratch), options=PRETRAINING),
            data=f"Real, measured hours of {', '.join(SITES)}. A sample is a station's month. "
            "The years 2012 and 2017, and US-Tw3's 2018, are left out so that they can test it.",
            rebuild="OMP_NUM_THREADS=1 python -m scripts.build_stations_model",
            credit=CREDIT,
        )
    print(trained.bundle.id, trained.bundle.manifest.scores)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
