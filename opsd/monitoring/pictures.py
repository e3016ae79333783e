"""Pictures for the status page, drawn when asked for by a process that live work never waits for."""

import threading
from concurrent.futures import Future
from queue import Empty, SimpleQueue

import structlog

from opsd.daemon.instance import Instance
from opsd.daemon.worker.messages import Job, Task
from opsd.daemon.worker.pool import Worker
from opsd.series import SlotId

log = structlog.get_logger()
LOWEST_PRIORITY = 19
PICTURES_KEPT = 24
MOST_WAITING = 8
# The process then gives its memory back.
IDLE_SECONDS = 120
DRAW_SECONDS = 300
Picture = Future[bytes | None]


class Pictures:
    def __init__(self) -> None:
        self._worker = Worker(niceness=LOWEST_PRIORITY)
        self._orders: SimpleQueue[tuple[Job, Picture] | None] = SimpleQueue()
        self._lock = threading.Lock()
        # By the product's SHA-256; the one last asked for comes last.
        self._kept: dict[str, Picture] = {}
        threading.Thread(target=self._serve, daemon=True).start()

    def get(self, instance: Instance, slot: SlotId, sha256: str) -> bytes | None:
        """Waits for the picture. None if it cannot be drawn, or if too many others wait."""
        with self._lock:
            picture = self._kept.pop(sha256, None)
            if picture is None or (picture.done() and picture.result() is None):
                if self._orders.qsize() >= MOST_WAITING:
                    return None
                config = instance.config
                settings = config.settings(*slot.series)
                job = Job(Task.PICTURE, slot, settings, config.store_location, instance.clock.now())
                picture = Picture()
                self._orders.put((job, picture))
            self._kept[sha256] = picture
            if len(self._kept) > PICTURES_KEPT:
                del self._kept[next(iter(self._kept))]
        return picture.result()

    def close(self) -> None:
        self._orders.put(None)
        self._worker.close()

    def _serve(self) -> None:
        """One thread for all, since a worker dies with the thread that started it."""
        while True:
            try:
                order = self._orders.get(timeout=IDLE_SECONDS)
            except Empty:
                self._worker.close()
                continue
            if order is None:
                return
            job, picture = order
            outcome = self._worker.run(job, DRAW_SECONDS)
            if outcome.picture is None:
                pipeline = job.slot.pipeline
                log.warning(
                    "picture_failed", pipeline=pipeline, cause=outcome.note, exception=outcome.traceback
                )
            picture.set_result(outcome.picture)
