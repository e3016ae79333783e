"""Gap-filling error on real stations: `python -m benchmarks.accuracy.stations FOLDER [RUN...]`.

Each variable gets 2000, 600, 300 and 100 random gaps of 1 h, 6 h, 24 h and 7 d in a test year. Each is hidden
on its own, alone or with every other variable, and real gaps stay. FOLDER keeps models and scores, so a
second call only prints the tables. No model here has seen any test year, at any station.
"""

import json
import sys
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from opsd.contract.training import TrainingJob
from opsd.learning.scores import Z90
from opsd.pipelines.stations.filling.filler import load_filler
from opsd.pipelines.stations.filling.record import Gap, Record, mean_diurnal_course, straight_line
from opsd.pipelines.stations.training import train
from opsd.pipelines.stations.training.history import month_hours
from opsd.pipelines.stations.variables import TARGETS
from opsd.registry.bundle import MANIFEST, Manifest, Validity, open_bundle, seal_bundle
from scripts.build_stations_model import PRETRAINING, SETTINGS, pretraining_months
from scripts.station_corpus import SITES, month_samples, read_station

GAPS = {1: 2000, 6: 600, 24: 300, 168: 100}
TEST_YEARS = {"US-Tw3": 2017, "US-ARM": 2012, "Tucson": 2024, "BellaVista": 2024}
NEIGHBOURS = {"BellaVista": "Proviantdepot"}
# Enough steps that the paper's model gets the CPU time of the default filler's pretraining and fitting.
PAPER_STEPS = {"US-Tw3": 7000, "US-ARM": 14000}
# RMSE of LightGBM on covariates and the gap's edges ("LGBM+"), measured apart from opsd by this protocol
# with other random gaps. By site, variable and outage; for 1 h, 6 h, 24 h and 7 d.
LIGHTGBM = {
    ("US-Tw3", "Ta"): [(0.38, 0.68, 0.97, 1.40), (0.46, 0.90, 1.61, 2.89)],
    ("US-Tw3", "RH"): [(2.09, 3.55, 5.46, 7.63), (2.67, 5.15, 8.31, 11.80)],
    ("US-Tw3", "WS"): [(0.50, 0.71, 0.99, 1.20), (0.58, 0.96, 1.46, 1.90)],
    ("US-Tw3", "SWC"): [(0.24, 0.32, 0.59, 1.57), (0.20, 0.26, 0.61, 1.70)],
    ("US-Tw3", "Ts"): [(0.17, 0.33, 0.60, 1.02), (0.19, 0.42, 0.87, 1.72)],
    ("US-Tw3", "Rn"): [(13.7, 17.8, 21.7, 26.7), (24.8, 34.4, 39.8, 51.9)],
    ("US-ARM", "WS"): [(0.59, 0.92, 1.31, 1.90), (0.61, 1.08, 1.67, 2.64)],
    ("US-ARM", "SWC"): [(0.30, 0.77, 1.66, 1.74), (0.34, 0.81, 1.67, 2.10)],
    ("US-ARM", "Rn"): [(18.1, 23.7, 27.7, 33.9), (27.8, 43.9, 58.3, 73.0)],
}
RUNS = (
    "unseen:US-Tw3", "fitted:US-Tw3", "paper:US-Tw3", "fitted:US-ARM", "paper:US-ARM",
    "unseen:Tucson", "unseen:BellaVista",
)  # fmt: skip
CELL = ["variable", "outage", "length"]


@cache
def station(site):
    # LGBM+ was given no temperature at US-ARM, so no model here gets the sonic one.
    return read_station(site).drop_vars(["Ta"] if site == "US-ARM" else [])


def pretraining_without(site):
    """The bundled model's training and validation months, less those of a site and its neighbour."""
    months = {name: pretraining_months(name) for name in SITES}
    split = train.split([month for own in months.values() for month in own])
    excluded = {*months[site], *months.get(NEIGHBOURS.get(site), ())}
    return [[month for month in part if month not in excluded] for part in (split.train, split.validation)]


