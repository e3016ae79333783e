"""The steps from files to a product that all pipelines share, and that every caller goes through."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from opsd import __version__
from opsd.contract.intake import Offer, Used
from opsd.errors import BadInputError, NotReadyError, Refusal
from opsd.formats.netcdf import values_digest
from opsd.pipelines import Pipeline, load_verified
from opsd.registry.bundle import Bundle, Traits, open_bundle
from opsd.storage.sources import local_entry
from opsd.times import format_time, parse_time

Part = tuple[Used, xr.Dataset]


def read_part(pipeline: Pipeline, path: Path, offer: Offer, settings: Any, simulated: bool = True) -> Part:
    """Put one granule on the grid. `simulated` says whether simulated files are welcome."""
    before = local_entry(str(path))
    try:
        part = pipeline.prepare.read_input(path, offer.granule, settings)
    finally:
        # Whatever was read or refused, it may have been half of one file and half of another.
        if local_entry(str(path)).stamp != before.stamp:
            raise NotReadyError("it changed while it was being read")
    refuse_simulated(part, simulated)
    used = Used(
        offer.granule.kind,
        offer.entry.name,
        values_digest(part),
        float(part.attrs["coverage"]),
        *offer.tier,
        offer.entry.modified,
        "opsd_simulated" in part.attrs,
        part.attrs.get("license"),
    )
    return used, part


def refuse_simulated(dataset: xr.Dataset, welcome: bool) -> None:
    if "opsd_simulated" in dataset.attrs and not welcome:
        raise BadInputError(Refusal.SIMULATED, "simulated input is refused unless `simulated = true` is set")


def choose_parts(
    offers: Iterable[Offer],
    kept: Mapping[str, Used],
    read: Callable[[Offer], Part | None],
    passed: Callable[[Offer, str], None] = lambda offer, why: None,
) -> dict[str, Part]:
    """The parts that improve on those `kept` in a scene, by kind. `read` gives None for a bad file."""
    parts: dict[str, Part] = {}
    best = dict(kept)
    for offer in sorted(offers, key=lambda offer: offer.order):
        kind = offer.granule.kind
        holder = best.get(kind)
        if holder and offer.tier > holder.tier:
            passed(offer, f"ranks below {holder.name}")
        elif part := read(offer):
            if holder and (why := part[0].loses_to(holder)):
                passed(offer, why)
            else:
                parts[kind], best[kind] = part, part[0]
    return parts


def inputs_of(scene: xr.Dataset | None) -> dict[str, Used]:
    records = [] if scene is None else json.loads(scene.attrs["inputs"])
    return {record["kind"]: Used(**record) for record in records}


def make_scene(
    pipeline: Pipeline, parts: Mapping[str, Part], previous: xr.Dataset | None, slot: datetime, settings: Any
) -> xr.Dataset:
    scene = pipeline.prepare.assemble(
        {kind: part[1] for kind, part in parts.items()}, previous, slot, settings
    )
    inputs = inputs_of(previous) | {kind: part[0] for kind, part in parts.items()}
    scene = scene.assign_attrs(
        pipeline=pipeline.name,
        slot=format_time(slot),
        inputs=json.dumps([asdict(inputs[kind]) for kind in sorted(inputs)]),
    )
    scene.attrs.pop("opsd_simulated", None)
    if any(used.simulated for used in inputs.values()):
        scene.attrs["opsd_simulated"] = "true"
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
    )


def make_product(
    pipeline: Pipeline,
    scene: xr.Dataset,
    bundle: Bundle | None,
    settings: Any,
    revision: int = 1,
    overridden: bool = False,
) -> xr.Dataset:
    """Infer, validate, and record where the values came from."""
    model = _load_model(bundle.path, bundle.digest) if bundle else None
    product = pipeline.infer.infer(scene, model, settings)
    pipeline.infer.validate(product)
    records = json.loads(scene.attrs.get("inputs", "[]"))
    licences = dict.fromkeys(record["license"] for record in records if record.get("license"))
    optional = {
        "license": "\n".join(licences),
        "opsd_simulated": "opsd_simulated" in scene.attrs and "true",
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
    Pipeline(dataset.attrs["pipeline"]).plot.plot(dataset, point).savefig(picture, format=kind)
    return picture.getvalue()


@lru_cache(8)
def _load_model(path: Path, digest: str) -> Any:
    return load_verified(open_bundle(path))
