"""Which models will serve a series this month and the next. No array library may be imported from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from opsd.config import Config
from opsd.ledger import scenes
from opsd.ledger.database import Ledger
from opsd.pipelines import PIPELINES
from opsd.processing.fingerprints import no_model_advice
from opsd.registry.bundle import Bundle, Traits, choose_model
from opsd.registry.registry import Registry
from opsd.series import Series
from opsd.times import floor_month, next_month


@dataclass(frozen=True)
class Prospect:
    """One month, for scenes like the series' newest."""

    month: datetime
    traits: Traits
    model: Bundle | None


def outlook(ledger: Ledger, series: Series, models: Sequence[Bundle], now: datetime) -> list[Prospect]:
    """Empty until the series has a scene that says what its input is like."""
    record = scenes.newest(ledger, series)
    if record is None or record.traits == "null":
        return []
    prospects = []
    for month in (floor_month(now), next_month(now)):
        traits = Traits.model_validate_json(record.traits).model_copy(update={"month": month.month})
        prospects.append(Prospect(month, traits, choose_model(models, traits)))
    return prospects


def describe_outlook(config: Config, pipeline: str, now: datetime) -> list[str]:
    """A line for each month, as the commands that change the models print it."""
    active = Registry(config.state_dir / "models").active_once_started(pipeline, config.bundled_models)
    lines = []
    with Ledger.for_reading(config.state_dir) as ledger:
        for series, settings in config.series().items():
            if series.pipeline != pipeline:
                continue
            models = PIPELINES[pipeline].usable(active, settings)
            for prospect in outlook(ledger, series, models, now):
                is_served = settings.in_season(prospect.month)
                said = _describe(prospect, series, models) if is_served else "out of season"
                lines.append(f"{prospect.month:%B %Y}: {said}")
    return lines


def _describe(prospect: Prospect, series: Series, models: Sequence[Bundle]) -> str:
    model = prospect.model
    if model is None:
        return no_model_advice(series.pipeline, prospect.traits, models)
    if model.manifest.stand_in:
        return f"the bundled {model.id} serves, flagged unverified"
    if not model.manifest.was_trained_for(prospect.traits):
        return f"{model.id} serves beyond its own months, flagged unseen_month"
    return f"{model.id} serves"