def model(folder, method, site):
    """The bundle of one run, trained now unless the folder has it."""
    out = folder / f"{method}-{site}"
    if (out / MANIFEST).exists():
        return open_bundle(out)
    if method == "unseen":
        (training, validation), options = pretraining_without(site), PRETRAINING
    else:
        earlier = [month for month in month_samples(station(site)) if month.slot.year < TEST_YEARS[site]]
        training, validation = train.set_aside(earlier)
        if method == "paper":
            options = {"kind": "transformer-cnn", "steps": PAPER_STEPS[site], "validation_gaps": 500}
        else:
            options = {"start": str(model(folder, "unseen", "US-Tw3").path)}
    if seen := {month.slot.year for month in [*training, *validation]} & set(TEST_YEARS.values()):
        raise ValueError(f"{method}:{site} would be trained on the test year {min(seen)}")
    out.mkdir(parents=True, exist_ok=True)
    start = time.process_time()
    fitted = train.fit(training, validation, out, TrainingJob(SETTINGS, folder / "work", options=options))
    print(f"{method} {site}: trained in {time.process_time() - start:.0f} s of CPU", flush=True)
    return seal_bundle(
        out, Manifest(pipeline="stations", kind=fitted.kind, validity=Validity(), details=fitted.details)
    )


def hide_and_fill(filler, record, gap, outage):
    """Rows of truth, fill, sigma, straight line and diurnal course; None if nothing measured was hidden."""
    window, gap = record.window(gap)
    values = window.values[gap.target]
    hours = gap.hours[~np.isnan(values[gap.hours])]
    truth = values[hours]
    window.values[slice(None) if outage else gap.target, gap.start : gap.stop] = np.nan
    known = np.flatnonzero(~np.isnan(values))
    after = np.searchsorted(known, gap.start)
    if not len(hours) or after in (0, len(known)):
        return None
    # The filler sees the whole gap, with any real one that it touches.
    whole = Gap(gap.target, int(known[after - 1]) + 1, int(known[after]))
    if whole.stop - whole.start > 336:
        return None
    filled = np.array(next(filler.fill_gaps(window, [whole])))[:, hours - whole.start]
    return np.vstack([truth, filled, straight_line(values, hours), mean_diurnal_course(values, hours)])


def score(filler, site):
    record, year = Record.from_scene(station(site)), TEST_YEARS[site]
    first, last = (month_hours(record, datetime(y, 1, 1, tzinfo=UTC)).start for y in (year, year + 1))
    for target, name in enumerate(TARGETS):
        if name not in station(site):
            continue
        for length, count in GAPS.items():
            starts = np.random.default_rng([target, length]).integers(
                first, min(last, len(record)) - length, count
            )
            for outage in (False, True):
                tried = [
                    hide_and_fill(filler, record, Gap(target, s, s + length), outage) for s in starts.tolist()
                ]
                truth, value, sigma, line, course = np.hstack([rows for rows in tried if rows is not None])
                estimates = {"rmse": value, "line": line, "course": course}
                errors = {key: float(np.sqrt(np.mean((x - truth) ** 2))) for key, x in estimates.items()}
                covered = float(np.mean(np.abs(value - truth) <= Z90 * sigma))
                cell = dict(zip(CELL, (name, outage, length), strict=True))
                yield cell | errors | {"hours": len(truth), "coverage": covered}


def results(folder, run):
    method, site = run.split(":")
    file = folder / f"{method}-{site}.json"
    if not file.exists():
        file.write_text(json.dumps(list(score(load_filler(model(folder, method, site)), site))))
    return pd.DataFrame(json.loads(file.read_text())).set_index(CELL).sort_index()


def summary(ratios):
    """Geometric means without SWC: one variable missing, then outages."""
    means = np.exp(np.log(ratios.drop("SWC", errors="ignore")).groupby("outage").mean())
    return f"{means[False]:.3f} alone, {means[True]:.3f} in outages"


def report(folder, run):
    (method, site), table = run.split(":"), results(folder, run)
    print(f"\n## {run}\n{table.round(3).to_string()}")
    if method == "paper":
        ratios = results(folder, f"fitted:{site}")["rmse"] / table["rmse"]
        print("Fitted over the paper's model:", summary(ratios))
        return
    print(
        "Over the better of line and course:", summary(table["rmse"] / table[["line", "course"]].min(axis=1))
    )
    if site in ("US-Tw3", "US-ARM"):
        theirs = [LIGHTGBM[site, v][outage][list(GAPS).index(length)] for v, outage, length in table.index]
        print("Over LGBM+:", summary(table["rmse"] / theirs))
        print("Over LGBM+, without Rn:", summary((table["rmse"] / theirs).drop("Rn")))
    if "SWC" in table.index:
        print(f"SWC over the straight line, at worst: {(table['rmse'] / table['line'])['SWC'].max():.3f}")
    print("Coverage by gap length:", table["coverage"].groupby("length").mean().round(3).to_dict())
    print(
        f"Coverage of single rows: {table['coverage'].min():.3f} to {table['coverage'].max():.3f}", flush=True
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or RUNS:
        report(Path(sys.argv[1]), name)
