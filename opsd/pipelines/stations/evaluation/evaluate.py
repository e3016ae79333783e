"""Score a filler on artificial gaps, beside interpolation and the paper's eight models."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from opsd.contract.training import Comparison, Report, ReportTable, Sample, Split, TrainingJob
from opsd.errors import OpsdError
from opsd.learning.scores import Z90, Scores, coverage, scores
from opsd.pipelines.stations.evaluation.hidden_gaps import GAPS, hidden_hours
from opsd.pipelines.stations.training.history import histories
from opsd.pipelines.stations.training.options import Options
from opsd.pipelines.stations.variables import TARGETS, VARIABLES

if TYPE_CHECKING:
    from opsd.pipelines.stations.paper.fit_cascade import Selection

BASELINE = "straight line"
LABELS = {name: f"{VARIABLES[name].long_name}, {name} ({VARIABLES[name].units})" for name in TARGETS}
_NOTHING_TO_FIT = (
    "there are no other months to fit them to. An evaluation needs a longer archive, or a --from and "
    "--to that leave earlier months out; the report of a training never has them"
)
_OURS = "This model"
_CASES = {False: "one variable missing", True: "all variables missing"}


def compare(
    sample: Sample, model: Any, settings: Any, product: xr.Dataset | None = None
) -> dict[str, Comparison]:
    """Real gaps have no truth, so `product` cannot be scored: the model fills artificial ones instead."""
    hours = hidden_hours(sample.scene(), sample.slot, model, settings)
    return {
        str(name): Comparison(*(rows[column].to_numpy(float) for column in ("truth", "value", "line")))
        for name, rows in hours.groupby("variable")
    }


def evaluate(split: Split, model: Any, job: TrainingJob) -> Report:
    from opsd.pipelines.stations.evaluation.figures import figures

    options = Options(**job.options)
    scenes = [(sample.scene(), sample.slot) for sample in split.test]

    def score(filler: Any) -> pd.DataFrame:
        return pd.concat([hidden_hours(*scene, filler, job.settings) for scene in scenes], ignore_index=True)

    ours = score(model)
    if ours.empty:
        raise OpsdError("the held-out months hold no measurements; give another range")
    results = {
        _OURS: ours,
        "Straight line": ours.assign(value=ours["line"]),
        "Mean diurnal course": ours.assign(value=ours["course"]),
    }
    selections: dict[str, Selection] = {}
    stations = histories(split.train, split.validation) if options.rival_names else []
    cause = _NOTHING_TO_FIT
    if len(stations) == 1 and split.train and split.validation:
        from opsd.pipelines.stations.paper.fit_cascade import can_cascade, select_drivers
        from opsd.pipelines.stations.paper.rivals import fit_rivals

        cause = "they fill one variable from another, and the station has too few"
        if can_cascade(stations[0].training):
            cause = "it needs the xgboost extra"
            selections = select_drivers(stations[0].training, options, job)
            drivers = {name: selection.chosen for name, selection in selections.items()}
            results |= {name: score(rival) for name, rival in fit_rivals(stations[0], drivers, options, job)}

    names = [name for name in TARGETS if (ours["variable"] == name).any()]
    absent = [name for name in options.rival_names if name not in results]
    omission = f" Not compared: {', '.join(absent)}; {cause}." if absent else ""
    tables = [*_rankings(results, names, omission), _by_length(ours, names)]
    if selections:
        rows = [
            (LABELS.get(name, name), ", ".join(s.chosen), min(s.errors)) for name, s in selections.items()
        ]
        used = [name for name in VARIABLES if any(name in s.chosen for s in selections.values())]
        tables.append(
            ReportTable(
                "Drivers of the paper's models",
                ("Variable", "Best first", "Out-of-bag RMSE"),
                rows,
                _spelt_out(used),
            )
        )
    return Report(tables, figures(results, names, selections))


def _spelt_out(names: Iterable[str]) -> str:
    return "; ".join(f"{name} is {VARIABLES[name].long_name}" for name in names) + "."


def _score(hours: pd.DataFrame, name: str, outage: bool) -> Scores:
    rows = hours[(hours["variable"] == name) & (hours["outage"] == outage)]
    return scores(rows["value"].to_numpy(float), rows["truth"].to_numpy(float))


def _rankings(results: Mapping[str, pd.DataFrame], names: list[str], omission: str) -> Iterator[ReportTable]:
    gaps = ", ".join(f"{count} of {length} h" for length, count in GAPS.items())
    note = f" Every model fills the same gaps in each held-out month: {gaps}.{omission}"
    for outage, case in _CASES.items():
        scored = {model: [_score(hours, name, outage) for name in names] for model, hours in results.items()}
        for measure in ("rmse", "mae", "r2"):
            columns = [name if measure == "r2" else f"{name} ({VARIABLES[name].units})" for name in names]
            rows: list[Any] = [
                [model, *(float(getattr(s, measure)) for s in row)] for model, row in scored.items()
            ]
            yield ReportTable(
                f"{measure.upper()}, {case}", ["Model", *columns], rows, _spelt_out(names) + note
            )
            note = ""


def _by_length(hours: pd.DataFrame, names: list[str]) -> ReportTable:
    rows: list[list[Any]] = []
    for name in names:
        for (outage, length), part in hours[hours["variable"] == name].groupby(["outage", "length"]):
            truth, value, sigma = (part[column].to_numpy(float) for column in ("truth", "value", "sigma"))
            errors = [float(scores(part[x].to_numpy(float), truth).rmse) for x in ("value", "line", "course")]
            covered = float(100 * coverage(value, truth, Z90 * sigma)) if np.isfinite(sigma).any() else None
            rows.append([LABELS[name], _CASES[bool(outage)], f"{length} h", len(part), *errors, covered])
    columns = (
        "Variable",
        "Case",
        "Gap",
        "Hours",
        _OURS,
        "Straight line",
        "Diurnal course",
        "In 90 % interval (%)",
    )
    return ReportTable("RMSE and coverage by gap length", columns, rows)
