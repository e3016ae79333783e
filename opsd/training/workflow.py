"""Training, judging and evaluating a site's models on its own archive."""

import fcntl
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from opsd.contract.pipeline import Pipeline
from opsd.contract.training import Sample, Split, TrainingJob, parse_options
from opsd.digests import fingerprint
from opsd.errors import OpsdError
from opsd.pipelines import load_verified
from opsd.processing.hints import command_for
from opsd.registry.bundle import Bundle
from opsd.registry.records import shared_folder, write_record
from opsd.registry.registry import Registry
from opsd.registry.verdict import Verdict
from opsd.times import HOUR
from opsd.training.build import train_bundle
from opsd.training.error_sums import tally_model
from opsd.training.gate import judge
from opsd.training.report import Evaluation
from opsd.training.samples import Inventory

# A model that comes from elsewhere is judged on the newest samples: a quarter of a year of hours.
MAX_JUDGED_SAMPLES = 2160


class BusyError(OpsdError):
    """Another process is training the same model."""


@contextmanager
def locked_work_dir(state_dir: Path, name: str, owner: str) -> Iterator[Path]:
    """A folder for checkpoints, held by one process at a time."""
    folder = shared_folder(shared_folder(shared_folder(state_dir / "learning") / owner) / name)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BusyError(f"another training is at work on {name}; wait for it to end") from None
        yield folder
    finally:
        os.close(descriptor)


def check_options(pipeline: Pipeline[Any], options: Mapping[str, Any]) -> None:
    parse_options(pipeline.training().Options, options)


def train_candidate(
    inventory: Inventory,
    samples: Sequence[Sample],
    registry: Registry,
    job: TrainingJob,
    now: datetime,
    months: Collection[int] = (),
) -> Evaluation:
    """Train, judge, report and register. A killed run resumes from `job.work_dir`, a `locked_work_dir`."""
    pipeline, slots = inventory.pipeline, [sample.slot for sample in samples]
    scenes = inventory.digest(slots[0], slots[-1] + HOUR)
    work = job.work_dir / fingerprint(slots, scenes, job.seed, sorted(job.options.items()))
    for abandoned in set(job.work_dir.iterdir()) - {work}:
        shutil.rmtree(abandoned)
    job = replace(job, work_dir=work)
    trained = train_bundle(
        pipeline.name,
        samples,
        work / "bundle",
        job,
        traits=[inventory.traits[slot] for slot in slots],
        months=months,
        data=f"{len(slots)} {pipeline.calendar.unit}s of {inventory.station or pipeline.name} "
        f"from the site's archive, with the digest {scenes}.",
    )
    bundle, test = registry.add(trained.bundle.path), trained.split.test
    registry.reload()
    verdict = judge(bundle, registry.rivals(bundle), test, trained.tallies, job, now, inventory.station)
    try:
        # With nothing to fit them on, the paper's rival models are left to `opsd evaluate`.
        report = pipeline.evaluation().evaluate(Split((), (), test), load_verified(bundle), job)
        evaluation = Evaluation(bundle, inventory.station, test, report, verdict)
        page = registry.report_path(bundle.id)
        shared_folder(page.parent)
        evaluation.write(page)
    finally:
        # The verdict is what makes a candidate wait, so it comes after the report.
        write_record(verdict, registry.verdict_path(bundle.id))
    shutil.rmtree(work)
    return evaluation


def judge_bundle(
    inventory: Inventory, bundle: Bundle, registry: Registry, job: TrainingJob, now: datetime
) -> Verdict:
    """Put a registered bundle before the gate as things stand."""
    manifest = bundle.manifest
    unseen = [
        s for s in _valid_samples(inventory, bundle) if not manifest.has_seen(s.slot, inventory.station)
    ]
    samples = unseen[-MAX_JUDGED_SAMPLES:]
    tallies = tally_model(inventory.pipeline, load_verified(bundle), samples, job, f"scoring {bundle.id}")
    verdict = judge(bundle, registry.rivals(bundle), samples, tallies, job, now, inventory.station)
    write_record(verdict, registry.verdict_path(bundle.id))
    return verdict


def default_model(inventory: Inventory, registry: Registry, samples: Sequence[Sample]) -> Bundle:
    """The site's model for the newest sample that has one: active, waiting or any. Else the stand-in."""
    name = inventory.pipeline.name
    candidates = inventory.usable(reversed(registry.bundles()))
    kinds = dict.fromkeys(inventory.traits[sample.slot] for sample in reversed(samples))
    waiting = [bundle for bundle in registry.candidates().values() if bundle in candidates]
    for bundles in (inventory.usable(registry.active(name)), waiting, candidates):
        for traits in kinds:
            own = (bundle for bundle in bundles if bundle.manifest.was_trained_for(traits))
            if found := next(own, None):
                return found
    if stand_in := next((bundle for bundle in candidates if bundle.manifest.stand_in), None):
        return stand_in
    raise OpsdError(f"no model is valid for these scenes; {command_for('train', inventory.series)} makes one")


def evaluate_bundle(
    inventory: Inventory, bundle: Bundle, job: TrainingJob, chosen: Sequence[Sample] | None = None
) -> Evaluation:
    """Score a model on what it has not seen, among the `chosen` samples or else the whole archive."""
    manifest, station, split = bundle.manifest, inventory.station, inventory.pipeline.training().split
    valid = _valid_samples(inventory, bundle)
    seen = [sample for sample in valid if manifest.has_seen(sample.slot, station)]
    wanted = {sample.slot for sample in (valid if chosen is None else chosen)} - {s.slot for s in seen}
    test = [sample for sample in valid if sample.slot in wanted]
    if not test:
        why = "was trained on all of them" if seen else f"is valid for {manifest.validity.describe()}"
        raise OpsdError(f"no sample can score {bundle.id}, which {why}; give another range or --model")

    # Rival models get what the model itself had or, if that was elsewhere, the rest of this archive.
    if seen:
        validated = {sample.slot for sample in seen if manifest.was_validated_on(sample.slot, station)}
        parts = Split(
            [s for s in seen if s.slot not in validated], [s for s in seen if s.slot in validated], test
        )
    elif chosen is None:
        parts = split(valid) if len(valid) >= inventory.pipeline.training().MIN_SAMPLES else Split((), (), ())
        parts = parts if parts.test else Split((), (), test)
    else:
        rest = split([sample for sample in valid if sample.slot not in wanted])
        parts = Split(rest.train, sorted([*rest.validation, *rest.test], key=lambda s: s.slot), test)
    report = inventory.pipeline.evaluation().evaluate(parts, load_verified(bundle), job)
    return Evaluation(bundle, station, parts.test, report)


def _valid_samples(inventory: Inventory, bundle: Bundle) -> list[Sample]:
    return [s for s in inventory.samples if bundle.manifest.validity.covers(inventory.traits[s.slot])]
