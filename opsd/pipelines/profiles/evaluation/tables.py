"""The tables of the evaluation report."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsd.contract.training import ReportTable
from opsd.learning.scores import block_bootstrap, scores
from opsd.pipelines.profiles.columns import FEATURES
from opsd.pipelines.profiles.evaluation.held_out import DERIVED, EVERY, LAYERS, SYMBOLS, Trial
from opsd.pipelines.profiles.training.matchups import MIN_CAPE
from opsd.science.grids import PRESSURE_LEVELS

_BIAS = "Bias is published minus reference."
_SYMBOLS = "T is temperature, Q the mixing ratio and RH relative humidity."
# With fewer months than this, days are resampled instead.
_MIN_MONTHS = 6


def tables(analysis: Trial, soundings: Trial | None, shap: NDArray[Any] | None) -> Iterator[ReportTable]:
    yield _by_layer_and_sky(analysis)
    yield _derived(analysis)
    for trial in filter(None, (analysis, soundings)):
        yield _by_layer(trial)
        yield _intervals(trial)
        levels = [(f"{p:g}", EVERY, p == PRESSURE_LEVELS) for p in PRESSURE_LEVELS[::-1]]
        yield _before_and_after(trial, "level (hPa)", levels)
        for key in ("sky", "surface", "year", "season", "local solar hour", "station"):
            if groups := [(label, where, EVERY) for label, where in trial.groups(key)]:
                yield _before_and_after(trial, key, groups)
    if shap is not None:
        for symbol, values in zip(SYMBOLS, shap, strict=True):
            rows = [[f"{p:g}", *_cells(row)] for p, row in zip(PRESSURE_LEVELS, values, strict=True)]
            yield ReportTable(
                f"Mean absolute SHAP value, LightGBM, {symbol}",
                ["Level (hPa)", *FEATURES],
                rows[::-1],
                f"Each input's contribution, in the unit of the title. {_SYMBOLS}",
            )


def _cells(values: Any) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in np.ravel(values).tolist()]


def _by_layer_and_sky(trial: Trial) -> ReportTable:
    skies = {"all": EVERY, **{sky: trial.keys["sky"] == sky for sky in ("clear", "cloudy")}}
    rows = [
        [
            layer,
            result,
            *_cells(np.transpose([trial.score(result, where, levels).rmse for where in skies.values()])),
        ]
        for layer, levels in LAYERS.items()
        for result in trial.results
    ]
    found = trial.matchups
    return ReportTable(
        f"RMSE against {trial.against} by layer and sky",
        ["Layer (hPa)", "Profiles", *(f"{symbol} {sky}" for symbol in SYMBOLS for sky in skies)],
        rows,
        f"{len(found):,} random columns from {np.unique(found.time).size:,} held-out hours, as published. "
        f"A level on a boundary counts in the lower layer. {_SYMBOLS}",
    )


def _by_layer(trial: Trial) -> ReportTable:
    rows = []
    for layer, levels in LAYERS.items():
        for result in trial.results:
            score = trial.score(result, levels=levels)
            rows.append([layer, result, *_cells(np.c_[score.bias, score.rmse])])
    columns = [
        "Layer (hPa)",
        "Profiles",
        *(f"{symbol} {name}" for symbol in SYMBOLS for name in ("bias", "RMSE")),
    ]
    note = f"{len(trial.matchups):,} columns. {_SYMBOLS} {_BIAS}"
    return ReportTable(f"Bias and RMSE against {trial.against} by layer", columns, rows, note)


def _before_and_after(trial: Trial, key: str, groups: Iterable[tuple[str, Any, Any]]) -> ReportTable:
    rows = []
    for label, where, levels in groups:
        before, after = (trial.score(result, where, levels) for result in ("unrefined", trial.model))
        cells = _cells(np.c_[before.bias, after.bias, before.rmse, after.rmse])
        rows.append([label, int(after.count[0]), *cells])
    names = [
        f"{s} {score} {when}" for s in SYMBOLS for score in ("bias", "RMSE") for when in ("before", "after")
    ]
    return ReportTable(
        f"Before and after {trial.model}, against {trial.against}, by {key}",
        [key[0].upper() + key[1:], "T values", *names],
        rows,
        f"{_SYMBOLS} {_BIAS}",
    )


def _intervals(trial: Trial) -> ReportTable:
    unit = "month" if np.unique(trial.keys["month"]).size >= _MIN_MONTHS else "day"
    blocks = [where for _, where in trial.groups(unit)]
    # Squared errors and counts, by block, variable and level.
    sums = {}
    for result in trial.results.keys() - {"ERA5"}:
        each = [trial.score(result, where, axis=2) for where in blocks]
        sums[result] = np.nan_to_num([[s.rmse**2 * s.count, s.count] for s in each])

    def change(means: NDArray[Any]) -> NDArray[Any]:
        rmse = np.sqrt(means[:, :, 0] / means[:, :, 1])
        return rmse[:, 1] - rmse[:, 0]

    rows = []
    for layer, levels in LAYERS.items():
        for result in [name for name in trial.results if name in sums][1:]:
            pair = np.stack([sums["unrefined"], sums[result]], axis=1)[..., levels].sum(axis=-1)
            interval = np.array(block_bootstrap(pair, change, block=1))
            if len(blocks) < 2:
                interval[1:] = np.nan
            rows.append([layer, result, *_cells(interval.T)])
    return ReportTable(
        f"Change in RMSE against {trial.against}, with 95 % intervals",
        ["Layer (hPa)", "Profiles", *(f"{s} {part}" for s in SYMBOLS for part in ("change", "low", "high"))],
        rows,
        f"Refined minus unrefined: below zero is better. Block bootstrap over {len(blocks)} {unit}s. "
        f"{_SYMBOLS}",
    )


def _derived(trial: Trial) -> ReportTable:
    groups = [("all", EVERY), *trial.groups("surface"), *trial.groups("season")]
    rows = []
    for label, where in groups:
        for result in trial.results:
            row: list[Any] = [label, result]
            for reference, results in trial.derived.values():
                score = scores(results[result][where], reference[where])
                row += [*_cells([score.bias, score.rmse]), score.count]
            rows.append(row)
    return ReportTable(
        f"TPW and CAPE as published, against {trial.against}",
        [
            "Columns",
            "Profiles",
            *(f"{name} {s}" for name in DERIVED.values() for s in ("bias", "RMSE", "count")),
        ],
        rows,
        "TPW is total precipitable water, and CAPE convective available potential energy. "
        f"CAPE counts where the reference's exceeds {MIN_CAPE} J/kg. The reference is lifted by the same "
        f"code, from its own surface pressure where it has one. {_BIAS}",
    )
