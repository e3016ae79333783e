"""Fit a gap filler to the months of one station, or of several."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from opsd.contract.training import Fitted, Sample, Split, TrainingJob
from opsd.errors import UsageError
from opsd.pipelines.stations.filling import corrector, features
from opsd.pipelines.stations.filling.calibration import LENGTH_CLASSES, Calibration
from opsd.pipelines.stations.filling.filler import PAPER_KIND, WEIGHTS, load_filler
from opsd.pipelines.stations.filling.record import NAMES, Floats
from opsd.pipelines.stations.training.history import History, histories, ranges_of
from opsd.pipelines.stations.training.options import Options
from opsd.pipelines.stations.variables import TARGETS
from opsd.registry.bundle import BUNDLED, open_bundle

MIN_SAMPLES = 6
# Seven shares no factor with twelve, so the validation months go round the seasons.
_VALIDATE_EVERY = 7
_Result = tuple[dict[str, Floats], Calibration, dict[str, Any], str]


def split(samples: Sequence[Sample]) -> Split:
    """Hold out the last year, or the last third of a shorter record. Every seventh month before validates."""
    months = sorted({sample.slot for sample in samples})
    test = set(months[len(months) - min(12, len(months) // 3) :])
    train, validation = set_aside([sample for sample in samples if sample.slot not in test])
    return Split(train, validation, [sample for sample in samples if sample.slot in test])


def set_aside(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples."""
    aside = set(sorted({sample.slot for sample in samples})[::-_VALIDATE_EVERY])
    return [s for s in samples if s.slot not in aside], [s for s in samples if s.slot in aside]


def fit(train: Sequence[Sample], validation: Sequence[Sample], out: Path, job: TrainingJob) -> Fitted:
    options = Options(**job.options)
    job.work_dir.mkdir(parents=True, exist_ok=True)
    fit_kind = _fit_paper if options.kind == PAPER_KIND else _fit_corrector
    tensors, calibration, details, description = fit_kind(histories(train, validation), options, job)
    tensors |= {f"calibration.{name}": table for name, table in vars(calibration).items()}
    # save_file would make a file that only its owner can read.
    (out / WEIGHTS).write_bytes(save({name: np.ascontiguousarray(x) for name, x in tensors.items()}))
    return Fitted(options.kind, details, description)


def _fit_corrector(stations: Sequence[History], options: Options, job: TrainingJob) -> _Result:
    from opsd.pipelines.stations.training.fit_corrector import calibrate, draw_examples, fit_weights

    # Directions wrap round, and of pressure only the anomaly is used.
    ranges = ranges_of((station.training for station in stations), (n for n in NAMES if n not in ("WD", "P")))
    start, origin = None, None
    if options.start != "nothing":
        bundle = open_bundle(BUNDLED / "stations" if options.start == "bundled" else Path(options.start))
        bundle.verify()
        filler = load_filler(bundle)
        if not isinstance(filler.method, corrector.Corrector):
            raise UsageError(f"start={options.start} is a {bundle.manifest.kind}; give a {corrector.KIND}")
        start, origin = dict(filler.method.weights), bundle.id
        for name, ends in filler.ranges.items():
            both = [*ends, *ranges.get(name, ())]
            ranges[name] = [min(both), max(both)]

    training, validation = (draw_examples(stations, validating, options, job) for validating in (False, True))
    weights, epoch = fit_weights(start, training, validation, options, job)
    calibration = calibrate(weights, validation)
    details = {"feature_version": features.VERSION, "ranges": ranges, "started_from": origin, "epoch": epoch}
    shares = [
        f"| {TARGETS[k]} | " + " | ".join(map("{:.2f} / {:.2f}".format, *calibration.share[k].reshape(2, -1)))
        for k in np.unique(validation.target)
    ]
    description = [
        "Ridge regressions on the other variables and kriging, fitted around each gap, give first estimates. "
        f"A network of {sum(w.size for w in weights.values()):,} weights corrects them and gives their "
        f"uncertainty. It started from {origin or 'nothing'} and learnt from "
        f"{len(np.unique(training.gap)):,} artificial gaps. "
        f"Validation chose epoch {epoch} of {options.epochs}, and the network's share "
        "beside a straight line (one variable missing / outage):\n",
        "| Variable | " + " | ".join(LENGTH_CLASSES) + " |",
        "|---" * (1 + len(LENGTH_CLASSES)) + "|",
        *(f"{row} |" for row in shares),
    ]
    return weights, calibration, details, "\n".join(description)


def _fit_paper(stations: Sequence[History], options: Options, job: TrainingJob) -> _Result:
    from opsd.pipelines.stations.paper.fit_cascade import calibrate, fit_cascade, only_station, select_drivers
    from opsd.pipelines.stations.paper.sequence import cascade_tensors, train_network

    station = only_station(stations)
    selections = select_drivers(station.training, options, job)
    drivers = {name: selection.chosen for name, selection in selections.items()}
    cascade = fit_cascade(station, drivers, partial(train_network, "Transformer-CNN", options, job.seed), job)
    used = [name for name in NAMES if name != "WD" and any(name in chosen for chosen in drivers.values())]
    details = {
        "drivers": drivers,
        "embedding": options.embedding,
        "ranges": ranges_of([station.training], [*used, *drivers]),
    }
    description = [
        "The Transformer-CNN, one network for each variable, applied as a cascade. It sees other variables "
        f"only. Each network took {options.steps:,} steps. "
        "Out-of-bag scores chose these drivers, best first:\n",
        *(f"- {name}: {', '.join(chosen)}" for name, chosen in drivers.items()),
    ]
    return (
        cascade_tensors(cascade),
        calibrate(cascade, station, options, job),
        details,
        "\n".join(description),
    )
