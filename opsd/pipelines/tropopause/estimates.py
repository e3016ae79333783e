"""All that can be said of an hour's tropopause, and which of it is published as the main variable."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import xarray as xr

from opsd.contract.scenes import SUSPECT
from opsd.errors import BadProductError
from opsd.pipelines.tropopause.fields import MAX_ZENITH, Floats, Mask, in_view, missing_cells
from opsd.pipelines.tropopause.model.interface import Imagery, Model
from opsd.pipelines.tropopause.settings import CLIMATOLOGY, COMBINED, FORECAST, IMAGER, NO_SATELLITE, TROPPV
from opsd.registry.bundle import Manifest
from opsd.registry.site_scores import ImagerScores, SiteScores
from opsd.science.grids import Grid

if TYPE_CHECKING:
    from opsd.pipelines.tropopause.model.combination import Combination

# What the uncertainty is multiplied by where the model has not seen such input, or such a month.
DRIFT_WIDENING, _UNSEEN_MONTH_WIDENING = 2, 1.5
# In hPa. Climatology is published only by the site's scores, which then resize this too.
_CLIMATOLOGY_UNCERTAINTY = 50


@dataclass(frozen=True)
class Loaded:
    """The imager's model, and what its bundle adds to it and has earned."""

    model: Model
    manifest: Manifest
    combination: "Combination | None" = None
    scores: SiteScores = field(default_factory=SiteScores)

    def without_imagery(self) -> Self | None:
        return replace(self, combination=self.combination.without_imagery()) if self.combination else None


@dataclass(frozen=True)
class Estimates:
    # Pressure and uncertainty in hPa as (2, lat, lon), NaN where there is none. In the order of preference
    # that holds until the site has scores.
    fields: dict[str, Floats]
    scores: ImagerScores
    # Masks of (lat, lon).
    in_view: Mask
    has_imagery: Mask
    drifted: Mask
    screened: Mask
    is_unseen_month: bool
    is_suspect: bool

    @property
    def ranking(self) -> list[str]:
        """Best first. An estimate that has no score yet keeps its place ahead of those that have one."""

        def badness(name: str) -> tuple[bool, float]:
            unscored = np.inf if name == CLIMATOLOGY else 0
            is_doubtful = self.is_suspect and FORECAST in self.fields and name in (IMAGER, CLIMATOLOGY)
            return is_doubtful, self.scores.rmse.get(name, unscored)

        return sorted(self.fields, key=badness)

    def best(self) -> tuple[Floats, dict[str, Mask]]:
        """At each cell, the first of the ranking that has a value; and the cells that each estimate gives."""
        best, cells = np.full((2, *self.in_view.shape), np.nan, np.float32), {}
        for name in self.ranking:
            pressure, uncertainty = self.fields[name]
            cells[name] = np.isnan(best[0]) & np.isfinite(pressure)
            np.copyto(best, [pressure, uncertainty * self.scores.spread.get(name, 1)], where=cells[name])
        return best, cells


def estimate(scene: xr.Dataset, loaded: Loaded) -> Estimates:
    model, grid, satellite = loaded.model, Grid.of(scene), scene.attrs["satellite"]
    # A forecast is of 2 PVU, and a series never changes its surface unasked.
    has_forecast = FORECAST in scene and loaded.manifest.surface != TROPPV
    nowhere = np.zeros(grid.shape, bool)
    seen = ~nowhere if satellite == NO_SATELLITE else in_view(grid, scene.attrs["sub_satellite_longitude"])
    has_imagery = seen & ~missing_cells(scene["brightness_temperature"].values)
    if not (has_imagery.any() or has_forecast):
        raise BadProductError(
            f"no cell of the scene has all channels and a view within {MAX_ZENITH} degrees of the vertical; "
            "check the granule and the box"
        )
    is_unseen_month = scene["time"].dt.month.item() not in loaded.manifest.validity.months
    widening = _UNSEEN_MONTH_WIDENING if is_unseen_month else 1

    fields: dict[str, Floats] = {}
    brightness = pressure = None
    drifted = screened = nowhere
    if has_imagery.any():
        _check_channels(scene, model)
        imagery = Imagery.of(scene)
        brightness = imagery.brightness[0]
        pressure, uncertainty = model.predict(imagery)[:, 0]
        if not np.isfinite((pressure + uncertainty)[has_imagery]).all():
            raise BadProductError(f"{IMAGER} lacks a value where the input was whole; check the model")
        drifted, screened = model.drifted(imagery)[0] & has_imagery, model.screened(imagery)[0] & has_imagery
        uncertainty = uncertainty * np.where(drifted, DRIFT_WIDENING, 1) * widening
        usual = model.climatology(imagery.times, grid)[0]
        fields[IMAGER] = np.where(has_imagery, [pressure, uncertainty], np.nan)
        fields[CLIMATOLOGY] = np.where(
            has_imagery, [usual, np.full_like(usual, _CLIMATOLOGY_UNCERTAINTY)], np.nan
        )
    if has_forecast:
        from opsd.pipelines.tropopause.model.combination import forecast_uncertainty

        forecast = scene[FORECAST].values
        fields = {FORECAST: np.stack([forecast, forecast_uncertainty(forecast)])} | fields
        if loaded.combination:
            trusted = has_imagery & (SUSPECT not in scene)
            combined = loaded.combination.predict(forecast, brightness, pressure, trusted)
            combined[1] *= widening
            fields = {COMBINED: combined} | fields
    scores = loaded.scores.of(
        satellite if has_imagery.any() else None, grid.name, "opsd_simulated" in scene.attrs
    )
    return Estimates(fields, scores, seen, has_imagery, drifted, screened, is_unseen_month, SUSPECT in scene)


def _check_channels(scene: xr.Dataset, model: Model) -> None:
    held = tuple(map(str, scene["channel"].values))
    taken = model.channels_of(scene.attrs["satellite"])
    if held != taken:
        raise BadProductError(
            f"the model takes {', '.join(taken)}, but the scene has {', '.join(held)}; "
            "train a model for this satellite"
        )
