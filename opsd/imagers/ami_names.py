"""What a GK2A file's name says. The daemon's parent reads names, so no array library is imported here."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

# The widest first.
AREAS = ("fd", "ela", "ea", "la", "tp", "ko")
# Matched in lower case. A dot file is a download in progress.
_NAME = re.compile(
    r"(?:[^.].*)?(?P<identity>gk2a_ami_(?:le1b|le2)_(?P<content>[a-z\d]+)_(?P<area>[a-z]{2,3})\d{3}(?:ge|lc)_"
    r"(?P<start>2\d{11})\.nc)",
    re.ASCII,
)


@dataclass(frozen=True)
class AmiName:
    # The name without any prefix, in lower case.
    identity: str
    # A channel, or a Level 2 product.
    content: str
    area: str
    start: datetime


def parse_ami_name(name: str) -> AmiName | None:
    match = _NAME.fullmatch(name.lower())
    if match is None:
        return None
    try:
        start = datetime.strptime(match["start"], "%Y%m%d%H%M").replace(tzinfo=UTC)
    except ValueError:
        return None
    return AmiName(match["identity"], match["content"], match["area"], start)
