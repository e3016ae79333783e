"""Tropopause labels for each hour: MERRA-2's TROPPV, or the 2-PVU surface of ERA5 or another analysis."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from itertools import product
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
_ANY_ANALYSIS = "analysed 2-PVU surface"
# Best first.
_QUANTITIES = {"merra2": (merra2.TROPPV,), "era5": (era5.POTENTIAL_VORTICITY, era5.PRESSURE_AT_2_PVU)}


def match(
    files: Sequence[Path], slots: Iterable[datetime], settings: TropopauseSettings
) -> dict[datetime, Callable[[], xr.Dataset]]:
    """A loader for each slot whose stamps are all there. Real files win over simulated ones."""
    grid = grid_of(settings)
    chosen = settings.label or ("era5" if settings.forecasts else None)
    labels = [chosen] if chosen else list(_QUANTITIES)
    catalogue = Catalogue(files, tuple(one for label in labels for one in _QUANTITIES[label]), grid)
    label = next((label for label in labels if any(map(catalogue.holds, _QUANTITIES[label]))), labels[0])
    name = _ANY_ANALYSIS if label == "era5" and catalogue.holds(era5.PRESSURE_AT_2_PVU) else LABELS[label]
    loaders: dict[datetime, Callable[[], xr.Dataset]] = {}
    for slot in slots:
        wanted = stamps(settings.scan_time(slot), label)
        for simulated, quantity in product((False, True), _QUANTITIES[label]):
            records = [catalogue.find(quantity, stamp, simulated) for stamp in wanted]
            if all(records):
                attributes = (
                    {"label": "simulated", "opsd_simulated": "true"} if simulated else {"label": name}
                )
                loaders[slot] = partial(_load, records, grid, attributes | {"surface": SURFACES[label]})
                break
    return loaders


def stamps(scan: datetime, label: str) -> list[datetime]:
    """The reference's own stamp where the scan starts on one, and otherwise the two either side."""
    # MERRA-2 stamps each hourly mean at its middle; ERA5 is valid on the hour.
    stamp_minute = 30 if label == "merra2" else 0
    return [scan] if scan.minute == stamp_minute else [scan - HOUR / 2, scan + HOUR / 2]


def _load(records: Sequence[Sequence[Record]], grid: Grid, attributes: dict[str, str]) -> xr.Dataset:
    # MERRA-2's reader suits any field that is the pressure itself.
    is_vorticity = records[0][0].quantity == era5.POTENTIAL_VORTICITY
    read = era5.read_tropopause if is_vorticity else merra2.read_tropopause
    pressure = np.mean([read(stamp, grid) for stamp in records], axis=0)
    return xr.Dataset(
        {"tropopause_pressure": (("lat", "lon"), pressure, {"units": "hPa"})}, grid.coords, attributes
    )
