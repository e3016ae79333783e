"""The names of objects under a store's URL. A satellite pipeline has the station ""."""

from datetime import UTC, datetime

from opsd.errors import UsageError

OWNER = "owner.json"
# Ends the name of the note that stands beside a withdrawn revision.
WITHDRAWN = ".withdrawn.json"


def checked(key: str) -> str:
    if any(part in ("", ".", "..") for part in key.split("/")):
        raise UsageError(f"{key!r} would lie outside the store")
    return key


def product_prefix(pipeline: str, station: str) -> str:
    return f"{pipeline}/{station}/" if station else f"{pipeline}/"


def product_key(pipeline: str, station: str, slot: datetime) -> str:
    name = (
        f"{slot:%Y}/{station}_{slot:%Y%m}" if station else f"{slot:%Y/%m/%d}/{pipeline}_{slot:%Y%m%dT%H%M}Z"
    )
    return f"{product_prefix(pipeline, station)}{name}.nc"


def scene_key(pipeline: str, station: str, slot: datetime) -> str:
    return f"scenes/{product_key(pipeline, station, slot)}"


def revision_key(key: str, revision: int) -> str:
    return f"revisions/{key.removesuffix('.nc')}_r{revision}.nc"


def latest_key(pipeline: str, station: str) -> str:
    return f"{product_prefix(pipeline, station)}latest.json"


def slot_of(key: str) -> datetime:
    """The slot that a product's or scene's key names."""
    stamp = key.removesuffix(".nc").rpartition("_")[2]
    return datetime.strptime(stamp, "%Y%m%dT%H%MZ" if "T" in stamp else "%Y%m").replace(tzinfo=UTC)


def origin_of(kept: str) -> tuple[str, int]:
    """The product's key and the revision that a key under `revisions/` names."""
    stem, _, rest = kept.removeprefix("revisions/").rpartition("_r")
    return f"{stem}.nc", int(rest.partition(".")[0].partition("_")[0])
