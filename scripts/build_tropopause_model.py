"""Rebuild models/tropopause from real GFS states and libRadtran's tables, and score it run by run."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from opsd.pipelines.tropopause.settings import TWO_PVU
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.training.card import CARD
from scripts.pretraining import fitting, scoring
from scripts.pretraining.card import model_card
from scripts.pretraining.corpus import Belt, compute_corpus
from scripts.pretraining.real_scenes import read_real
from scripts.pretraining.states import NEWEST_RUN

Fit = Callable[[Sequence[Belt]], PretrainedModel]
DATA = "Radiances computed from six real GFS runs of 2004 to 2022. No real radiance, and no summer monsoon."


def main() -> None:
    arguments = _parse_arguments()
    # Two threads are hardly faster on networks this small, and give other bytes.
    torch.set_num_threads(1)
    threadpool_limits(1)
    corpus = compute_corpus(arguments.data, arguments.tables, arguments.draws)
    fit = partial(fitting.fit, steps=arguments.steps)
    cells = cross_validate(corpus, fit)
    model = replace(fit(corpus), spread_factor=scoring.spread_factor(cells[cells["run"] != NEWEST_RUN]))
    write_bundle(
        model, model_card(model, cells, corpus, read_real(arguments.data), arguments.steps), arguments.out
    )


def cross_validate(corpus: Sequence[Belt], fit: Fit) -> pd.DataFrame:
    """Each run's errors under a model that has not seen it, with a `factor` that has not either."""
    parts = {}
    for run in dict.fromkeys(belt.run for belt in corpus):
        print(f"Leaving out {run}", flush=True)
        model = fit([belt for belt in corpus if belt.run != run])
        parts[run] = scoring.errors(model, [belt for belt in corpus if belt.run == run])
    cells = pd.concat(parts.values(), ignore_index=True)
    factors = {run: scoring.spread_factor(cells[~cells["run"].isin([run, NEWEST_RUN])]) for run in parts}
    return cells.assign(factor=cells["run"].map(factors))


def write_bundle(model: PretrainedModel, card: str, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / CARD).write_text(card, encoding="utf-8")
    manifest = Manifest(
        pipeline="tropopause",
        kind="pretrained",
        validity=Validity(simulated=None),
        surface=TWO_PVU,
        stand_in=True,
        data=DATA,
        details=model.save(out),
    )
    print(seal_bundle(out, manifest).id)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--tables", type=Path, required=True, help="libRadtran's share/libRadtran/data")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "models" / "tropopause")
    parser.add_argument("--draws", type=int, default=96, help="of each hemisphere of each state")
    parser.add_argument("--steps", type=int, default=10_000, help="of training, for each of seven fits")
    return parser.parse_args()


if __name__ == "__main__":
    main()
