"""The gate: does a candidate beat the baseline and the active models, beyond chance?

The test is on the geometric mean, over the variables, of the candidate's RMSE over its rival's. Both are
resampled in the same runs of consecutive held-out pieces, days long, because errors persist with the weather.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from opsd.contract.training import Sample, TrainingJob
from opsd.learning.scores import block_bootstrap
from opsd.pipelines import find_pipeline, load_verified
from opsd.registry.bundle import BadBundleError, Bundle
from opsd.registry.verdict import Contest, Ratio, Verdict
from opsd.training.error_sums import ErrorSums, Sums, tally_model

MIN_PIECES = 8
# A variable may be this much worse than the rival's, beyond chance, if the others make up for it.
TOLERATED_RATIO = 1.02


def judge(
    candidate: Bundle,
    rivals: Sequence[Bundle],
    samples: Sequence[Sample],
    tallies: Sequence[ErrorSums],
    job: TrainingJob,
    now: datetime,
    station: str = "",
) -> Verdict:
    """`tallies` are the candidate's errors on `samples`, which are in time order."""
    pipeline = find_pipeline(candidate.manifest.pipeline)
    fresh = [
        (sample, ours)
        for sample, ours in zip(samples, tallies, strict=True)
        if not candidate.manifest.has_seen(sample.slot, station)
    ]

    def against(
        name: str, pairs: list[tuple[Sample, ErrorSums]], theirs: list[ErrorSums] | None = None
    ) -> Contest:
        days = len({sample.slot.date() for sample, _ in pairs}) if pipeline.calendar.is_subdaily else None
        return contest(name, [ours for _, ours in pairs], theirs, days)

    baseline = against(f"the baseline ({pipeline.evaluation().BASELINE})", fresh)
    contests = []
    for rival in rivals:
        unseen = [pair for pair in fresh if not rival.manifest.has_seen(pair[0].slot, station)]
        # Where there is enough, the rival defends its own months.
        at_home = [pair for pair in unseen if pair[0].slot.month in rival.manifest.validity.months]
        pairs = at_home if len(at_home) >= MIN_PIECES else unseen
        try:
            rival.verify()
            model = pipeline.serving().load_model(rival)
        except BadBundleError:
            # It cannot serve, so there is nothing to beat.
            contests.append(Contest(rival=rival.id, samples=0))
            continue
        theirs = tally_model(pipeline, model, [sample for sample, _ in pairs], job, f"scoring {rival.id}")
        contests.append(against(rival.id, pairs, theirs))
    imagery = None
    if blinded := pipeline.without_imagery(load_verified(candidate)):
        theirs = tally_model(
            pipeline, blinded, [sample for sample, _ in fresh], job, "scoring it without imagery"
        )
        imagery = against("itself without the imagery", fresh, theirs)
    labels = pipeline.evaluation().LABELS
    return Verdict(judged=now, baseline=baseline, models=tuple(contests), imagery=imagery, labels=labels)


def contest(
    rival: str, ours: Sequence[ErrorSums], theirs: Sequence[ErrorSums] | None = None, days: int | None = None
) -> Contest:
    """Set the candidate beside another model, or beside the baseline in its own tallies.

    `days` is the number of days that hourly samples fall on.
    """
    names, squares = _paired_squares(ours, theirs)
    pieces = len(squares)
    if pieces < MIN_PIECES or days == 1:
        span = " of one day" if days == 1 else ""
        cause = f"too little data is new to both it and {rival}: {len(ours)} samples{span}"
        return Contest(rival=rival, samples=len(ours), objection=cause)
    # Blocks of one day would let a spell of luck pass several times too often.
    blocks = min(days, max(round(days**0.5), 3), pieces) if days else round(pieces**0.5)
    block = pieces // blocks
    logs = np.array(block_bootstrap(squares, _log_ratios, block=block))
    with np.errstate(over="ignore"):
        interval = np.exp(logs[0] + (logs - logs[0]) * _widening(round(pieces / block)))
    totals = squares.sum(axis=0)
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(totals[:, :2] / totals[:, 2:])
    variables = {name: _ratio(*interval[:, index], *errors[index]) for index, name in enumerate(names)}
    overall = _ratio(*interval[:, -1])
    worse = [name for name, ratio in variables.items() if ratio.low is None or ratio.low > TOLERATED_RATIO]
    objection = None
    if overall.high is None or overall.high >= 1:
        objection = f"it does not beat {rival}: RMSE ratio {overall.describe()}"
    elif worse:
        objection = f"it is worse than {rival} for {', '.join(worse)}"
    return Contest(rival=rival, samples=len(ours), overall=overall, variables=variables, objection=objection)


def _ratio(*values: float) -> Ratio:
    named = zip(Ratio.model_fields, values, strict=False)
    return Ratio(**{name: value for name, value in named if np.isfinite(value)})


def _paired_squares(
    ours: Sequence[ErrorSums], theirs: Sequence[ErrorSums] | None
) -> tuple[list[str], NDArray[Any]]:
    """By piece and variable: the candidate's and the rival's sums of squared errors, and their count."""
    names = list(dict.fromkeys(name for one in ours for name in one))
    parts = [np.zeros((0, len(names), 3))]
    for index, one in enumerate(ours):
        part = np.zeros((max(map(len, one.values()), default=0), len(names), 3))
        for name, rows in one.items():
            sums = Sums(*rows.T)
            if theirs is None:
                part[:, names.index(name)] = np.c_[sums.squared, sums.baseline_squared, sums.values]
            elif name in theirs[index]:
                other = Sums(*theirs[index][name].T)
                # Means, should the two have been given different numbers of points after all.
                scaled = other.squared * sums.values / np.maximum(other.values, 1)
                is_paired = other.values > 0
                part[:, names.index(name)] = np.c_[sums.squared * is_paired, scaled, sums.values * is_paired]
        parts.append(part)
    squares = np.concatenate(parts)
    return names, squares[squares[..., :2].any(axis=(1, 2))]


def _log_ratios(means: NDArray[Any]) -> NDArray[Any]:
    """The logarithm of each variable's RMSE ratio, then their mean. Where neither errs, they tie."""
    tiny = 1e-30
    logs = 0.5 * np.log((means[..., 0] + tiny) / (means[..., 1] + tiny))
    return np.c_[logs, logs.mean(axis=-1)]


def _widening(blocks: int) -> float:
    """A bootstrap of few blocks is too sure of itself, by as much as the normal law is beside Student's."""
    return (blocks / (blocks - 1)) ** 0.5 * stdtrit(blocks - 1, 0.975) / ndtri(0.975)
