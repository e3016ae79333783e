"""Which of an hour's files of one kind goes into its scene. No array library may be imported from here."""

from dataclasses import dataclass
from typing import Self

from opsd.contract.pipeline import Granule
from opsd.storage.sources import Entry

# A correction that masks a few bad pixels is not poorer input.
COVERAGE_SLACK = 0.02


@dataclass(frozen=True)
class Offer:
    """A file, what its name says, and the position of its source in the configuration."""

    entry: Entry
    granule: Granule
    source: int = 0

    @property
    def tier(self) -> tuple[float, int]:
        return self.granule.rank, self.source

    @property
    def order(self) -> tuple[float, int, float, str]:
        """The best tier first, and in it the oldest file, so that a correction comes last."""
        return *self.tier, self.entry.modified, self.granule.identity


@dataclass(frozen=True)
class Used:
    """What a scene records about one of its inputs."""

    kind: str
    name: str
    digest: str
    coverage: float
    rank: float
    source: int
    modified: float
    simulated: bool = False
    license: str | None = None

    @property
    def tier(self) -> tuple[float, int]:
        return self.rank, self.source

    def loses_to(self, other: Self) -> str | None:
        """Why this file may not take the place of `other` unasked; None if it may."""
        if self.digest == other.digest:
            return f"repeats {other.name}"
        if self.tier != other.tier:
            return f"ranks below {other.name}" if self.tier > other.tier else None
        if self.coverage < other.coverage - COVERAGE_SLACK:
            return f"covers less of the grid than {other.name}"
        is_wider = self.coverage > other.coverage + COVERAGE_SLACK
        if self.name != other.name and self.modified < other.modified and not is_wider:
            return f"is older than {other.name}"
        return None
