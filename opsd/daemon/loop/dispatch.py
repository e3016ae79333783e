"""Which job runs next: live hours, then stations, then catch-up, with a guaranteed share for requests."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Any, cast

import structlog

from opsd.contract.spec import HourlySpec
from opsd.daemon.instance import Instance, Series
from opsd.daemon.loop.planner import Wait, decide
from opsd.daemon.worker.messages import Job, Task
from opsd.ledger import inputs, outbox, requests, slots
from opsd.ledger.inputs import InputState
from opsd.ledger.requests import Request
from opsd.ledger.slots import AT_ONCE, Slot, SlotId, State
from opsd.operations.reprocess import models_of
from opsd.pipelines import Pipeline
from opsd.registry.bundle import Bundle
from opsd.times import HOUR, floor_month, next_month

log = structlog.get_logger()
# One job in this many goes to a request, unless a live hour is due.
REQUEST_SHARE = 4
# While this much waits for the store, only live work adds to it.
OUTBOX_LIMIT = 256
FILES_PER_INGEST = 64


class Dispatcher:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.running: dict[SlotId, Job] = {}
        self._since_request = 0
        self._served: dict[int, float] = {}
        self._postponed: dict[int, float] = {}
        self._rests: list[tuple[Slot, Wait]] = []

    def next_job(self, as_of: Callable[[Series], datetime | None], asked: Sequence[Request]) -> Job | None:
        """`as_of` says up to when a series' files are known, and None leaves the series alone."""
        instance = self._instance
        has_room = outbox.length(instance.ledger) < OUTBOX_LIMIT
        for_requests = self._for_requests(asked if has_room else ())
        queues = [
            self._hours(instance.live_since(), as_of),
            for_requests if self._since_request >= REQUEST_SHARE - 1 else iter(()),
            self._stations(as_of, asked),
            self._hours(AT_ONCE, as_of) if has_room else iter(()),
            for_requests,
        ]
        job = next(chain.from_iterable(queues), None)
        # Closes the ledger's cursors before anything is written.
        del queues, for_requests
        self._settle_rests()
        if job:
            self._since_request = 0 if job.request else self._since_request + 1
        return job

    def next_for(self, request: Request) -> Job | None:
        """A job for a cluster, whose workers see only the store."""
        if outbox.length(self._instance.ledger) >= OUTBOX_LIMIT:
            return None
        job = next(self._for_requests([request], remote=True), None)
        return job and replace(job, state_dir=None)

    def postpone(self, request: int, seconds: float) -> None:
        self._postponed[request] = time.monotonic() + seconds

    def _hours(self, start: datetime, as_of: Callable[[Series], datetime | None]) -> Iterator[Job]:
        instance = self._instance
        for slot in slots.due(instance.ledger, True, start, instance.clock.now()):
            known_to = as_of(slot.id.series)
            if known_to is None or slot.id in self.running or (slot.due and slot.due > known_to):
                continue
            spec = cast(HourlySpec, Pipeline(slot.id.pipeline).spec)
            scene = slots.scene(instance.ledger, slot.id)
            settings = instance.config.settings(*slot.id.series)
            decision = decide(spec, settings, slot, inputs.of_slot(instance.ledger, slot.id), scene, known_to)
            if isinstance(decision, Wait):
                self._rests.append((slot, decision))
            else:
                yield self._job(Task.HOUR, slot, inputs=decision.inputs, needs_all=decision.needs_all)

    def _stations(
        self, as_of: Callable[[Series], datetime | None], asked: Sequence[Request]
    ) -> Iterator[Job]:
        """A station's ingest runs alone, and before its months."""
        instance, now = self._instance, self._instance.clock.now()
        waiting = inputs.to_ingest(instance.ledger, now)
        busy = {slot.station for slot in self.running}
        for slot in slots.due(
            instance.ledger, False, datetime.min.replace(year=1000, tzinfo=now.tzinfo), now
        ):
            if as_of(slot.id.series) and self._is_free(slot.id, waiting):
                yield self._job(Task.MONTH, slot)
        for station, files in waiting.items():
            is_asked = any(
                r.command.pipeline == "stations" and r.command.station in (None, station) for r in asked
            )
            if (
                station in instance.config.stations
                and station not in busy
                and (is_asked or as_of(("stations", station)))
            ):
                oldest = sorted(files, key=lambda item: (item.entry.modified, item.entry.url))
                slot = slots.unseen(inputs.station_files(station))
                yield self._job(Task.INGEST, slot, inputs=tuple(oldest[:FILES_PER_INGEST]))

    def _for_requests(self, asked: Sequence[Request], remote: bool = False) -> Iterator[Job]:
        instance = self._instance
        ready = [
            r
            for r in asked
            if bool(r.command.dask) == remote and self._postponed.get(r.id, 0) <= time.monotonic()
        ]
        for request in sorted(ready, key=lambda request: self._served.get(request.id, 0)):
            command = request.command
            waiting = (
                inputs.to_ingest(instance.ledger, instance.clock.now())
                if command.pipeline == "stations"
                else {}
            )
            for item in requests.queued(instance.ledger, request.id, len(self.running) + 16):
                slot_id = SlotId(command.pipeline, item["station"], item["slot"])
                if not self._is_free(slot_id, waiting) or (remote and self._has_unsent_scene(slot_id)):
                    continue
                slot = slots.get(instance.ledger, slot_id)
                if slot.state is not State.PUBLISHING and slot_id.series in instance.config.series():
                    self._served[request.id] = time.monotonic()
                    yield self._requested(request, slot, bool(item["from_raw"]))

    def _requested(self, request: Request, slot: Slot, from_raw: bool) -> Job:
        command = request.command
        files = inputs.of_slot(self._instance.ledger, slot.id) if from_raw else []
        # A station's fingerprint is of its values, which a new model or setting may leave as they are.
        is_forced = command.only == "all" or (bool(slot.id.station) and not command.from_raw)
        job = self._job(
            Task.MONTH if slot.id.station else Task.HOUR,
            slot,
            models_of(self._instance, command),
            request.id,
            inputs=tuple(item for item in files if item.state is not InputState.GONE),
            from_raw=from_raw,
        )
        publish = job.publish and not command.scenes_only
        return replace(job, rerun=True, publish=publish, current=None if is_forced else job.current)

    def _job(
        self,
        task: Task,
        slot: Slot,
        models: list[Bundle] | None = None,
        request: int | None = None,
        **details: Any,
    ) -> Job:
        instance, (pipeline, station, time) = self._instance, slot.id
        models = models or instance.registry.active(pipeline)
        span = {
            Task.HOUR: (time, time + HOUR),
            Task.MONTH: (floor_month(floor_month(time - HOUR) - HOUR), next_month(next_month(time)) + HOUR),
            Task.INGEST: (None, None),
        }
        return Job(
            task,
            slot.id,
            instance.config.settings(pipeline, station),
            instance.config.store_location,
            instance.config.state_dir,
            instance.config.simulated,
            scenes=slots.scenes(instance.ledger, slot.id.series, *span[task]),
            models=tuple(m for m in models if m.manifest.validity.station in (None, station)),
            overridden=frozenset(model.id for model in models if instance.registry.overridden(model.id)),
            current=slot.product.fingerprint if slot.product else None,
            revision=slot.issued + 1,
            rerun=slot.rerun,
            publish=not slot.stays_withdrawn(request) and not instance.is_paused(pipeline),
            request=request,
            **details,
        )

    def _is_free(self, slot: SlotId, waiting: dict[str, Any]) -> bool:
        is_ingesting = slot.station in waiting or inputs.station_files(slot.station) in self.running
        return slot not in self.running and not is_ingesting

    def _has_unsent_scene(self, slot: SlotId) -> bool:
        sql = """SELECT 1 FROM outbox WHERE kind = 'scene' AND pipeline = ? AND station = ?
                 AND (station != '' OR slot = ?)"""
        return bool(self._instance.ledger.value(sql, *slot))

    def _settle_rests(self) -> None:
        rests, self._rests = dict(self._rests), []
        if not rests:
            return
        with self._instance.ledger.transaction():
            for slot, rest in rests.items():
                changes = (
                    {"state": rest.state, "reason": rest.reason}
                    if rest.state and slot.state is not State.WITHDRAWN
                    else {}
                )
                slots.update(self._instance.ledger, slot.id, due=rest.until, **changes)
        # One event for a run of hours: a first start finds two days of them.
        for pipeline in {slot.id.pipeline for slot in rests}:
            gone = [
                (s, r)
                for s, r in rests.items()
                if s.id.pipeline == pipeline and r.state is State.MISSING != s.state
            ]
            if gone:
                newest, oldest = gone[0], gone[-1]
                span = {"hours": len(gone), "since": oldest[0].id.slot} if len(gone) > 1 else {}
                log.warning(
                    "slot_missing", pipeline=pipeline, slot=newest[0].id.slot, reason=newest[1].reason, **span
                )
