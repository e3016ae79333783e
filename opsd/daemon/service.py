"""`opsd run`: the engine under a scheduler, signals, systemd and an HTTP server."""

import faulthandler
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC
from pathlib import Path

import structlog

from opsd import __version__
from opsd.config import Config, load_config
from opsd.daemon.instance import SYSTEM_CLOCK, Clock, Instance
from opsd.daemon.loop.engine import Engine
from opsd.daemon.systemd import Notifier
from opsd.daemon.training.supervisor import Learning
from opsd.errors import OpsdError, UsageError
from opsd.ledger import facts, outbox, slots
from opsd.ledger.lock import daemon_lock
from opsd.monitoring.logs import configure_logging
from opsd.pipelines import PIPELINES

log = structlog.get_logger()
DRAIN_SECONDS = 90
POLLS_PER_SWEEP = 30
# The loop counts as stuck when it has not turned for this long.
STUCK_SECONDS = 60
_NEED_RESTART = ("state_dir", "listen", "workers", "store")


def run_once(config: Config, clock: Clock = SYSTEM_CLOCK) -> None:
    """Poll, finish all that is due, and raise if some of it failed."""
    with _running(config, clock) as engine:
        _on_stop(lambda: setattr(engine, "draining", True))
        engine.poll()
        engine.sweep()
        engine.finish()
        with closing(Learning(config, engine.instance.registry, clock)) as learning:
            if not engine.draining and _may_train(engine.instance):
                learning.tick()
            while learning.busy and not engine.draining:
                engine.turn()
        engine.store.look_at_models()
        engine.finish()
        if engine.trouble:
            unsent = outbox.length(engine.instance.ledger)
            raise OpsdError(f"{engine.trouble}; {unsent} objects wait for the store, and nothing is lost")
        if engine.failed_runs:
            raise OpsdError(f"{engine.failed_runs} runs failed; `opsd status` says why")


def serve(path: Path, clock: Clock = SYSTEM_CLOCK, when_idle: Callable[[], None] = lambda: None) -> None:
    with _running(load_config(path), clock) as engine:
        _Service(engine, path).run(when_idle)


@contextmanager
def _running(config: Config, clock: Clock) -> Iterator[Engine]:
    if not config.series():
        raise UsageError(f"no pipeline is configured; add a table for one of {', '.join(PIPELINES)}")
    configure_logging()
    with daemon_lock(config.state_dir), Instance.open(config, clock, writing=True) as instance:
        with instance.ledger.transaction():
            _look_for_models(instance)
            facts.RELOAD_ERROR.set(instance.ledger, None)
        with Engine(instance) as engine:
            yield engine


def _look_for_models(instance: Instance) -> None:
    """Fill waiting slots if the active models have changed behind the ledger's back, as by a restore."""
    for pipeline in PIPELINES:
        active = [bundle.id for bundle in instance.registry.active(pipeline)]
        if active != (facts.ACTIVE_MODELS.get(instance.ledger, pipeline) or []):
            facts.ACTIVE_MODELS.set(instance.ledger, active, pipeline)
            slots.rerun(instance.ledger, pipeline, slots.State.NO_MODEL)


def _may_train(instance: Instance) -> bool:
    """Otherwise the learner would only score products for metrics, which a single run does not serve."""
    config = instance.config
    lacks_model = any(
        not one.references and not instance.registry.active(one.name) for one in config.pipelines()
    )
    has_references = any(settings.references for settings in config.series().values())
    return has_references or lacks_model or config.training.retrain_days is not None


def _on_stop(handler: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: handler())


class _Service:
    def __init__(self, engine: Engine, path: Path) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler

        self._engine = engine
        self._instance = engine.instance
        self._path = path
        self._notifier = Notifier()
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._learning = Learning(self._instance.config, self._instance.registry, self._instance.clock)
        self._stops = 0
        self._turned = time.monotonic()
        self._clock_offset = time.time() - self._turned

    def run(self, when_idle: Callable[[], None]) -> None:
        from opsd.monitoring.http import listening

        faulthandler.enable()
        _on_stop(self._ask_to_stop)
        signal.signal(signal.SIGHUP, lambda *_: self._engine.inbox.post(self._reload))
        with listening(self._engine, self._trouble) as address, closing(self._learning):
            self._scheduler.start()
            self._schedule()
            self._notifier.send("READY=1")
            log.info("daemon_started", version=__version__, listen=address)
            while not self._stops:
                self._turn()
                if self._engine.idle:
                    when_idle()
            self._drain()

    def _ask_to_stop(self) -> None:
        self._stops += 1

    def _schedule(self) -> None:
        """Start each periodic task afresh. The scheduler's threads only hand it to the main loop."""
        poll_seconds = self._instance.config.poll_seconds
        intervals = {
            self._engine.poll: poll_seconds,
            self._learning.tick: poll_seconds,
            self._engine.sweep: min(POLLS_PER_SWEEP * poll_seconds, 3600),
        }
        self._scheduler.remove_all_jobs()
        for task, seconds in intervals.items():
            self._engine.inbox.post(task)
            self._scheduler.add_job(self._engine.inbox.post, "interval", [task], seconds=seconds)

    def _turn(self) -> None:
        self._engine.turn()
        self._turned = time.monotonic()
        self._notifier.ping()
        # The scheduler follows the wall clock, and would sleep for as long as that had jumped back.
        offset = time.time() - time.monotonic()
        if offset < self._clock_offset - 1:
            self._schedule()
        self._clock_offset = offset

    def _reload(self) -> None:
        self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        error = None
        try:
            config = load_config(self._path)
            running = self._instance.config
            if fixed := [name for name in _NEED_RESTART if getattr(config, name) != getattr(running, name)]:
                raise UsageError(f"a change of {', '.join(fixed)} needs a restart")
            self._engine.reconfigure(config)
            self._learning.reconfigure(config)
            self._schedule()
            log.info("configuration_reloaded")
        except UsageError as refusal:
            error = str(refusal)
            log.error("configuration_refused", cause=error)
        self._notifier.send("READY=1")
        facts.RELOAD_ERROR.set(self._instance.ledger, error)

    def _drain(self) -> None:
        """Finish the runs under way and their uploads. A second signal cuts that short, and loses nothing."""
        self._notifier.send("STOPPING=1")
        self._scheduler.shutdown(wait=False)
        self._engine.draining = True
        deadline = time.monotonic() + DRAIN_SECONDS
        self._turn()
        while not self._engine.drained and self._stops < 2 and time.monotonic() < deadline:
            self._turn()
        log.info("daemon_stopped", unsent=outbox.length(self._instance.ledger))

    def _trouble(self, readiness: bool) -> str | None:
        """Why the daemon is not healthy or, with `readiness`, not able to publish."""
        if time.monotonic() - self._turned > STUCK_SECONDS:
            return "the main loop is stuck"
        if not readiness:
            return None
        return "stopping" if self._stops else self._engine.disk_error or self._engine.store.error
