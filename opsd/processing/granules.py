"""From a slot's granules to its scene."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from opsd.contract.intake import Granules, Offer, Used
from opsd.errors import NotReadyError
from opsd.formats.netcdf import values_digest
from opsd.ledger.inputs import Input, InputState
from opsd.processing.files import FileReader, FileResult
from opsd.series import SlotId
from opsd.settings.base import PipelineSettings
from opsd.storage.sources import local_entry
from opsd.times import format_time


class Part(NamedTuple):
    """One granule on the product's grid."""

    url: str
    used: Used
    values: xr.Dataset


def read_parts(
    intake: Granules[Any], reader: FileReader, items: Sequence[Input], kept: Mapping[str, Used]
) -> dict[str, Part]:
    """The parts that improve on those `kept` in a scene, by kind."""
    offers = {
        Offer(item.entry, granule, item.source): item
        for item in items
        if (granule := intake.identify(item.entry.name, reader.settings))
    }
    parts: dict[str, Part] = {}
    best = dict(kept)
    for offer in sorted(offers, key=lambda offer: offer.order):
        kind = offer.granule.kind
        holder = best.get(kind)
        if holder and offer.tier > holder.tier:
            reader.results[offer.entry.url] = FileResult(InputState.PASSED, f"ranks below {holder.name}")
        elif part := _read_part(intake, reader, offers[offer], offer):
            if holder and (why := part.used.loses_to(holder)):
                reader.results[offer.entry.url] = FileResult(InputState.PASSED, why)
            else:
                parts[kind] = part
                best[kind] = part.used
    return parts


def _read_part(intake: Granules[Any], reader: FileReader, item: Input, offer: Offer) -> Part | None:
    def read(path: Path) -> Part:
        before = local_entry(str(path))
        try:
            values = intake.reader().read_input(path, offer.granule, reader.settings)
        finally:
            # Whatever was read or refused, it may have been half of one file and half of another.
            if local_entry(str(path)).stamp != before.stamp:
                raise NotReadyError("it changed while it was being read")
        reader.check_origin(values)
        used = Used(
            offer.granule.kind,
            offer.entry.name,
            values_digest(values),
            float(values.attrs["coverage"]),
            *offer.tier,
            offer.entry.modified,
            "opsd_simulated" in values.attrs,
            values.attrs.get("license"),
        )
        return Part(offer.entry.url, used, values)

    return reader.read(item, read)


def keep_only(
    reader: FileReader, parts: Mapping[str, Part], kinds: Collection[str], why: str
) -> dict[str, Part]:
    """The parts of these kinds. The files of the others are passed over."""
    for kind in parts.keys() - set(kinds):
        reader.results[parts[kind].url] = FileResult(InputState.PASSED, why)
    return {kind: part for kind, part in parts.items() if kind in kinds}


def improves(parts: Mapping[str, Part], held: Mapping[str, Used]) -> bool:
    """Whether freshly read files differ from a scene's inputs, with none of them lacking or poorer."""
    is_whole = all(kind in parts and parts[kind].used.tier <= used.tier for kind, used in held.items())
    differs = any(kind not in held or part.used.digest != held[kind].digest for kind, part in parts.items())
    return is_whole and differs


def inputs_of(scene: xr.Dataset | None) -> dict[str, Used]:
    records = [] if scene is None else json.loads(scene.attrs["inputs"])
    return {record["kind"]: Used(**record) for record in records}


def make_scene(
    intake: Granules[Any],
    parts: Mapping[str, Part],
    previous: xr.Dataset | None,
    slot: SlotId,
    settings: PipelineSettings,
) -> xr.Dataset:
    values = {kind: part.values for kind, part in parts.items()}
    inputs = inputs_of(previous) | {kind: part.used for kind, part in parts.items()}
    chosen = intake.choose(inputs, settings)
    inputs = {kind: used for kind, used in inputs.items() if kind in chosen.kinds}
    scene = intake.reader().assemble(values, previous, slot.slot, settings)
    scene = scene.assign_attrs(
        pipeline=slot.pipeline,
        slot=format_time(slot.slot),
        inputs=json.dumps([asdict(inputs[kind]) for kind in sorted(inputs)]),
    )
    scene.attrs.pop("opsd_simulated", None)
    if any(used.simulated for used in inputs.values()):
        scene.attrs["opsd_simulated"] = "true"
    return scene


def shortfall(intake: Granules[Any], scene: xr.Dataset, settings: PipelineSettings) -> str:
    """How a scene falls short of one from complete input."""
    inputs = inputs_of(scene)
    if lacking := intake.choose(inputs, settings).lacking(inputs, needs_all=True):
        return f"without {', '.join(lacking)}"
    granules = (intake.identify(used.name, settings) for used in inputs.values())
    fallback = next((granule for granule in granules if granule and granule.fallback), None)
    return f"from the scan of {fallback.start:%H:%M}" if fallback else ""
