"""The profiles pipeline as the daemon knows it, and which GK2A files make an hour."""

from opsd.contract.forecasts import identify_forecast
from opsd.contract.intake import FORECAST, Granule, GranuleReader, Granules, InputSet
from opsd.contract.pipeline import Pipeline
from opsd.contract.serving import Plotting, Serving
from opsd.contract.training import Evaluation, References, Training
from opsd.formats.grib.fields import HEIGHT_AT_500, SPECIFIC_HUMIDITY, SURFACE_PRESSURE, TEMPERATURE
from opsd.imagers.ami_names import parse_ami_name
from opsd.pipelines import image_history
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.series import HOURLY

CHANNELS = ("sw038", "wv063", "wv069", "wv073", "ir087", "ir096", "ir105", "ir112", "ir123", "ir133")
CLOUD_MASK = "cld"
PROFILES = "tqprof"
# A scene's variable, if a forecast has given the height of 500 hPa.
ANCHOR = "height_at_500"
FIELDS = (TEMPERATURE, SPECIFIC_HUMIDITY, SURFACE_PRESSURE, HEIGHT_AT_500)


def identify(name: str, settings: ProfileSettings) -> Granule | None:
    """Only files stamped on the hour serve. All coverages rank alike, so the order of the sources decides."""
    named = parse_ami_name(name)
    if named is None:
        return identify_forecast(name) if settings.forecasts else None
    if named.start.minute or named.content not in (*CHANNELS, CLOUD_MASK, PROFILES):
        return None
    return Granule(named.content, named.identity, named.start, named.start)


def input_sets(settings: ProfileSettings) -> list[InputSet]:
    """AAP is the first guess, and a forecast its stand-in. No provider has AAP, so none is waited for."""
    if not settings.forecasts:
        return [InputSet((*CHANNELS, CLOUD_MASK, PROFILES), required=(PROFILES,))]
    kinds = (*CHANNELS, CLOUD_MASK, PROFILES, FORECAST)
    providers = {source.provider for source in settings.sources}
    if None in providers:
        return [InputSet(kinds, required=(PROFILES,), spare=(FORECAST,))]
    return [InputSet(kinds, required=(FORECAST,), spare=(CLOUD_MASK, PROFILES))]


def _reader() -> GranuleReader[ProfileSettings]:
    from opsd.pipelines.profiles import prepare

    return prepare


def _serving() -> Serving[ProfileSettings]:
    from opsd.pipelines.profiles import infer

    return infer


def _plotting() -> Plotting:
    from opsd.pipelines.profiles import plot

    return plot


def _references() -> References[ProfileSettings]:
    from opsd.pipelines.profiles.training import references

    return references


def _training() -> Training:
    from opsd.pipelines.profiles.training import train

    return train


def _evaluation() -> Evaluation[ProfileSettings]:
    from opsd.pipelines.profiles.evaluation import evaluate

    return evaluate


PIPELINE = Pipeline(
    name="profiles",
    settings=ProfileSettings,
    calendar=HOURLY,
    intake=Granules(identify, input_sets, _reader),
    needs=image_history.needs,
    compose=image_history.compose,
    grib_fields=FIELDS,
    prepare_version=1,
    algorithm_version=2,
    scene_settings=frozenset({"south", "north", "west", "east"}),
    product_settings=frozenset(),
    needs_model=False,
    serving=_serving,
    plotting=_plotting,
    references=_references,
    training=_training,
    evaluation=_evaluation,
)
