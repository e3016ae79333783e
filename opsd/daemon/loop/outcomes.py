"""Writing a job's outcome into the ledger, with the intent to publish what it made."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.loop.file_results import MAX_ATTEMPTS, RETRY, give_up_on_files, record_files
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish.receipts import HELD, take_back
from opsd.daemon.worker.messages import Job, Outcome, Result, Task
from opsd.ledger import counters, facts, history, outbox, requests, scenes, slots
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.ledger.requests import Request
from opsd.ledger.slots import ProductRecord, Slot
from opsd.monitoring.progress import note_mishap
from opsd.processing import keys
from opsd.storage.atomic import write_atomically

log = structlog.get_logger()
# The order in the outbox.
LIVE, CATCH_UP, REQUESTED = range(3)


class Finished(NamedTuple):
    job: Job
    outcome: Outcome
    seconds: float


def record(instance: Instance, runs: Sequence[Finished]) -> list[str]:
    """All of the runs or none, in one transaction. Gives the word for what came of each."""
    instance.blobs.mkdir(exist_ok=True)
    for _, outcome, _ in runs:
        for scene, data in outcome.scenes.values():
            write_atomically(instance.blobs / scene.sha256, data)
        # Not synced: its digest is checked before it is sent, and a lost one is made again from its scene.
        if outcome.product:
            product, data = outcome.product
            for sha256, file in {product.sha256: data, **outcome.outputs}.items():
                (instance.blobs / sha256).write_bytes(file)
    with instance.ledger.transaction():
        results = [_write_down(instance, *run) for run in runs]
    for run, result in zip(runs, results, strict=True):
        _log(*run, result)
    return results


def _write_down(instance: Instance, job: Job, outcome: Outcome, seconds: float) -> str:
    ledger = instance.ledger
    record_files(instance, job, outcome)
    for slot, (scene, _) in outcome.scenes.items():
        scenes.save(ledger, slot, scene)
        key = keys.scene_key(*slot)
        outbox.add(
            ledger,
            OutboxEntry(Kind.SCENE, slot, key, scene.metadata(), _priority(job, instance), job.request),
        )
        instance.wake_readers(slot)
    result = (
        _after_ingest(instance, job, outcome)
        if job.task is Task.INGEST
        else _after_make(instance, job, outcome)
    )
    history.add_run(
        ledger, job.slot, history.Run(instance.clock.now(), seconds, result, outcome.note, job.request)
    )
    counters.count(ledger, "runs", job.slot.pipeline, outcome.result)
    counters.count(ledger, "worker_restarts", amount=outcome.worker_lost)
    if outcome.worker_lost:
        note_mishap(instance, "worker")
    for stage, spent in outcome.stage_seconds.items():
        counters.observe(ledger, "stage_duration", spent, job.slot.pipeline, stage)
    return result


def _after_ingest(instance: Instance, job: Job, outcome: Outcome) -> str:
    series = job.slot.series
    for time in outcome.slots:
        instance.advance(series.at(time), Change(Event.WOKEN, rerun=True))
    if outcome.observed:
        # A stamp from the future would hide a silent logger for years.
        observed = min(outcome.observed, instance.clock.now())
        before = facts.OBSERVED.get(instance.ledger, series.name)
        facts.OBSERVED.set(instance.ledger, max(observed, before or observed), series.name)
    return str(outcome.result)


def _after_make(instance: Instance, job: Job, outcome: Outcome) -> str:
    """Move the slot on, and give the word for what happened."""
    ledger = instance.ledger
    slot = slots.get(ledger, job.slot)
    request = requests.get(ledger, job.request) if job.request else None
    change = replace(_change(instance, job, outcome, slot, request), request=job.request)
    instance.advance(slot.id, change)
    if change.event in (Event.POSTPONED, Event.CRASHED, Event.WOKEN):
        return str(outcome.result)

    if change.event is Event.FAILED:
        give_up_on_files(instance, job, outcome)
    stays_withdrawn = slot.stays_withdrawn(job.request)
    if change.event is Event.MADE and change.product and not stays_withdrawn:
        _owe_product(instance, job, change.product)
    if change.event is Event.EMPTY and slot.product:
        take_back(instance, [slot], change.reason, "opsd", lasting=False)
    _look_again(instance, job, outcome, change.event)
    if change.event is Event.EMPTY and not slot.issued and not stays_withdrawn:
        # Only the margin of a neighbour reached this slot.
        slots.remove(ledger, slot.id)

    word = str(Event.WITHDRAWN if stays_withdrawn else change.event)
    if request and request.state == "running":
        counted = "no_input" if change.event is Event.INCOMPLETE else word
        requests.settle(ledger, request.id, slot.id, counted, outcome.note)
    return word


def _change(instance: Instance, job: Job, outcome: Outcome, slot: Slot, request: Request | None) -> Change:
    """What a worker's result means, now that the pipeline may be paused or the request cancelled."""
    is_cancelled = request is not None and request.state != "running"
    if outcome.product:
        product = outcome.product[0]
        if is_cancelled and not outcome.scenes:
            return Change(Event.CANCELLED)
        if instance.control(slot.id.pipeline).withdrawn != job.withdrawn:
            return Change(Event.WOKEN, rerun=True)
        if instance.is_paused(slot.id.pipeline):
            return Change(Event.HELD, HELD)
        return Change(Event.MADE, "; ".join(filter(None, [product.degraded, outcome.note])), product=product)
    match outcome.result:
        case Result.POSTPONED:
            return Change(Event.POSTPONED, time=instance.clock.now() + RETRY)
        case Result.CRASHED:
            return _after_crash(instance, job, outcome, slot)
        case Result.ARCHIVED if request and request.command.scenes_only:
            return Change(Event.ARCHIVED, "its scene was made for training")
        case Result.ARCHIVED:
            return Change(Event.HELD, HELD)
        case Result.UNCHANGED if slot.product and (job.rerun or outcome.scenes):
            return Change(Event.UNCHANGED, slot.product.degraded, product=slot.product)
    return Change(Event(outcome.result), outcome.note)


