"""Which GK2A files make an hour."""

import re
from datetime import UTC, datetime

from opsd.contract.pipeline import Granule, HourlySpec
from opsd.pipelines.profiles.settings import ProfileSettings

CHANNELS = ("sw038", "wv063", "wv069", "wv073", "ir087", "ir096", "ir105", "ir112", "ir123", "ir133")
CLOUD_MASK = "cld"
PROFILES = "tqprof"
# Matched in lower case. A dot file is a download in progress.
_NAME = re.compile(
    rf"(?:[^.].*)?(?P<identity>gk2a_ami_(?:le1b_(?P<channel>{'|'.join(CHANNELS)})"
    rf"|le2_(?P<product>{CLOUD_MASK}|{PROFILES}))_[a-z]{{2,3}}\d{{3}}(?:ge|lc)_(?P<hour>2\d{{9}})00\.nc)",
    re.ASCII,
)


def identify(name: str, settings: ProfileSettings) -> Granule | None:
    """Only files stamped on the hour serve. All coverages rank alike, so the order of the sources decides."""
    match = _NAME.fullmatch(name.lower())
    if match is None:
        return None
    try:
        slot = datetime.strptime(match["hour"], "%Y%m%d%H").replace(tzinfo=UTC)
    except ValueError:
        return None
    return Granule(match["channel"] or match["product"], match["identity"], slot, slot)


SPEC = HourlySpec(
    name="profiles",
    prepare_version=1,
    algorithm_version=1,
    scene_settings=frozenset({"south", "north", "west", "east"}),
    product_settings=frozenset(),
    needs_model=False,
    kinds=(*CHANNELS, CLOUD_MASK, PROFILES),
    required=(PROFILES,),
    identify=identify,
)
