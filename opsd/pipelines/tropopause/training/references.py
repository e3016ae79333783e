"""Tropopause labels for each hour: MERRA-2's TROPPV, or the 2-PVU surface of ERA5."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from opsd.formats.reanalysis import era5, merra2
from opsd.formats.reanalysis.catalogue import Catalogue, Record
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.science.grids import TROPOPAUSE_GRID
from opsd.times import HOUR

# The products repeat these. GEOS's source code takes 3 PVU where the paper says 2, so none is claimed.
LABELS = {"merra2": "MERRA-2 TROPPV", "era5": "ERA5 2-PVU surface"}
_QUANTITIES = {"merra2": merra2.TROPPV, "era5": era5.POTENTIAL_VORTICITY}
_READERS = {"merra2": merra2.read_tropopause, "era5": era5.read_tropopause}


def match(
    files: Sequence[Path], slots: Iterable[datetime], settings: TropopauseSettings
) -> dict[datetime, Callable[[], xr.Dataset]]:
    """A loader for each slot whose stamps are all there. Real files win over simulated ones."""
    quantity = _QUANTITIES[settings.label]
    catalogue = Catalogue(files, (quantity,), TROPOPAUSE_GRID)
    loaders: dict[datetime, Callable[[], xr.Dataset]] = {}
    for slot in slots:
        for simulated in (False, True):
            records = [catalogue.find(quantity, stamp, simulated) for stamp in stamps(slot, settings)]
            if all(records):
                loaders[slot] = partial(_load, records, settings.label, simulated)
                break
    return loaders


def stamps(slot: datetime, settings: TropopauseSettings) -> list[datetime]:
    """The reference's own stamp where the scan starts on one, and otherwise the two either side."""
    scan = settings.scan_time(slot)
    # MERRA-2 stamps each hourly mean at its middle; ERA5 is valid on the hour.
    stamp_minute = 30 if settings.label == "merra2" else 0
    return [scan] if scan.minute == stamp_minute else [scan - HOUR / 2, scan + HOUR / 2]


def _load(records: Sequence[Sequence[Record]], label: str, simulated: bool) -> xr.Dataset:
    pressure = np.mean([_READERS[label](stamp, TROPOPAUSE_GRID) for stamp in records], axis=0)
    variables = {"tropopause_pressure": (("lat", "lon"), pressure, {"units": "hPa"})}
    attributes = {"label": "simulated", "opsd_simulated": "true"} if simulated else {"label": LABELS[label]}
    return xr.Dataset(variables, TROPOPAUSE_GRID.coords, attributes)
