"""From scenes to a product, for the daemon and the commands alike."""

import io
import json
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from opsd import __version__
from opsd.contract.pipeline import Pipeline
from opsd.contract.scenes import SUSPECT, Scenes, suspicion_of
from opsd.errors import BadInputError, Refusal
from opsd.ledger.facts import WithdrawnHours
from opsd.pipelines import find_pipeline, load_verified
from opsd.registry.bundle import Bundle, Traits, open_bundle
from opsd.series import SlotId
from opsd.settings.base import PipelineSettings
from opsd.times import format_time, parse_time


def compose(
    slot: SlotId, scenes: Scenes, settings: PipelineSettings, withdrawn: Iterable[WithdrawnHours] = ()
) -> xr.Dataset | None:
    """The scene that a slot's model gets; None if the slot has nothing to publish."""
    pipeline = find_pipeline(slot.pipeline)
    for hours in withdrawn:
        if pipeline.excluding and hours.station == slot.station:
            settings = pipeline.excluding(settings, hours.start, hours.end, f"withdrawn: {hours.reason}")
    scene = pipeline.compose(slot, scenes, settings) if pipeline.compose else scenes[slot]
    if scene is not None:
        scene.attrs.update(pipeline=pipeline.name, slot=format_time(slot.slot))
    return scene


def traits_of(scene: xr.Dataset, slot: datetime | None = None) -> Traits:
    longitude = scene.attrs.get("sub_satellite_longitude")
    return Traits(
        month=(slot or parse_time(scene.attrs["slot"])).month,
        simulated="opsd_simulated" in scene.attrs,
        satellite=scene.attrs.get("satellite"),
        longitude=None if longitude is None else round(float(longitude), 1),
        grid=scene.attrs.get("grid"),
        station=scene.attrs.get("station"),
        forecast="forecast_run" in scene.attrs,
        first_guess=scene.attrs.get("first_guess"),
    )


def make_product(
    pipeline: Pipeline[Any],
    scene: xr.Dataset,
    bundle: Bundle | None,
    settings: PipelineSettings,
    revision: int = 1,
    overridden: bool = False,
) -> xr.Dataset:
    """Infer, validate, and record where the values came from."""
    model = _load_model(bundle.path, bundle.digest) if bundle else None
    if bundle and bundle.scores:
        model = pipeline.with_scores(model, bundle.scores)
    product = pipeline.serving().infer(scene, model, settings)
    pipeline.serving().validate(product)
    records = json.loads(scene.attrs.get("inputs", "[]"))
    licences = dict.fromkeys(record["license"] for record in records if record.get("license"))
    optional = {
        "license": "\n".join(licences),
        "opsd_simulated": "opsd_simulated" in scene.attrs and "true",
        SUSPECT: suspicion_of(scene),
        "model_gate": overridden and "overridden: this model was activated against the gate's verdict",
    }
    return product.assign_attrs(
        Conventions="CF-1.11",
        history=f"Made by opsd {__version__}",
        software_version=__version__,
        pipeline=pipeline.name,
        slot=scene.attrs["slot"],
        revision=np.int32(revision),
        model=bundle.id if bundle else "none",
        inputs=json.dumps([{"name": record["name"], "digest": record["digest"]} for record in records]),
        **{name: value for name, value in optional.items() if value},
    )


def draw(dataset: xr.Dataset, point: tuple[float, float] | None = None, kind: str = "png") -> bytes:
    """A picture of a product or a scene."""
    if "pipeline" not in dataset.attrs:
        raise BadInputError(Refusal.FOREIGN, "these are a logger's raw rows; plot the station's product")
    picture = io.BytesIO()
    figure = find_pipeline(dataset.attrs["pipeline"]).plotting().plot(dataset, point)
    if SUSPECT in dataset.attrs:
        box = {"facecolor": "#b2182b", "edgecolor": "white"}
        figure.text(0.5, 0.88, "SUSPECT IMAGE", color="white", size=16, weight="bold", ha="center", bbox=box)
    figure.savefig(picture, format=kind)
    return picture.getvalue()


@lru_cache(8)
def _load_model(path: Path, digest: str) -> Any:
    return load_verified(open_bundle(path))
