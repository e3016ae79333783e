"""The parent's side of the model life cycle: it starts the learner, and watches it.

No array library may be imported from here.
"""

import multiprocessing
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess

import structlog

from opsd.config import Config
from opsd.daemon.instance import Clock
from opsd.pipelines import PIPELINES
from opsd.registry.registry import Registry
from opsd.training.status import read_statuses, statuses_path, write_statuses

log = structlog.get_logger()
# The learner rewrites its status at every step, and no step takes this long.
STUCK_SECONDS = 6 * 3600
_LONGEST_PAUSE_SECONDS = 24 * 3600


class Learning:
    def __init__(self, config: Config, registry: Registry, clock: Clock) -> None:
        self._config = config
        self._registry = registry
        self._clock = clock
        self._process: BaseProcess | None = None
        self._history = registry.history()
        self._next_pass = 0.0
        self._deaths = 0
        self._heard = (0, 0.0)

    @property
    def busy(self) -> bool:
        if self._process and not self._process.is_alive():
            self._reap(self._process)
        return self._process is not None

    def tick(self) -> None:
        """Start a pass if one is due. Returns at once."""
        if self.busy:
            self._end_if_stuck()
        elif time.monotonic() >= self._next_pass or self._history != self._registry.history():
            self._start()

    def reconfigure(self, config: Config) -> None:
        """A pass under way is cut short if its settings have changed. Training resumes in the next."""
        if (config.training, config.series()) != (self._config.training, self._config.series()):
            self.close()
        self._config, self._next_pass = config, 0

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process.close()
            self._process = None

    def _start(self) -> None:
        from opsd.daemon.training.process import main

        self._history = self._registry.history()
        self._next_pass = time.monotonic() + 60 * self._config.training.poll_minutes
        series = [
            one
            for one, settings in self._config.series().items()
            if settings.references or not PIPELINES[one.pipeline].references
        ]
        if not series:
            statuses_path(self._config.state_dir).unlink(missing_ok=True)
            return
        process = multiprocessing.get_context("spawn").Process(
            target=main, args=(self._config, series, self._clock.now()), name="opsd-learner"
        )
        process.start()
        self._process, self._heard = process, (0, time.monotonic())

    def _reap(self, process: BaseProcess) -> None:
        status = process.exitcode
        self.close()
        self._deaths = self._deaths + 1 if status else 0
        # What kills it once, such as a lack of memory, is likely to do so again.
        pause = min(
            60 * self._config.training.poll_minutes * 2 ** min(self._deaths, 20), _LONGEST_PAUSE_SECONDS
        )
        if status:
            self._next_pass = time.monotonic() + pause
            log.error("learner_died", status=status, pause_seconds=pause)
            note = {"error": f"the learner died with status {status}; it may lack memory", "basis": ""}
            with suppress(OSError):
                statuses = read_statuses(self._config.state_dir)
                write_statuses(
                    self._config.state_dir, {k: s.model_copy(update=note) for k, s in statuses.items()}
                )

    def _end_if_stuck(self) -> None:
        with suppress(OSError):
            if (written := statuses_path(self._config.state_dir).stat().st_mtime_ns) != self._heard[0]:
                self._heard = (written, time.monotonic())
        if self._process and time.monotonic() - self._heard[1] > STUCK_SECONDS:
            self._process.kill()
