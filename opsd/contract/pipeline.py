"""A pipeline's declaration: all that shared code knows about it.

The daemon's parent imports every declaration, so none may import an array library. Its modules are
named by functions that import them, which lets mypy compare each module with its protocol.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic

from opsd.contract.intake import Granules, Tables
from opsd.contract.scenes import Scenes
from opsd.contract.serving import Plotting, S, Serving
from opsd.contract.training import Evaluation, References, Training
from opsd.formats.grib.fields import Field
from opsd.registry.bundle import Bundle
from opsd.registry.site_scores import SiteScores
from opsd.series import Calendar, Series, SlotId
from opsd.settings.base import PipelineSettings

if TYPE_CHECKING:
    from xarray import Dataset


@dataclass(frozen=True)
class Need:
    """The scenes of a series that overlap a slot, once the slot is widened by these two."""

    series: Series
    before: timedelta = timedelta(0)
    after: timedelta = timedelta(0)


@dataclass(frozen=True, kw_only=True)
class Pipeline(Generic[S]):
    name: str
    settings: type[S]
    # Set where the configuration has a table for each station, which gives its name to the setting `name`.
    station_of: Callable[[S], str] | None = None
    calendar: Calendar
    intake: Granules[S] | Tables[S]

    # What a slot reads besides its own scene, given all the configured series. A slot does not wait for
    # these scenes; it is made again when one of them comes or changes.
    needs: Callable[[Series, Mapping[Series, PipelineSettings]], Iterable[Need]] = lambda series, others: ()
    # From those scenes to the one that `infer` and training get; None if the slot has nothing to publish.
    # Its values enter the product's fingerprint. Without this function it is the slot's own scene.
    compose: Callable[[SlotId, Scenes, S], "Dataset | None"] | None = None
    # Where part of a slot can be withdrawn: settings with which `compose` leaves a range out, for a reason.
    excluding: Callable[[S, datetime, datetime, str], S] | None = None

    # What it takes from GRIB, of forecasts and of analyses.
    grib_fields: tuple[Field, ...] = ()

    # Raise these when the same input would give another scene, or the same scene another product.
    prepare_version: int
    algorithm_version: int
    # The names of the settings that enter the scene's and the product's fingerprints.
    scene_settings: frozenset[str]
    product_settings: frozenset[str]
    # False where a useful product can be made without a model.
    needs_model: bool
    # The surface that the settings ask for in so many words. The daemon changes to no other by itself.
    chosen_surface: Callable[[S], str | None] = lambda settings: None
    # Gives a loaded model what it has earned at the site, before it serves.
    with_scores: Callable[[Any, SiteScores], Any] = lambda model, scores: model
    # The same model with its imagery taken away, if it has other inputs. The gate reports the difference.
    without_imagery: Callable[[Any], Any] = lambda model: None
    # Whether a superseded product is copied to `revisions/`.
    keeps_revisions: bool = True
    # For a product of many hours: those that hold an accepted measurement, from 0. Health is judged by them.
    measured_hours: Callable[["Dataset"], Iterable[int]] | None = None

    serving: Callable[[], Serving[S]]
    plotting: Callable[[], Plotting]
    # Without references, a scene's own measurements are its reference.
    references: Callable[[], References[S]] | None = None
    training: Callable[[], Training]
    evaluation: Callable[[], Evaluation[S]]

    def __post_init__(self) -> None:
        if unknown := (self.scene_settings | self.product_settings) - self.settings.model_fields.keys():
            raise TypeError(f"{self.settings.__name__} has no setting {', '.join(sorted(unknown))}")

    @property
    def has_stations(self) -> bool:
        return self.station_of is not None

    def series(self, settings: S) -> Series:
        return Series(self.name, self.station_of(settings) if self.station_of else "")

    def usable(self, bundles: Iterable[Bundle], settings: S) -> list[Bundle]:
        """Those that may serve some scene of the series, in their order."""
        station = self.series(settings).station
        return [
            bundle
            for bundle in bundles
            if bundle.manifest.pipeline == self.name and bundle.manifest.validity.station in (None, station)
        ]
