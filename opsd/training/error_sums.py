"""Sums of errors, which pool over any number of samples in constant memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsd.contract.pipeline import Pipeline
from opsd.contract.training import Comparison, Sample, TrainingJob
from opsd.learning.scores import scores

# An hour's values are one piece, as they share their weather. A station's month is cut into this many.
PIECES_OF_A_MONTH = 16

# By variable: a row for each piece of a sample, with the columns of `Sums`.
ErrorSums = dict[str, NDArray[np.float64]]


class Sums(NamedTuple):
    values: Any
    signed: Any
    absolute: Any
    squared: Any
    baseline_squared: Any


def tally(comparisons: Mapping[str, Comparison], pieces: int = 1) -> ErrorSums:
    def sums(predicted: NDArray[Any], baseline: NDArray[Any], reference: NDArray[Any]) -> Sums:
        ours, theirs, count = scores(predicted, reference), scores(baseline, reference), len(reference)
        means = Sums(1, ours.bias, ours.mae, ours.rmse**2, theirs.rmse**2)
        return Sums(*(mean * count if count else 0.0 for mean in means))

    def rows(comparison: Comparison) -> list[Sums]:
        arrays = comparison.predicted, comparison.baseline, comparison.reference
        return list(map(sums, *(np.array_split(array, pieces) for array in arrays)))

    return {name: np.array(rows(c), np.float64) for name, c in comparisons.items() if len(c.reference)}


def tally_model(
    pipeline: Pipeline[Any], model: Any, samples: Sequence[Sample], job: TrainingJob, stage: str
) -> list[ErrorSums]:
    pieces = 1 if pipeline.calendar.is_subdaily else PIECES_OF_A_MONTH
    tallies = []
    for sample in samples:
        tallies.append(tally(pipeline.evaluation().compare(sample, model, job.settings), pieces))
        job.progress(stage, len(tallies), len(samples))
    return tallies


def pooled(tallies: Iterable[ErrorSums]) -> dict[str, dict[str, float]]:
    """Scores by variable, over all the samples' values."""
    totals: ErrorSums = {}
    for one in tallies:
        for name, rows in one.items():
            totals[name] = totals.get(name, 0) + rows.sum(axis=0)
    return {name: _scores(Sums(*total.tolist())) for name, total in totals.items()}


def _scores(sums: Sums) -> dict[str, float]:
    return {
        "rmse": (sums.squared / sums.values) ** 0.5,
        "mae": sums.absolute / sums.values,
        "bias": sums.signed / sums.values,
        "baseline_rmse": (sums.baseline_squared / sums.values) ** 0.5,
        "count": int(sums.values),
    }
