"""The scores of several models' fields against one reference, and the report's tables of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from opsd.contract.training import ReportTable
from opsd.learning.scores import Z90, Scores, block_bootstrap, coverage, scores
from opsd.pipelines.tropopause.fields import Floats, meridional_gradient
from opsd.pipelines.tropopause.model.samples import Stack
from opsd.science.grids import Grid

OURS = "This model"
CLIMATOLOGY = "Climatology"
FOREST = "Random forest"
CORRIDOR = "30°N, 90-104°E"
_BIAS = "MAE is the mean absolute error, R the correlation, and bias predicted minus reference."


@dataclass(frozen=True)
class Skill:
    """One model's scores for one quantity."""

    by_scene: Scores
    by_cell: Scores

    @classmethod
    def of(cls, predicted: Floats, reference: Floats) -> Self:
        return cls(scores(predicted, reference, (1, 2)), scores(predicted, reference, 0))


Skills = Mapping[str, Skill]
Rows = list[list[str | float]]


def assess(fields: Mapping[str, Floats], reference: Floats) -> tuple[Skills, Skills]:
    """Each model's skill in pressure, and in its meridional gradient."""
    gradient = meridional_gradient(reference)
    return (
        {name: Skill.of(field, reference) for name, field in fields.items()},
        {name: Skill.of(meridional_gradient(field), gradient) for name, field in fields.items()},
    )


def corridor_gradient(pressure: Floats, grid: Grid) -> Floats:
    """The gradient by scene and cell of the paper's corridor. Another box may have no cell in it."""
    cells = np.outer(grid.lat == 30, (grid.lon >= 90) & (grid.lon <= 104))
    return meridional_gradient(pressure)[:, cells]


def main_table(pressure: Skills, gradient: Skills, note: str) -> ReportTable:
    columns = ["Model", "MAE (hPa)", "RMSE (hPa)", "R", "Bias (hPa)", "Gradient MAE (hPa/km)"]
    rows: Rows = [
        [name, *_means(skill.by_scene), _mean(gradient[name].by_scene.mae)]
        for name, skill in pressure.items()
    ]
    return ReportTable(
        "Tropopause pressure on held-out scenes",
        columns,
        rows,
        f"Means of each scene's score. {_BIAS} {note}",
    )


def skill_table(title: str, unit: str, by_model: Mapping[str, Scores], note: str) -> ReportTable:
    """Mean scores, and the paper's rates of improvement on the random forest if there is one."""
    base = FOREST if FOREST in by_model else CLIMATOLOGY
    columns = ["Model", f"MAE ({unit})", f"RMSE ({unit})", "R", f"Bias ({unit})"]
    columns += [f"{name} gain (%)" for name in ("MAE", "RMSE", "R")]
    mae, rmse, r, _ = np.array(_means(by_model[base]))
    rows: Rows = []
    for name, score in by_model.items():
        means = _means(score)
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = 100 * np.array([1 - means[0] / mae, 1 - means[1] / rmse, (means[2] - r) / abs(r)])
        rows.append([name, *means, *gains.tolist()])
    return ReportTable(title, columns, rows, f"{note} Gains are over: {base.lower()}. {_BIAS}")


def margin_table(pressure: Skills, gradient: Skills) -> ReportTable:
    def margin(skills: Skills, rival: str) -> list[float]:
        pairs = np.c_[skills[OURS].by_scene.mae, skills[rival].by_scene.mae]
        pairs = pairs[~np.isnan(pairs).any(axis=1)]
        return list(block_bootstrap(pairs, lambda means: 100 * (1 - means[:, 0] / means[:, 1])))

    return ReportTable(
        "Margins of this model",
        ["Over", "MAE lower by (%)", "from", "to", "Gradient MAE lower by (%)", "from", "to"],
        [[name, *margin(pressure, name), *margin(gradient, name)] for name in pressure if name != OURS],
        "95 % intervals, by a bootstrap of runs of consecutive scenes.",
    )


def month_table(test: Stack, pressure: Floats, uncertainty: Floats, usual: Floats) -> ReportTable:
    months = test.imagery.times.astype("datetime64[M]").astype(int) % 12 + 1
    periods = {"All": months > 0} | {f"Month {month}": months == month for month in np.unique(months)}
    rows: Rows = [
        [
            name,
            int(chosen.sum()),
            *(scores(field[chosen], test.pressure[chosen]).mae for field in (pressure, usual)),
            100 * coverage(pressure[chosen], test.pressure[chosen], Z90 * uncertainty[chosen]),
            _mean(2 * Z90 * uncertainty[chosen]),
        ]
        for name, chosen in periods.items()
    ]
    columns = ["Period", "Scenes", "MAE (hPa)", "Climatology's MAE (hPa)", "Coverage (%)", "Mean width (hPa)"]
    return ReportTable("This model's 90 % intervals", columns, rows)


def importance_table(increases: Mapping[str, float]) -> ReportTable:
    largest = max(increases.values())
    return ReportTable(
        "Importance of the inputs",
        ["Input", "Increase in MAE (hPa)", "Relative"],
        [[name, value, value / largest if largest > 0 else None] for name, value in increases.items()],
        "Each input in turn is replaced by its mean. That also upsets the differences between channels, "
        "so the increase is more than a model trained without it would lose.",
    )


def _means(score: Scores) -> list[float]:
    return [_mean(values) for values in (score.mae, score.rmse, score.r, score.bias)]


def _mean(values: Floats) -> float:
    finite = np.asarray(values)[np.isfinite(values)]
    return float(finite.mean()) if finite.size else np.nan
