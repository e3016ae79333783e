"""Tropopause labels for each hour: MERRA-2's TROPPV, or the 2-PVU surface of ERA5."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from opsd.formats.reanalysis import era5, merra2
from opsd.formats.reanalysis.catalogue import Catalogue, Record
from opsd.pipelines.tropopause.fields import grid_of
from opsd.pipelines.tropopause.settings import SURFACES, TropopauseSettings
from opsd.science.grids import Grid
from opsd.times import HOUR

# The products repeat these. GEOS's source code takes 3 PVU where the paper says 2, so none is claimed.
LABELS = {"merra2": "MERRA-2 TROPPV", "era5": "ERA5 2-PVU surface"}
_QUANTITIES = {"merra2": merra2.TROPPV, "era5": era5.POTENTIAL_VORTICITY}
_READERS = {"merra2": merra2.read_tropopause, "era5": era5.read_tropopause}


def match(
    files: Sequence[Path], slots: Iterable[datetime], settings: TropopauseSettings
) -> dict[datetime, Callable[[], xr.Dataset]]:
    """A loader for each slot whose stamps are all there. Real files win over simulated ones."""
    grid = grid_of(settings)
    labels = [settings.label] if settings.label else list(_QUANTITIES)
    catalogue = Catalogue(files, tuple(_QUANTITIES[label] for label in labels), grid)
    label = next((label for label in labels if catalogue.holds(_QUANTITIES[label])), labels[0])
    loaders: dict[datetime, Callable[[], xr.Dataset]] = {}
    for slot in slots:
        wanted = stamps(settings.scan_time(slot), label)
        for simulated in (False, True):
            records = [catalogue.find(_QUANTITIES[label], stamp, simulated) for stamp in wanted]
            if all(records):
                loaders[slot] = partial(_load, records, label, grid, simulated)
                break
    return loaders


def stamps(scan: datetime, label: str) -> list[datetime]:
    """The reference's own stamp where the scan starts on one, and otherwise the two either side."""
    # MERRA-2 stamps each hourly mean at its middle; ERA5 is valid on the hour.
    stamp_minute = 30 if label == "merra2" else 0
    return [scan] if scan.minute == stamp_minute else [scan - HOUR / 2, scan + HOUR / 2]


def _load(records: Sequence[Sequence[Record]], label: str, grid: Grid, simulated: bool) -> xr.Dataset:
    pressure = np.mean([_READERS[label](stamp, grid) for stamp in records], axis=0)
    variables = {"tropopause_pressure": (("lat", "lon"), pressure, {"units": "hPa"})}
    attributes = {"label": "simulated", "opsd_simulated": "true"} if simulated else {"label": LABELS[label]}
    return xr.Dataset(variables, grid.coords, attributes | {"surface": SURFACES[label]})
