"""The tropopause pipeline as the daemon knows it, and which file serves which hour."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from opsd.contract.forecasts import identify_forecast
from opsd.contract.intake import FORECAST, Granule, GranuleReader, Granules, InputSet
from opsd.contract.pipeline import Pipeline
from opsd.contract.serving import Plotting, Serving
from opsd.contract.training import Evaluation, References, Training
from opsd.formats.grib.fields import PRESSURE_AT_2_PVU
from opsd.imagers.ami_names import AREAS, parse_ami_name
from opsd.pipelines import image_history
from opsd.pipelines.tropopause.settings import SURFACES, TropopauseSettings
from opsd.series import HOURLY
from opsd.times import HOUR, floor_hour

AGRI = "agri"
# All but 3.8 um, which sees sunlight.
AMI_CHANNELS = ("wv063", "wv069", "wv073", "ir087", "ir096", "ir105", "ir112", "ir123", "ir133")
# Each of AMI's areas is a scan of its own, and the channels of two scans would make cloud that neither saw.
_AMI_SCANS = [tuple(f"{area}_{channel}" for channel in AMI_CHANNELS) for area in AREAS]
_INPUT_SETS = {
    "agri": [InputSet((AGRI,), required=(AGRI,))],
    "ami": [InputSet(kinds, required=kinds) for kinds in _AMI_SCANS],
}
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
    granule = _agri_granule(name, settings) or _ami_granule(name, settings) or identify_forecast(name)
    is_taken = granule and any(granule.kind in one.kinds for one in input_sets(settings))
    return granule if is_taken else None


def input_sets(settings: TropopauseSettings) -> list[InputSet]:
    # Providers have GK2A only.
    is_provided = bool(settings.sources) and all(source.provider for source in settings.sources)
    imager = settings.imager or ("ami" if is_provided else None)
    sets = _INPUT_SETS[imager] if imager else [*_INPUT_SETS["agri"], *_INPUT_SETS["ami"]]
    return [InputSet((*one.kinds, FORECAST), one.required) for one in sets] if settings.forecasts else sets


def _agri_granule(name: str, settings: TropopauseSettings) -> Granule | None:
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
    return Granule(AGRI, match["identity"], start, slot, rank, fallback=abs(shifted - slot) >= ON_TIME)


def _ami_granule(name: str, settings: TropopauseSettings) -> Granule | None:
    """Only the scan of the wanted minute serves."""
    named = parse_ami_name(name)
    if named is None or named.start.minute != settings.scan_minute:
        return None
    return Granule(f"{named.area}_{named.content}", named.identity, named.start, floor_hour(named.start))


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
    grib_fields=(PRESSURE_AT_2_PVU,),
    needs=image_history.needs,
    compose=image_history.compose,
    prepare_version=1,
    algorithm_version=2,
    scene_settings=frozenset(
        {"scan_minute", "tolerance_minutes", "min_coverage", "south", "north", "west", "east"}
    ),
    product_settings=frozenset(),
    needs_model=True,
    with_scores=lambda loaded, scores: replace(loaded, scores=scores),
    without_imagery=lambda loaded: loaded.without_imagery(),
    chosen_surface=lambda settings: settings.label and SURFACES[settings.label],
    serving=_serving,
    plotting=_plotting,
    references=_references,
    training=_training,
    evaluation=_evaluation,
)
