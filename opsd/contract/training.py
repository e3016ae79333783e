"""What the modules of a pipeline's folder provide for training and evaluation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import ValidationError

from opsd.contract.serving import S_contra
from opsd.errors import UsageError
from opsd.settings.base import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import NDArray
    from xarray import Dataset

Options = TypeVar("Options", bound=Section)


@dataclass(frozen=True)
class Sample:
    """One slot's scene and its reference, each loaded when called for. Both can be pickled."""

    slot: datetime
    scene: Callable[[], "Dataset"]
    reference: Callable[[], "Dataset"]
    has_forecast: bool = False


@dataclass(frozen=True)
class Split:
    train: Sequence[Sample]
    validation: Sequence[Sample]
    test: Sequence[Sample]


@dataclass(frozen=True)
class TrainingJob:
    """What a fit or an evaluation may use besides its samples."""

    settings: Any
    # Survives a kill: checkpoints go here, and a second call resumes from them.
    work_dir: Path
    seed: int = 0
    # The user's `--set KEY=VALUE` pairs, checked by the module's own `Options` table.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Called with a stage's name, the steps done and the steps in all.
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    # Runs independent fits, in order, here or on a cluster: arguments and results travel by value.
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] = map


def parse_options(table: type[Options], given: Mapping[str, Any]) -> Options:
    try:
        return table.model_validate(dict(given))
    except ValidationError as error:
        problem = error.errors()[0]
        is_unknown = problem["type"] == "extra_forbidden"
        cause = f"unknown; choose from {', '.join(table.model_fields)}" if is_unknown else problem["msg"]
        raise UsageError(f"option {''.join(map(str, problem['loc'][:1]))}: {cause}") from None


@dataclass(frozen=True)
class Fitted:
    kind: str
    # JSON for the manifest's `details`.
    details: dict[str, Any]
    # Markdown for the model card: the method, and what validation chose.
    description: str
    # As in the manifest.
    surface: str | None = None
    reach_months: int = 0


@dataclass(frozen=True)
class Comparison:
    """One variable of one sample, as flat arrays of equal length with no missing values."""

    reference: "NDArray[Any]"
    predicted: "NDArray[Any]"
    baseline: "NDArray[Any]"
    # Given for an estimate whose place and intervals the site's scores decide.
    uncertainty: "NDArray[Any] | None" = None


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    note: str = ""


@dataclass(frozen=True)
class Report:
    """The first table is the main one. Figures are keyed by their captions."""

    tables: Sequence[ReportTable]
    figures: Mapping[str, "Figure"]


class References(Protocol[S_contra]):
    """`training/references.py`."""

    def match(
        self, files: Sequence[Path], slots: Iterable[datetime], settings: S_contra
    ) -> dict[datetime, Callable[[], "Dataset"]]:
        """A loader of the reference on the product's grid, for each slot that the files cover."""


class Training(Protocol):
    """`training/train.py`."""

    MIN_SAMPLES: int

    @property
    def Options(self) -> type[Section]:
        """What `--set` may change."""

    def split(self, samples: Sequence[Sample]) -> Split:
        """Divide by time alone, without loading anything."""

    def fit(
        self, train: Sequence[Sample], validation: Sequence[Sample], out: Path, job: TrainingJob
    ) -> Fitted:
        """Write the weights into the flat folder `out`. The same samples and seed give the same bytes."""


class Evaluation(Protocol[S_contra]):
    """`evaluation/evaluate.py`. Predictions go through `infer.infer`, so they are the daemon's."""

    BASELINE: str
    # The variables of `compare` as the report's tables call them, in words and with their units.
    LABELS: dict[str, str]

    def compare(
        self, sample: Sample, model: Any, settings: S_contra, product: "Dataset | None" = None
    ) -> dict[str, Comparison]:
        """Set a model, or the `product` that it published, beside baseline and reference, by variable.

        Two models are given the same points, so that the gate can pair their errors.
        """

    def evaluate(self, split: Split, model: Any, job: TrainingJob) -> Report:
        """Score the model on `split.test`. Rival models are fitted on the other two parts."""
