"""Which job runs next: live hours, then tables, then catch-up, with a guaranteed share for requests."""

import heapq
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain

import structlog

from opsd.contract.intake import Mode
from opsd.daemon.instance import Instance
from opsd.daemon.loop.planner import Run, decide
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.worker.messages import Job, Task
from opsd.ledger import inputs, outbox, requests, scenes, slots
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.requests import Request
from opsd.ledger.slots import Slot, State
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.fingerprints import scene_recipe
from opsd.series import UNDATED, Series, SlotId
from opsd.times import EARLIEST

log = structlog.get_logger()
# One job in this many goes to a request, unless a live hour is due.
REQUEST_SHARE = 4
# While this much waits for the store, only live work adds to it.
OUTBOX_LIMIT = 256
FILES_PER_INGEST = 64
# How far past the running slots a request's queue is searched for one that can start.
_LOOKAHEAD = 16
# More than the hours that one scene of each pipeline wakes.
_WOKEN_HELD_BACK = 32
Waiting = Mapping[Series, list[Input]]


class Dispatcher:
    def __init__(self, instance: Instance, known_until: Callable[[Series], datetime | None]) -> None:
        """`known_until` says up to when a series' files are known. None leaves the series to requests."""
        self._instance = instance
        self._known_until = known_until
        self.running: dict[SlotId, Job] = {}
        self._jobs_since_request = 0
        self._last_served: dict[int, float] = {}
        self._not_before: dict[int, float] = {}
        self._waits: dict[Slot, Change] = {}

    def next_job(self, asked: Sequence[Request]) -> Job | None:
        job = self._choose(asked)
        # Only now, when the ledger's cursors are closed, may anything be written.
        self._record_waits()
        if job:
            self._jobs_since_request = 0 if job.request else self._jobs_since_request + 1
        return job

    def next_for_cluster(self, request: Request) -> Job | None:
        """Its workers see only the store."""
        if not self._has_room():
            return None
        job = next(filter(self._has_sent_scenes, self._for_requests([request], self._waiting())), None)
        return job and replace(job, state_dir=None)

    def postpone(self, request: int, seconds: float) -> None:
        self._not_before[request] = time.monotonic() + seconds

    def _choose(self, asked: Sequence[Request]) -> Job | None:
        waiting = self._waiting()
        has_room = self._has_room()
        local = [request for request in asked if has_room and not request.command.dask]
        is_requests_turn = self._jobs_since_request >= REQUEST_SHARE - 1
        pipelines = self._instance.config.pipelines()
        of_tables = [pipeline.name for pipeline in pipelines if pipeline.intake.grows]
        of_granules = [pipeline.name for pipeline in pipelines if not pipeline.intake.grows]
        jobs = chain(
            self._due(of_granules, self._instance.live_since(), waiting),
            self._for_requests(local if is_requests_turn else [], waiting),
            self._due(of_tables, EARLIEST, waiting),
            self._ingests(waiting, asked),
            self._due(of_granules if has_room else [], EARLIEST, waiting),
            self._for_requests(local, waiting),
        )
        return next(jobs, None)

    def _due(self, pipelines: Sequence[str], start: datetime, waiting: Waiting) -> Iterator[Job]:
        """Newest first."""
        ledger = self._instance.ledger
        queues = [slots.due(ledger, pipeline, start, self._instance.clock.now()) for pipeline in pipelines]
        for slot in _woken_last(heapq.merge(*queues, key=lambda slot: slot.id.slot, reverse=True)):
            known_until = self._known_until(slot.id.series)
            if (
                known_until is None
                or (slot.due and slot.due > known_until)
                or self._is_busy(slot.id, waiting)
            ):
                continue
            settings = self._instance.config.settings(*slot.id.series)
            files = inputs.of_slot(ledger, slot.id)
            decision = decide(settings, slot, files, scenes.get(ledger, slot.id), known_until)
            if isinstance(decision, Run):
                job = replace(self._job(Task.MAKE, slot), inputs=decision.inputs, least=decision.least)
                has_news = any(item.state is InputState.NEW for item in job.inputs)
                yield replace(job, mode=Mode.REFRESH) if has_news and _has_stale_scene(job) else job
            else:
                self._waits[slot] = decision

    def _ingests(self, waiting: Waiting, asked: Sequence[Request]) -> Iterator[Job]:
        """A series' undated files are read with nothing else of that series running."""
        busy = {slot.series for slot in self.running}
        for series, files in waiting.items():
            is_wanted = self._known_until(series) or any(request.command.covers(series) for request in asked)
            if is_wanted and series in self._instance.config.series() and series not in busy:
                oldest = sorted(files, key=lambda item: (item.entry.modified, item.entry.url))
                job = self._job(Task.INGEST, slots.unseen(series.at(UNDATED)))
                yield replace(job, inputs=tuple(oldest[:FILES_PER_INGEST]))

    def _for_requests(self, asked: Sequence[Request], waiting: Waiting) -> Iterator[Job]:
        """The request that has waited longest goes first."""
        ledger = self._instance.ledger
        ready = [request for request in asked if self._not_before.get(request.id, 0) <= time.monotonic()]
        for request in sorted(ready, key=lambda request: self._last_served.get(request.id, 0)):
            for slot_id, from_raw in requests.queued(ledger, request, len(self.running) + _LOOKAHEAD).items():
                if self._is_busy(slot_id, waiting) or slot_id.series not in self._instance.config.series():
                    continue
                slot = slots.get(ledger, slot_id)
                if slot.state is not State.PUBLISHING:
                    self._last_served[request.id] = time.monotonic()
                    yield self._requested(request, slot, from_raw)

    def _requested(self, request: Request, slot: Slot, from_raw: bool) -> Job:
        command = request.command
        job = self._job(Task.MAKE, slot, request)
        if from_raw:
            files = inputs.of_slot(self._instance.ledger, slot.id)
            mode = Mode.REPLACE if _has_stale_scene(job) or slot.state is State.WITHDRAWN else Mode.REREAD
            job = replace(
                job, inputs=tuple(one for one in files if one.state is not InputState.GONE), mode=mode
            )
        # A product of tables is compared by its values, which a new model or setting may leave as they are.
        is_forced = command.only == "all" or (job.pipeline.intake.grows and not command.from_raw)
        publish = job.publish and not command.scenes_only
        return replace(job, rerun=True, publish=publish, current=None if is_forced else job.current)

    def _job(self, task: Task, slot: Slot, request: Request | None = None) -> Job:
        instance = self._instance
        models = instance.models(slot.id.series, request.command.model if request else None)
        number = request.id if request else None
        return Job(
            task,
            slot.id,
            instance.config.settings(*slot.id.series),
            instance.config.store_location,
            instance.clock.now(),
            instance.config.state_dir,
            instance.config.simulated,
            scenes=instance.scenes_for(slot.id),
            withdrawn=instance.control(slot.id.pipeline).withdrawn,
            models=tuple(map(instance.registry.scored, models)),
            overridden=frozenset(model.id for model in models if instance.registry.overridden(model.id)),
            current=slot.product.fingerprint if slot.product else None,
            revision=slot.issued + 1,
            rerun=slot.rerun,
            publish=not slot.stays_withdrawn(number) and not instance.is_paused(slot.id.pipeline),
            request=number,
            publisher=instance.config.publisher,
        )

    def _waiting(self) -> Waiting:
        return inputs.to_ingest(self._instance.ledger, self._instance.clock.now())

    def _has_room(self) -> bool:
        return outbox.length(self._instance.ledger) < OUTBOX_LIMIT

    def _is_busy(self, slot: SlotId, waiting: Waiting) -> bool:
        """Whether the slot is running, or its series' undated files have yet to be read."""
        return slot in self.running or slot.series in waiting or slot.series.at(UNDATED) in self.running

    def _has_sent_scenes(self, job: Job) -> bool:
        return not any(outbox.for_key(self._instance.ledger, keys.scene_key(*slot)) for slot in job.scenes)

    def _record_waits(self) -> None:
        if not self._waits:
            return
        waits = self._waits
        self._waits = {}
        missing: dict[str, list[Slot]] = {}
        with self._instance.ledger.transaction():
            for slot, change in waits.items():
                advanced = self._instance.advance(slot.id, change)
                if change.event is Event.MISSING and advanced.state is not slot.state:
                    missing.setdefault(slot.id.pipeline, []).append(advanced)
        # One event for a run of hours: a first start finds two days of them.
        for pipeline, (newest, *older) in missing.items():
            span = {"hours": len(older) + 1, "since": older[-1].id.slot} if older else {}
            log.warning("slot_missing", pipeline=pipeline, slot=newest.id.slot, reason=newest.reason, **span)


def _woken_last(due: Iterable[Slot]) -> Iterator[Slot]:
    """Catching up, each older scene wakes the published hours after it. Held back, they run seldom."""
    woken: deque[Slot] = deque()
    for slot in due:
        if slot.rerun and slot.product and not PIPELINES[slot.id.pipeline].intake.grows:
            woken.append(slot)
        else:
            yield slot
        if len(woken) > _WOKEN_HELD_BACK:
            yield woken.popleft()
    yield from woken


def _has_stale_scene(job: Job) -> bool:
    scene = job.scenes.get(job.slot)
    return scene is not None and scene.recipe != scene_recipe(PIPELINES[job.slot.pipeline], job.settings)