def _after_crash(instance: Instance, job: Job, outcome: Outcome, slot: Slot) -> Change:
    if job.request:
        attempts = requests.count_attempt(instance.ledger, job.request, slot.id) or MAX_ATTEMPTS
    elif outcome.suspect:
        # It counts against the file that was open, not against the slot.
        return Change(Event.WOKEN)
    else:
        attempts = slot.attempts + 1
    if attempts >= MAX_ATTEMPTS:
        return Change(Event.FAILED, outcome.note)
    return Change(Event.CRASHED, rerun=bool(outcome.scenes))


def _look_again(instance: Instance, job: Job, outcome: Outcome, event: Event) -> None:
    """Wake the slot for whatever came or changed while its job ran."""
    if job.slot.series not in instance.config.series():
        return
    read = job.scenes | {slot: scene for slot, (scene, _) in outcome.scenes.items()}
    has_new_scenes = instance.scenes_for(job.slot) != read
    is_resumed = event is Event.HELD and not instance.is_paused(job.slot.pipeline)
    has_new_model = (
        event is Event.NO_MODEL and not job.request and tuple(instance.models(job.slot.series)) != job.models
    )
    is_withdrawn = slots.get(instance.ledger, job.slot).stays_withdrawn(None)
    rerun = (has_new_scenes or is_resumed or has_new_model) and not is_withdrawn
    # A slot's own files may have come meanwhile, or may not have been ready.
    if rerun or not (job.request or job.pipeline.intake.grows):
        instance.advance(job.slot, Change(Event.WOKEN, rerun=rerun))


def _owe_product(instance: Instance, job: Job, product: ProductRecord) -> None:
    priority = _priority(job, instance)
    ready = max((item.seen for item in job.inputs), default=None) if priority == LIVE else None
    key = keys.product_key(*job.slot)
    entry = OutboxEntry(Kind.PRODUCT, job.slot, key, product.metadata(), priority, job.request, ready)
    outbox.add(instance.ledger, entry)


def _priority(job: Job, instance: Instance) -> int:
    if job.request:
        return REQUESTED
    return LIVE if job.slot.slot >= instance.live_since() else CATCH_UP


def _log(job: Job, outcome: Outcome, seconds: float, result: str) -> None:
    product = outcome.product[0] if outcome.product else None
    troubled = outcome.result in (Result.FAILED, Result.CRASHED, Result.POSTPONED)
    (log.error if troubled else log.info)(
        "run_finished",
        pipeline=job.slot.pipeline,
        station=job.slot.station,
        slot=None if job.task is Task.INGEST else job.slot.slot,
        task=str(job.task),
        result=result,
        note=outcome.note,
        request=job.request,
        files=len(outcome.files),
        seconds=round(seconds, 3),
        **(product.model_dump(include={"revision", "model", "coverage", "degraded"}) if product else {}),
        **{f"{stage}_seconds": round(spent, 3) for stage, spent in outcome.stage_seconds.items()},
        exception=outcome.traceback,
    )
