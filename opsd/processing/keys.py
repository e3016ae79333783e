"""The names of objects under a store's URL."""

from datetime import datetime

from opsd.pipelines import find_pipeline
from opsd.series import Series, SlotId

OWNER = "owner.json"
SCENES = "scenes/"
REVISIONS = "revisions/"
# These end the names of the notes that say why a revision was removed.
WITHDRAWN = ".withdrawn.json"
EXPIRED = ".expired.json"


def product_key(pipeline: str, station: str, slot: datetime) -> str:
    calendar = find_pipeline(pipeline).calendar
    folder = f"{Series(pipeline, station).name}/{slot.strftime(calendar.folder_pattern)}"
    return f"{folder}/{station or pipeline}_{calendar.label(slot)}.nc"


def scene_key(pipeline: str, station: str, slot: datetime) -> str:
    return SCENES + product_key(pipeline, station, slot)


def output_key(key: str, output: str) -> str:
    return f"{key.removesuffix('.nc')}.{output}"


def revision_key(key: str, revision: int) -> str:
    return f"{REVISIONS}{key.removesuffix('.nc')}_r{revision}.nc"


def note_key(key: str, revision: int, ending: str) -> str:
    return revision_key(key, revision).removesuffix(".nc") + ending


def control_key(pipeline: str) -> str:
    return f"control/{pipeline}.json"


def latest_key(series: Series) -> str:
    return f"{series.name}/latest.json"


def slot_of(key: str) -> SlotId | None:
    """The slot that a product's or scene's key names; None for any other key under a pipeline's prefix."""
    key = key.removeprefix(SCENES)
    name, folder, *_ = key.split("/")
    pipeline = find_pipeline(name)
    try:
        time = pipeline.calendar.from_label(key.removesuffix(".nc").rpartition("_")[2])
    except ValueError:
        return None
    slot = SlotId(name, folder if pipeline.has_stations else "", time)
    return slot if product_key(*slot) == key else None


def origin_of(kept: str) -> tuple[str, int]:
    """The product's key and the revision that a key under `revisions/` names."""
    stem, _, rest = kept.removeprefix(REVISIONS).rpartition("_r")
    return f"{stem}.nc", int(rest.partition(".")[0].partition("_")[0])
