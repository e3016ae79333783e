"""The bundled model's card."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from opsd.pipelines.tropopause.estimates import DRIFT_WIDENING
from opsd.pipelines.tropopause.model.interface import Imagery
from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from scripts.pretraining import real_scenes, scoring
from scripts.pretraining.corpus import BIAS, NOISE, Belt

_CASES = {
    scoring.WIDE: "Boxes of 45 x 90 degrees",
    scoring.SMALL: "Boxes of the default size",
    scoring.TIBET: "Tibet",
    scoring.MISCALIBRATED: "Wide, with 10 K of error in one channel",
}
_REAL = {
    "FY-4B": "FY-4B, the default box, 2025-02-26 07:00",
    "GK2A": "GK2A, a typhoon, 2023-08-09 00:34",
    "FY-4A": "FY-4A, one point through 2021",
}
_SCORES = (
    "MAE (hPa) | Climatology's | Lower by | Gradient MAE (hPa/km) | Climatology's | In the 90 % interval"
)

_CARD = """\
# Model card: tropopause (pretrained)

It estimates the pressure of GFS's 2-PVU surface from one scan of FY-4A, FY-4B or GK2A, in any box and month.

- **It has never seen a real radiance.** It learnt from radiances that were computed from real GFS states,
  and the scores below are on computed radiances too. Errors on real scenes will be larger.
- **No summer monsoon state was among them.** The six runs fall in September to March. The southern
  hemisphere, mirrored and moved by half a year, stands in for the other months, and has nothing like summer
  over Tibet.
- So every product carries the flag `unverified`.

## Method

An Att-ResUNet_DEM of {weights:,} weights, trained for {steps:,} steps on {draws} draws of each hemisphere of
seven states. [The manual](../../docs/tropopause.md#the-bundled-model) has the method.

## Scores on held-out runs (computed radiances)

Each GFS run is left out in turn, both hemispheres together, and scored from 20 to 50 degrees at its own 2.5
degrees. The radiances have {noise} K of noise, {bias:g} K of bias in each channel, and every perturbation of
training but the added plateaus. Climatology is latitude times one annual harmonic, fitted to the other runs.
The method was chosen on the five older runs. Each run's intervals are scaled on the other older runs.

| Case | Imager | {scores} | Flagged as drift |
|---|---|--:|--:|--:|--:|--:|--:|--:|
{cases}

A small box shows less of the weather round it. Tibet has 84 cells a state, so its figures are rough. Where
`drift` is flagged the interval is {widening} times as wide.

By run, on the wide boxes, as a mean over the imagers:

| Run | {scores} |
|---|--:|--:|--:|--:|--:|--:|
{runs}

## Real measurements

They have no labels, and were not trained on. The channels are whitened, and a cell is inside the training
data if its nearest training point is no farther than that of 99 % of a held-out run's points, all without
noise. An error in the carbon dioxide or the ozone channel looks much like other weather, and often passes.

| Measurements | Inside, by held-out run | With each channel 10 K up | Flagged as drift | With each 10 K up |
|---|---|---|--:|---|
{real}

Over every pattern of 1 K up or down in each channel, the map moves on average by at most {shifts}.

## Rebuild

```sh
micromamba create -p libradtran -c conda-forge --no-deps rubin-libradtran
python -m scripts.build_tropopause_model --data DATA --tables libradtran/share/libRadtran/data
```

`DATA` holds the files that [the credits](../../docs/credits.md) list. It takes about half a CPU-hour.

## Credits

GFS states: NOAA NCEP, public domain. Spectroscopy and cloud optics: libRadtran 2.0.6 (Emde et al. 2016;
Gasteiger et al. 2014), none of whose tables ship. Responses: NSMC for FY-4A, JMA for Himawari-8. The real
measurements are CMA/NSMC's and KMA/NMSC's.
"""


def model_card(
    model: PretrainedModel, cells: pd.DataFrame, belts: Sequence[Belt], real: Sequence[Imagery], steps: int
) -> str:
    by_case = scoring.summary(cells, ["case", "satellite"])
    cases = [
        f"| {_CASES[case]} | {satellite} | {scores_row(row)} | {row['drifted']:.1%} |"
        for (case, satellite), row in by_case.iterrows()
    ]
    by_run = scoring.summary(cells[cells["case"] == scoring.WIDE], ["run"])
    shifts = [
        f"{real_scenes.bias_shifts(imagery, model).max():.1f} hPa for the {imagery.satellite} scene"
        for imagery in real
        if len(imagery) == 1
    ]
    return _CARD.format(
        weights=sum(weights.numel() for weights in model.network.parameters()),
        steps=steps,
        draws=len(belts[0].draws),
        noise=NOISE,
        bias=BIAS,
        scores=_SCORES,
        cases="\n".join(cases),
        widening=DRIFT_WIDENING,
        runs="\n".join(f"| {run} | {scores_row(row)} |" for run, row in by_run.iterrows()),
        real="\n".join(_real_row(imagery, model, belts) for imagery in real),
        shifts=", and ".join(shifts),
    )


def scores_row(row: pd.Series) -> str:
    pressure = f"{row['error']:.1f} | {row['climatology_error']:.1f} | {row['gain']:.1%}"
    gradient = f"{row['gradient_error']:.3f} | {row['climatology_gradient_error']:.3f}"
    return f"{pressure} | {gradient} | {row['covered']:.1%}"


def _real_row(imagery: Imagery, model: PretrainedModel, belts: Sequence[Belt]) -> str:
    runs = dict.fromkeys(belt.run for belt in belts)
    inside = np.array([real_scenes.inside_shares(imagery, belts, run) for run in runs])
    flagged = real_scenes.flagged_shares(imagery, model)
    cells = [
        _REAL[imagery.satellite],
        _percentages(inside[:, 0], 1),
        _percentages(inside[:, 1:].mean(axis=0), 0),
        _percentages(flagged[:1], 1),
        _percentages(flagged[1:], 0),
    ]
    return f"| {' | '.join(cells)} |"


def _percentages(shares: Iterable[float], decimals: int) -> str:
    return ", ".join(f"{100 * share:.{decimals}f}" for share in shares) + " %"
