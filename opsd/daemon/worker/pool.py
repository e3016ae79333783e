"""Long-lived spawned workers, each watched by a thread that kills it at its deadline."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Protocol

from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.worker.messages import Job, Outcome, Result

_PR_SET_PDEATHSIG = 1
START_SECONDS = 120


class Runner(Protocol):
    def run(self, job: Job, timeout_seconds: float) -> Outcome: ...

    def close(self) -> None: ...


class Pool:
    """Runs one job on each runner at a time, and posts `finished` with the job and its outcome."""

    def __init__(self, runners: list[Runner], inbox: Inbox, finished: Callable[[Job, Outcome], None]) -> None:
        self._inbox = inbox
        self._finished = finished
        self._runners = runners
        self._queues: list[SimpleQueue[tuple[Job, float] | None]] = [SimpleQueue() for _ in runners]
        # The last to finish is the next to be used, so that a light load keeps one worker warm.
        self._idle = list(self._queues)
        for runner, queue in zip(runners, self._queues, strict=True):
            threading.Thread(target=self._serve, args=(runner, queue), daemon=True).start()

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, job: Job, timeout_seconds: float) -> None:
        self._idle.pop().put((job, timeout_seconds))

    def close(self) -> None:
        for runner, queue in zip(self._runners, self._queues, strict=True):
            queue.put(None)
            runner.close()

    def _serve(self, runner: Runner, queue: "SimpleQueue[tuple[Job, float] | None]") -> None:
        while order := queue.get():
            job, timeout_seconds = order
            self._inbox.post(partial(self._release, queue, job, runner.run(job, timeout_seconds)))

    def _release(self, queue: "SimpleQueue[tuple[Job, float] | None]", job: Job, outcome: Outcome) -> None:
        self._idle.append(queue)
        self._finished(job, outcome)


class Worker:
    """A process that is started when first needed, and again after it is lost."""

    def __init__(self, niceness: int = 0) -> None:
        self._niceness = niceness
        self._process: Any = None
        self._pipe: Any = None

    def run(self, job: Job, timeout_seconds: float) -> Outcome:
        reading = None
        try:
            if not (self._process and self._process.is_alive()):
                self._start()
            self._pipe.send(job)
            # Each file that is opened starts the time again: a station's first ingest may be of hundreds.
            while self._pipe.poll(timeout_seconds):
                message = self._pipe.recv()
                if isinstance(message, Outcome):
                    return message
                reading = message
            cause = f"the worker gave no answer for {timeout_seconds:g} s and was killed"
        except (EOFError, OSError):
            cause = "the worker died"
        self.close()
        return Outcome(Result.CRASHED, cause, worker_lost=True, suspect=reading)

    def close(self) -> None:
        """Workers write nothing, so killing one loses nothing."""
        if process := self._process:
            process.kill()
            process.join(10)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        with theirs:
            process = context.Process(
                target=_work, args=(theirs, self._niceness), name="opsd-worker", daemon=True
            )
            process.start()
        self._process = process
        if not self._pipe.poll(START_SECONDS):
            raise EOFError
        self._pipe.recv()


def die_with_parent() -> None:
    """Have the kernel kill this spawned process when the thread that started it ends, however it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():
        sys.exit()


def _work(pipe: Connection, niceness: int) -> None:
    die_with_parent()
    if niceness:
        os.nice(niceness)
    # A terminal signals the whole group, but it is the parent that decides when workers end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    from opsd.daemon.worker.run import run_job
    from opsd.monitoring.logs import configure_logging

    configure_logging()
    try:
        pipe.send(None)
        while True:
            pipe.send(run_job(pipe.recv(), pipe.send))
    except (EOFError, BrokenPipeError):
        return
