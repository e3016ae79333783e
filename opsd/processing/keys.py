"""The names of objects under a store's URL."""

from datetime import datetime

from opsd.pipelines import find_pipeline
from opsd.series import Series, SlotId

OWNER = "owner.json"
SCENES = "scenes/"
REVISIONS = "revisions/"
# Ends the name of the note that stands beside a withdrawn revision.
WITHDRAWN = ".withdrawn.json"


def product_key(pipeline: str, station: str, slot: datetime) -> str:
    calendar = find_pipeline(pipeline).calendar
    folder = f"{Series(pipeline, station).name}/{slot.strftime(calendar.folder_pattern)}"
    return f"{folder}/{station or pipeline}_{calendar.label(slot)}.nc"


def scene_key(pipeline: str, station: str, slot: datetime) -> str:
    return SCENES + product_key(pipeline, station, slot)


def revision_key(key: str, revision: int) -> str:
    return f"{REVISIONS}{key.removesuffix('.nc')}_r{revision}.nc"


def latest_key(series: Series) -> str:
    return f"{series.name}/latest.json"


def slot_of(key: str) -> SlotId:
    """The slot that a product's or scene's key names."""
    name, folder, *_ = key.removeprefix(SCENES).split("/")
    pipeline = find_pipeline(name)
    label = key.removesuffix(".nc").rpartition("_")[2]
    return SlotId(name, folder if pipeline.has_stations else "", pipeline.calendar.from_label(label))


def origin_of(kept: str) -> tuple[str, int]:
    """The product's key and the revision that a key under `revisions/` names."""
    stem, _, rest = kept.removeprefix(REVISIONS).rpartition("_r")
    return f"{stem}.nc", int(rest.partition(".")[0].partition("_")[0])
