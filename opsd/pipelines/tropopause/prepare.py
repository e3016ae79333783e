"""One AGRI scan to one scene."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.intake import Granule
from opsd.errors import BadInputError, Refusal
from opsd.imagers.agri import CHANNELS, read_agri
from opsd.pipelines.imagery import imagery_scene
from opsd.pipelines.tropopause.pipeline import KIND
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.science.grids import TROPOPAUSE_GRID


def read_input(path: Path, granule: Granule, settings: TropopauseSettings) -> xr.Dataset:
    image = read_agri(path, TROPOPAUSE_GRID, granule.start)
    named, _, _, scan, *_ = granule.identity.split("_")
    satellite, longitude, start = (image.attrs.pop(name) for name in ("satellite", "longitude", "start"))
    if named.rstrip("-") != satellite.replace("-", ""):
        cause = f"its name says {named.rstrip('-')} but it is from {satellite}"
        raise BadInputError(Refusal.MISNAMED, f"{cause}; correct the name")
    scene = make_scene(image.values, settings.scan_time(granule.slot), satellite, longitude, scan, start)
    if (coverage := scene.attrs["coverage"]) < settings.min_coverage:
        shares = np.isfinite(image.values).mean(axis=(1, 2))
        worst = f" in {CHANNELS[satellite][shares.argmin()]}" if shares.min() < shares.max() else ""
        cause = f"valid pixels{worst} cover {coverage:.0%} of the grid"
        raise BadInputError(Refusal.COVERAGE, f"{cause}, and min_coverage is {settings.min_coverage:.0%}")
    return scene.assign_attrs(image.attrs)


def assemble(
    parts: Mapping[str, xr.Dataset], previous: xr.Dataset | None, slot: datetime, settings: TropopauseSettings
) -> xr.Dataset:
    """The one scan is the whole scene."""
    return parts[KIND] if previous is None else parts.get(KIND, previous)


def make_scene(
    kelvin: NDArray[Any],
    time: datetime,
    satellite: str = "FY-4A",
    longitude: float = 104.7,
    scan: str = "DISK",
    start: datetime | None = None,
) -> xr.Dataset:
    """A scene of brightness temperatures (channel, lat, lon). A node is covered if it has every channel."""
    scene = imagery_scene(
        kelvin,
        CHANNELS[satellite],
        TROPOPAUSE_GRID,
        time,
        satellite=satellite,
        longitude=longitude,
        scan=scan,
        start=start or time,
    )
    scene.attrs["coverage"] = float(np.isfinite(kelvin).all(axis=0).mean())
    return scene
