"""Writing down what became of each of a job's files."""

import json
import time
from dataclasses import replace
from datetime import timedelta

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.worker.messages import Job, Outcome, Result, Task
from opsd.errors import Refusal
from opsd.ledger import counters, inputs
from opsd.ledger.inputs import Action, Input, InputState
from opsd.monitoring.progress import note_mishap
from opsd.processing.files import FileResult
from opsd.processing.fingerprints import scene_recipe

log = structlog.get_logger()
MAX_ATTEMPTS = 3
RETRY = timedelta(seconds=10)
LONGEST_RETRY = timedelta(minutes=10)
# A file that is still arriving can look like any of these.
_UNFINISHED = {Refusal.EMPTY, Refusal.DAMAGED, Refusal.FOREIGN, Refusal.COVERAGE, Refusal.IMPLAUSIBLE}


def record_files(instance: Instance, job: Job, outcome: Outcome) -> None:
    for sent in job.inputs:
        item = inputs.get(instance.ledger, job.slot.series, sent.entry.url)
        if item is None:
            continue
        result = outcome.files.get(item.entry.url)
        if result and result.cursor is not None:
            item = replace(
                item, cursor=json.dumps(result.cursor), recipe=scene_recipe(job.pipeline, job.settings)
            )
        # A file that has changed since is new, whatever became of its earlier self.
        if item.entry.stamp == sent.entry.stamp:
            item = _judged(instance, job, item, result) if result else _unread(instance, job, item, outcome)
        inputs.save(instance.ledger, job.slot.series, item)


def give_up_on_files(instance: Instance, job: Job, outcome: Outcome) -> None:
    """Left new, the files of a failed slot would start the same run for ever."""
    note = "its run failed; reprocessing with --from-raw reads it again"
    for sent in job.inputs:
        item = inputs.get(instance.ledger, job.slot.series, sent.entry.url)
        if item == sent and item.state is InputState.NEW and item.entry.url not in outcome.files:
            inputs.save(instance.ledger, job.slot.series, replace(item, state=InputState.PASSED, note=note))


def _unread(instance: Instance, job: Job, item: Input, outcome: Outcome) -> Input:
    """A file that has no result, because its run broke off. An ingest has no slot to count that against."""
    is_ingest = job.task is Task.INGEST
    is_suspect = item.entry.url == outcome.suspect
    is_unexplained = is_ingest and not outcome.suspect
    if is_suspect or (is_unexplained and outcome.result in (Result.CRASHED, Result.FAILED)):
        item = replace(item, crashes=item.crashes + 1)
        if item.crashes >= MAX_ATTEMPTS:
            refusal = FileResult(InputState.REFUSED, f"{outcome.note} each time it was read", Refusal.CRASHED)
            return _judged(instance, job, item, refusal)
    if is_unexplained:
        return replace(item, retry=instance.clock.now() + RETRY, note=outcome.note)
    return item


def _judged(instance: Instance, job: Job, item: Input, result: FileResult) -> Input:
    now = instance.clock.now()
    about = job.slot.series._asdict() | {"file": item.entry.url, "cause": result.note}
    settle = timedelta(seconds=instance.config.settle_seconds)
    is_young = now - item.seen < settle and time.time() - item.entry.modified < settle.total_seconds()
    # An object appears in S3 whole or not at all.
    is_local = item.action is Action.READ and "://" not in item.entry.url
    may_grow = result.refusal in _UNFINISHED and is_young and is_local
    if result.state is InputState.NEW or may_grow:
        if item.note != result.note:
            log.info("input_not_ready", **about)
        # The longer a file has not been ready, the less often it is tried.
        pause = min(max(RETRY, (now - item.seen) / 10), LONGEST_RETRY)
        retry = item.seen + settle if may_grow else now + pause
        return replace(item, state=InputState.NEW, note=result.note, retry=retry)
    if (
        result.refusal
        and item.action is Action.READ
        and (item.state, item.note) != (InputState.REFUSED, result.note)
    ):
        log.warning("input_refused", reason=str(result.refusal), **about)
        counters.count(instance.ledger, "inputs_refused", job.slot.pipeline, result.refusal)
        note_mishap(instance, "refusal", job.slot.pipeline, result.refusal)
    if result.state is InputState.USED and result.note:
        log.warning("input_noted", **about)
    return replace(item, state=result.state, note=result.note, retry=None)
