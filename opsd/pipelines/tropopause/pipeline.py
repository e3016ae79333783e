"""The tropopause pipeline as the daemon knows it, and which AGRI file serves which hour."""

import re
from datetime import UTC, datetime, timedelta

from opsd.contract.intake import Granule, GranuleReader, Granules, InputSet
from opsd.contract.pipeline import Pipeline
from opsd.contract.serving import Plotting, Serving
from opsd.contract.training import Evaluation, References, Training
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.series import HOURLY
from opsd.times import HOUR, floor_hour

KIND = "agri"
# Matched in upper case. The prefix is the broadcast's sending time; a dot file is a download in progress.
NAME = re.compile(
    r"(?:[^.].*)?(?P<identity>FY4(?P<series>[AB])-_AGRI--_N_(?P<scan>DISK|REGC|REGX)_(?P<longitude>\d{4})E_"
    r"L1-_FDI-_MULT_NOM_(?P<start>2\d{13})_\d{14}_4000M_V\d{4}\.HDF)",
    re.ASCII,
)
_MINUTE = timedelta(minutes=1)
# A scan that starts this far or further from the wanted time only stands in for the right one.
ON_TIME = _MINUTE


def identify(name: str, settings: TropopauseSettings) -> Granule | None:
    """Rank a scan by the minutes between its start and the time that its hour asks for."""
    match = NAME.fullmatch(name.upper())
    if match is None:
        return None
    try:
        start = datetime.strptime(match["start"], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None
    shifted = start - settings.scan_minute * _MINUTE
    slot = floor_hour(shifted + HOUR / 2)
    minutes = abs(shifted - slot) / _MINUTE
    if minutes > settings.tolerance_minutes:
        return None
    # The Plateau is seen some minutes into a scan, so of two that are equally near the earlier is better.
    rank = minutes + 0.001 * (shifted > slot)
    return Granule(KIND, match["identity"], start, slot, rank, fallback=abs(shifted - slot) >= ON_TIME)


def input_sets(settings: TropopauseSettings) -> list[InputSet]:
    return [InputSet((KIND,), required=(KIND,))]


def _reader() -> GranuleReader[TropopauseSettings]:
    from opsd.pipelines.tropopause import prepare

    return prepare


def _serving() -> Serving[TropopauseSettings]:
    from opsd.pipelines.tropopause import infer

    return infer


def _plotting() -> Plotting:
    from opsd.pipelines.tropopause import plot

    return plot


def _references() -> References[TropopauseSettings]:
    from opsd.pipelines.tropopause.training import references

    return references


def _training() -> Training:
    from opsd.pipelines.tropopause.training import train

    return train


def _evaluation() -> Evaluation[TropopauseSettings]:
    from opsd.pipelines.tropopause.evaluation import evaluate

    return evaluate


PIPELINE = Pipeline(
    name="tropopause",
    settings=TropopauseSettings,
    calendar=HOURLY,
    intake=Granules(identify, input_sets, _reader),
    prepare_version=1,
    algorithm_version=1,
    scene_settings=frozenset({"scan_minute", "tolerance_minutes", "min_coverage"}),
    product_settings=frozenset(),
    needs_model=True,
    serving=_serving,
    plotting=_plotting,
    references=_references,
    training=_training,
    evaluation=_evaluation,
)
