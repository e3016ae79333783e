"""The two ways in which a pipeline takes in files: as granules, or as tables that grow."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self

from opsd.contract.serving import S, S_contra
from opsd.series import UNDATED
from opsd.storage.sources import Entry

if TYPE_CHECKING:
    from xarray import Dataset

# A correction that masks a few bad pixels is not poorer input.
COVERAGE_SLACK = 0.02
# The kind of input that holds an hour's forecast.
FORECAST = "forecast"


@dataclass(frozen=True)
class Granule:
    """What a satellite file's name says about it."""

    kind: str
    # The same for every delivery of one file, whatever its prefix or letter case.
    identity: str
    start: datetime
    slot: datetime
    # Among one kind's files for a slot the lowest rank wins, then the earlier source.
    rank: float = 0
    # A fallback is used only once the slot's deadline has passed.
    fallback: bool = False


class Least(Enum):
    """The kinds of granule without which no scene is made."""

    ALL = auto()
    REQUIRED = auto()
    ANY = auto()


class Mode(Enum):
    """What granules do to the scene that their slot already has."""

    # New files improve it.
    ADD = auto()
    # It is stale. All files are read, and take its place if they improve on it.
    REFRESH = auto()
    # All files are read again. A kind whose file is gone stays as it is.
    REREAD = auto()
    # Nothing of it is kept.
    REPLACE = auto()

    @property
    def is_from_raw(self) -> bool:
        return self in (Mode.REREAD, Mode.REPLACE)


@dataclass(frozen=True)
class InputSet:
    """Kinds of file that make a scene together. Until its deadline a slot waits for all of them."""

    kinds: tuple[str, ...]
    required: tuple[str, ...]
    # Those of its kinds that are neither waited for nor missed.
    spare: tuple[str, ...] = ()

    def absent(self, present: Collection[str], needs_all: bool) -> list[str]:
        wanted = self.kinds if needs_all else self.required
        return [kind for kind in wanted if kind not in present and kind not in self.spare]

    def lacking(self, present: Collection[str], needs_all: bool) -> list[str]:
        """What a scene cannot be made without. A forecast makes up for any required kind."""
        stands_in = FORECAST in present and FORECAST in self.kinds and not needs_all
        return [] if stands_in else self.absent(present, needs_all)


class GranuleReader(Protocol[S_contra]):
    """`prepare.py` of a pipeline that takes granules."""

    def read_input(self, path: Path, granule: Granule, settings: S_contra) -> "Dataset":
        """Put one file on the product's grid, or raise BadInputError or NotReadyError.

        The attributes hold `coverage` (the valid share of the grid), and `opsd_simulated` and
        `license` where the file has them. The values are the input's digest.
        """

    def assemble(
        self, parts: Mapping[str, "Dataset"], previous: "Dataset | None", slot: datetime, settings: S_contra
    ) -> "Dataset":
        """Make a scene of what `read_input` gave, by kind. Other kinds stay as in `previous`.

        The parts and `previous` are all of one InputSet, unless `previous` shares only its forecast.
        """


@dataclass(frozen=True)
class Granules(Generic[S]):
    """Each file's name gives its slot, and the best file of each kind goes into that slot's scene."""

    grows: ClassVar[bool] = False

    # From a file's name. None for another product, or a scan that serves no slot.
    identify: Callable[[str, S], Granule | None]
    # The alternatives, best first. They share no kind but FORECAST, and a scene holds one of them only.
    input_sets: Callable[[S], Sequence[InputSet]]
    reader: Callable[[], GranuleReader[S]]

    def slot_of(self, name: str, settings: S) -> datetime | None:
        granule = self.identify(name, settings)
        return granule.slot if granule else None

    def choose(self, present: Collection[str], settings: S, needs_all: bool = False) -> InputSet:
        """The best set that lacks nothing or, if there is none, the one that has the most."""
        sets = self.input_sets(settings)
        fullest = max(sets, key=lambda one: sum(kind in present for kind in one.kinds))
        return next((one for one in sets if not one.absent(present, needs_all)), fullest)


@dataclass(frozen=True)
class Ingested:
    """What reading one table changed."""

    # The changed scenes only, by label.
    scenes: dict[str, "Dataset"]
    # JSON that the next ingest of this file gets back, so that it reads only what is new.
    cursor: dict[str, Any]
    # The slots whose product may have changed, margins included.
    months: frozenset[datetime]
    newest_observation: datetime | None = None
    notes: tuple[str, ...] = ()


class TableReader(Protocol[S_contra]):
    """`prepare.py` of a pipeline that takes tables. `scenes` is the series' archive, loaded on access."""

    def ingest(
        self,
        path: Path,
        origin: str,
        cursor: Mapping[str, Any],
        scenes: Mapping[str, "Dataset"],
        settings: S_contra,
        now: datetime | None = None,
        afresh: bool = False,
    ) -> Ingested:
        """Read a new, grown or rewritten file, or raise BadInputError. `origin` names it for good.

        With `afresh`, all of it is read, even what the cursor has seen.
        """

    def forget(self, name: str, undo: bool, scenes: Mapping[str, "Dataset"], settings: S_contra) -> Ingested:
        """Take out the rows of the files of this name or path, or put them back. BadInputError if none."""

    def merge(
        self, scene: "Dataset", label: str, scenes: Mapping[str, "Dataset"], settings: S_contra
    ) -> Ingested:
        """Add to `scenes[label]` whatever another copy of that scene has, and it lacks."""


@dataclass(frozen=True)
class Tables(Generic[S]):
    """Files grow, and hold rows of any time. Their scenes are the only copy of those rows that lasts."""

    grows: ClassVar[bool] = True

    reader: Callable[[], TableReader[S]]

    def slot_of(self, name: str, settings: S) -> datetime:
        return UNDATED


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
