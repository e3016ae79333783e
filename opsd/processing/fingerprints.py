"""Digests of how a scene or product is made. One made by another recipe is stale."""

from collections.abc import Iterable
from typing import Any

from opsd.contract.pipeline import Pipeline
from opsd.digests import fingerprint
from opsd.processing.hints import command_for
from opsd.registry.bundle import Bundle, Traits
from opsd.series import Series
from opsd.settings.base import PipelineSettings


def scene_recipe(pipeline: Pipeline[Any], settings: PipelineSettings) -> str:
    return fingerprint(pipeline.prepare_version, _chosen(settings, pipeline.scene_settings))


def product_recipe(pipeline: Pipeline[Any], settings: PipelineSettings, of_scene: str | None = None) -> str:
    """`of_scene` is the recipe of the scene that it is made from, if that is not the current one."""
    own = pipeline.algorithm_version, _chosen(settings, pipeline.product_settings)
    return fingerprint(of_scene or scene_recipe(pipeline, settings), *own)


def product_fingerprint(scene_digest: str, traits: str, model: str, recipe: str) -> str:
    """Of a product of granules. One of tables is known by its own values."""
    return fingerprint(scene_digest, traits, model, recipe)


def no_model_advice(pipeline: str, traits: Traits, models: Iterable[Bundle]) -> str:
    if traits.forecast and traits.satellite and traits.longitude is None:
        return "there is only a forecast, and no active model is of its surface"
    origin = " ".join(
        filter(None, ["simulated" if traits.simulated else "real", traits.satellite, traits.station])
    )
    train = command_for("train", Series(pipeline, traits.station or ""), "--activate")
    box = f" on the grid {traits.grid}" if traits.grid else ""
    advice = f"no model is valid for {origin} input in month {traits.month}{box}; {train} makes one"
    for model in models:
        if model.manifest.stand_in and model.manifest.can_serve(traits):
            change = f"changes the series to the bundled model and its surface, {model.manifest.surface}"
            return f"{advice}, or `opsd models activate {model.id} --override` {change}"
    return advice


def _chosen(settings: PipelineSettings, names: frozenset[str]) -> dict[str, Any]:
    # Leaving defaults out lets a release add a setting without making all history stale.
    return settings.model_dump(mode="json", include=set(names), exclude_defaults=True)
