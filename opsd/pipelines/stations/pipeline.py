"""The stations pipeline as the daemon knows it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from opsd.contract.intake import TableReader, Tables
from opsd.contract.pipeline import Need, Pipeline
from opsd.contract.scenes import Scenes
from opsd.contract.serving import Plotting, Serving
from opsd.contract.training import Evaluation, Training
from opsd.pipelines.stations.settings import StationSettings, Withdrawal
from opsd.series import MONTHLY, Series, SlotId
from opsd.settings.base import PipelineSettings
from opsd.times import HOUR

if TYPE_CHECKING:
    from xarray import Dataset

# A month's scene reaches this far into its neighbours. Whole days, and with any clock less than a February.
MARGIN_HOURS = 648

# Rows are kept as written, so only the settings that decide how they are read shape a scene.
_READING = frozenset({"time_column", "date_order", "where", "timezone", "ignore_file_offset"})
_DERIVING = frozenset(
    {"latitude", "longitude", "elevation", "utc_offset", "columns", "stamps", "missing_values"}
    | {"min_coverage", "exclude", "max_gap_hours", "license"}
    | {"timezone", "ignore_file_offset", "ignore_columns", "accept", "adjust"}
)


def _needs(series: Series, configured: Mapping[Series, PipelineSettings]) -> list[Need]:
    # Scenes are cut by the logger's clock, which is less than a day from UTC unless the operator shifts it.
    settings = configured.get(series)
    shift = settings.widest_shift if isinstance(settings, StationSettings) else 0
    reach = (MARGIN_HOURS + 24) * HOUR + timedelta(seconds=shift)
    return [Need(series, before=reach, after=reach)]


def _compose(slot: SlotId, scenes: Scenes, settings: StationSettings) -> "Dataset | None":
    from opsd.pipelines.stations import prepare

    return prepare.month_scene(slot.slot, scenes.by_label(slot.series, MONTHLY), settings)


def _measured_hours(product: "Dataset") -> list[int]:
    from opsd.pipelines.stations.product import measured_hours

    return measured_hours(product)


def _excluding(settings: StationSettings, start: datetime, end: datetime, reason: str) -> StationSettings:
    period = Withdrawal.model_validate({"from": start, "to": end, "reason": reason})
    return settings.model_copy(update={"exclude": (*settings.exclude, period)})


def _reader() -> TableReader[StationSettings]:
    from opsd.pipelines.stations import prepare

    return prepare


def _serving() -> Serving[StationSettings]:
    from opsd.pipelines.stations import infer

    return infer


def _plotting() -> Plotting:
    from opsd.pipelines.stations import plot

    return plot


def _training() -> Training:
    from opsd.pipelines.stations.training import train

    return train


def _evaluation() -> Evaluation[StationSettings]:
    from opsd.pipelines.stations.evaluation import evaluate

    return evaluate


PIPELINE = Pipeline(
    name="stations",
    settings=StationSettings,
    station_of=lambda settings: settings.name,
    calendar=MONTHLY,
    intake=Tables(_reader),
    needs=_needs,
    compose=_compose,
    excluding=_excluding,
    prepare_version=1,
    algorithm_version=2,
    scene_settings=_READING,
    product_settings=_DERIVING,
    needs_model=False,
    # The open month is revised every hour, and its observations are never replaced.
    keeps_revisions=False,
    measured_hours=_measured_hours,
    serving=_serving,
    plotting=_plotting,
    training=_training,
    evaluation=_evaluation,
)
