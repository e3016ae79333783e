"""Writing a job's outcome into the ledger, with the intent to publish what it made."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.publish.receipts import HELD, take_back
from opsd.daemon.worker.messages import Job, Outcome, Result, Task, Verdict
from opsd.errors import Refusal
from opsd.ledger import counters, inputs, outbox, requests, slots
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.outbox import Kind, OutboxEntry
from opsd.ledger.slots import AT_ONCE, WHERE_SLOT, Slot, SlotId, State
from opsd.pipelines import Pipeline
from opsd.processing.fingerprints import scene_recipe
from opsd.storage import keys
from opsd.storage.atomic import write_atomically

log = structlog.get_logger()
MAX_ATTEMPTS = 3
RETRY = timedelta(seconds=10)
FAILED_RUN = "its run failed; `opsd reprocess --from-raw` reads it again"
# A file that is still arriving can look like any of these.
_UNFINISHED = {Refusal.EMPTY, Refusal.DAMAGED, Refusal.FOREIGN, Refusal.COVERAGE, Refusal.IMPLAUSIBLE}


class Finished(NamedTuple):
    job: Job
    outcome: Outcome
    seconds: float


def record(instance: Instance, runs: Sequence[Finished]) -> None:
    """All of the runs or none, in one transaction."""
    instance.blobs.mkdir(exist_ok=True)
    for _, outcome, _ in runs:
        for scene, data in outcome.scenes.values():
            write_atomically(instance.blobs / scene.sha256, data)
        # Not synced: its digest is checked before it is sent, and a lost one is made again from its scene.
        if outcome.product:
            (instance.blobs / outcome.product[0].sha256).write_bytes(outcome.product[1])
    with instance.ledger.transaction():
        results = [_write_down(instance, *run) for run in runs]
    for run, result in zip(runs, results, strict=True):
        _log(*run, result)


def _write_down(instance: Instance, job: Job, outcome: Outcome, seconds: float) -> str:
    ledger, pipeline = instance.ledger, job.slot.pipeline
    _judge_inputs(instance, job, outcome)
    for slot, (scene, _) in outcome.scenes.items():
        slot_id = SlotId(*job.slot.series, slot)
        slots.set_scene(ledger, slot_id, scene)
        key = keys.scene_key(*slot_id)
        outbox.add(
            ledger,
            OutboxEntry(Kind.SCENE, slot_id, key, scene.metadata(), _priority(instance, job), job.request),
        )
    result = (_after_ingest if job.task is Task.INGEST else _after_slot)(instance, job, outcome)
    sql = "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
    ledger.run(sql, *job.slot, instance.clock.now(), seconds, result, outcome.note, job.request)
    counters.count(ledger, "runs", pipeline, outcome.result)
    counters.count(ledger, "worker_restarts", amount=outcome.worker_lost)
    for stage, spent in outcome.stage_seconds.items():
        counters.observe(ledger, "stage_duration", spent, pipeline, stage)
    return result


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
        files=len(outcome.verdicts),
        seconds=round(seconds, 3),
        **(product.model_dump(include={"revision", "model", "coverage", "degraded"}) if product else {}),
        **{f"{stage}_seconds": round(spent, 3) for stage, spent in outcome.stage_seconds.items()},
        exception=outcome.traceback,
    )


def _judge_inputs(instance: Instance, job: Job, outcome: Outcome) -> None:
    for sent in job.inputs:
        item = inputs.get(instance.ledger, job.slot.series, sent.entry.url)
        verdict = outcome.verdicts.get(sent.entry.url)
        if item is None:
            continue
        changes: dict[str, Any] = {}
        if verdict and verdict.cursor is not None:
            recipe = scene_recipe(Pipeline(job.slot.pipeline).spec, job.settings)
            changes = {"cursor": verdict.cursor, "recipe": recipe}
        # A file that has changed since is new, whatever became of its earlier self.
        if item.entry.stamp == sent.entry.stamp:
            if sent.entry.url == outcome.suspect:
                changes["crashes"] = item.crashes + 1
                if changes["crashes"] >= MAX_ATTEMPTS:
                    verdict = Verdict(
                        InputState.REFUSED, f"{outcome.note} each time it was read", Refusal.CRASHED
                    )
            changes |= _fate(instance, job, item, verdict) if verdict else {}
        if changes:
            inputs.update(instance.ledger, job.slot.series, item.entry.url, **changes)


def _fate(instance: Instance, job: Job, item: Input, verdict: Verdict) -> dict[str, Any]:
    now, settle = instance.clock.now(), timedelta(seconds=instance.config.settle_seconds)
    about = {
        "pipeline": job.slot.pipeline,
        "station": job.slot.station,
        "file": item.entry.url,
        "cause": verdict.note,
    }
    is_young = now - item.seen < settle and time.time() - item.entry.modified < settle.total_seconds()
    # An object appears in S3 whole or not at all.
    may_grow = verdict.refusal in _UNFINISHED and is_young and "://" not in item.entry.url
    if verdict.fate is InputState.NEW or may_grow:
        if item.note != verdict.note:
            log.info("input_not_ready", **about)
        return {
            "state": InputState.NEW,
            "note": verdict.note,
            "retry": item.seen + settle if may_grow else now + RETRY,
        }
    if verdict.refusal and (item.state, item.note) != (InputState.REFUSED, verdict.note):
        log.warning("input_refused", reason=str(verdict.refusal), **about)
        counters.count(instance.ledger, "inputs_refused", job.slot.pipeline, verdict.refusal)
    if verdict.fate is InputState.USED and verdict.note:
        log.warning("input_noted", **about)
    return {"state": verdict.fate, "note": verdict.note, "retry": None}


def _after_ingest(instance: Instance, job: Job, outcome: Outcome) -> str:
    ledger, station = instance.ledger, job.slot.station
    if outcome.result in (Result.ARCHIVED, Result.UNCHANGED):
        for month in outcome.months:
            slots.update(ledger, SlotId(*job.slot.series, month), due=AT_ONCE, rerun=True, attempts=0)
        # A stamp from the future would hide a silent logger for years.
        observed = outcome.observed and min(outcome.observed, instance.clock.now()).timestamp()
        if observed and observed > (ledger.fact(f"observed/{station}") or float("-inf")):
            ledger.set_fact(f"observed/{station}", observed)
    elif not outcome.worker_lost:
        for item in job.inputs:
            if item.entry.url not in outcome.verdicts:
                inputs.update(
                    ledger,
                    job.slot.series,
                    item.entry.url,
                    retry=instance.clock.now() + 6 * RETRY,
                    note=outcome.note,
                )
    return str(outcome.result)


def _after_slot(instance: Instance, job: Job, outcome: Outcome) -> str:
    """Move the slot on, and give the word for what happened."""
    ledger, slot, result = instance.ledger, slots.get(instance.ledger, job.slot), outcome.result
    request = requests.get(ledger, job.request) if job.request else None
    if result is Result.POSTPONED:
        if not request:
            slots.update(ledger, slot.id, due=instance.clock.now() + RETRY)
        return str(result)
    if result is Result.CRASHED and _tries_again(instance, job, slot, outcome):
        return str(result)
    word = "failed" if result is Result.CRASHED else str(result)
    if word == "failed":
        _give_up_on_files(instance, job, outcome)
    is_withdrawn = slot.stays_withdrawn(job.request)
    scenes_only = bool(request and request.command.scenes_only)
    changes: dict[str, Any] = {}
    if is_withdrawn or (
        request and request.state != "running" and result is Result.PRODUCT and not outcome.scenes
    ):
        word = "withdrawn" if is_withdrawn else "cancelled"
    elif result is Result.ARCHIVED and scenes_only:
        changes = (
            {} if slot.issued else {"state": State.NO_MODEL, "reason": "its scene was made for training"}
        )
    elif result is Result.ARCHIVED or (result is Result.PRODUCT and instance.is_paused(slot.id.pipeline)):
        word, changes = "held", {"state": State.HELD, "reason": HELD}
    else:
        changes = _changes(instance, job, slot, outcome)
    # The planner looks once more, for files that came meanwhile or were not ready.
    again = job.task is Task.HOUR and (not request or slot.due is not None)
    waits = changes.get("state")
    rerun = (waits is State.HELD and not instance.is_paused(slot.id.pipeline)) or (
        result is Result.NO_MODEL and _has_new_model(instance, job)
    )
    if changes or not request:
        slots.update(
            ledger, slot.id, due=AT_ONCE if again or rerun else None, rerun=rerun, attempts=0, **changes
        )
    if result is Result.EMPTY and not slot.issued:
        # Only the margin of a neighbour reached this month.
        ledger.run(f"DELETE FROM slots WHERE {WHERE_SLOT}", *slot.id)
    if request and request.state == "running":
        requests.settle(
            ledger,
            request.id,
            *slot.id[1:],
            "no_input" if result is Result.INCOMPLETE else word,
            outcome.note,
        )
    return word


def _changes(instance: Instance, job: Job, slot: Slot, outcome: Outcome) -> dict[str, Any]:
    if outcome.product:
        product = outcome.product[0]
        is_live = not job.request and slot.id.slot >= instance.live_since()
        ready = max((item.seen for item in job.inputs), default=None) if is_live else None
        key = keys.product_key(*slot.id)
        outbox.add(
            instance.ledger,
            OutboxEntry(
                Kind.PRODUCT, slot.id, key, product.metadata(), _priority(instance, job), job.request, ready
            ),
        )
        return {
            "state": State.PUBLISHING,
            "reason": "; ".join(filter(None, [product.degraded, outcome.note])),
            "issued": product.revision,
        }
    if outcome.result is Result.EMPTY:
        reason = "the month holds no observations"
        if slot.product:
            take_back(instance, [slot], reason, "opsd")
        return {"state": State.MISSING, "reason": reason}
    # A request that comes to nothing leaves a withdrawal in force.
    if slot.state is State.WITHDRAWN:
        return {}
    if (
        outcome.result is Result.UNCHANGED
        and slot.product
        and slot.state is not State.PUBLISHED
        and (job.rerun or outcome.scenes)
    ):
        return {"state": State.PUBLISHED, "reason": slot.product.degraded}
    states = {Result.NO_MODEL: State.NO_MODEL, Result.FAILED: State.FAILED, Result.CRASHED: State.FAILED}
    return {"state": states[outcome.result], "reason": outcome.note} if outcome.result in states else {}


def _tries_again(instance: Instance, job: Job, slot: Slot, outcome: Outcome) -> bool:
    """Whether a crash leaves the slot for another try. One laid at a file's door counts against the file."""
    if job.request:
        return (
            requests.count_attempt(instance.ledger, job.request, *slot.id[1:]) or MAX_ATTEMPTS
        ) < MAX_ATTEMPTS
    attempts = slot.attempts + (outcome.suspect is None)
    if attempts < MAX_ATTEMPTS:
        slots.update(
            instance.ledger, slot.id, due=AT_ONCE, attempts=attempts, rerun=job.rerun or bool(outcome.scenes)
        )
    return attempts < MAX_ATTEMPTS


def _give_up_on_files(instance: Instance, job: Job, outcome: Outcome) -> None:
    """Left new, they would start the same run for ever."""
    for sent in job.inputs:
        item = inputs.get(instance.ledger, job.slot.series, sent.entry.url)
        if item == sent and item.state is InputState.NEW and item.entry.url not in outcome.verdicts:
            inputs.update(
                instance.ledger, job.slot.series, item.entry.url, state=InputState.PASSED, note=FAILED_RUN
            )


def _has_new_model(instance: Instance, job: Job) -> bool:
    """Whether a model was activated while the job ran."""
    return not job.request and any(
        model not in job.models for model in instance.registry.active(job.slot.pipeline)
    )


def _priority(instance: Instance, job: Job) -> int:
    if job.task is Task.INGEST:
        return 1
    return 2 if job.request else 0 if job.slot.slot >= instance.live_since() else 1
