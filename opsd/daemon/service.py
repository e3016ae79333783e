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
from opsd.ledger import outbox, slots
from opsd.ledger.lock import daemon_lock
from opsd.monitoring.logs import configure_logging
from opsd.pipelines import NAMES

log = structlog.get_logger()
DRAIN_SECONDS = 90
# The loop counts as stuck when it has not turned for this long.
STUCK_SECONDS = 60
_NEED_RESTART = ("state_dir", "listen", "workers", "store")


def run_once(config: Config, clock: Clock = SYSTEM_CLOCK) -> None:
    """Poll, finish all that is due, and raise if some of it failed."""
    with _running(config, clock) as engine:
        ledger = engine.instance.ledger
        last_run = ledger.value("SELECT max(id) FROM runs") or 0
        _on_stop(lambda: setattr(engine, "draining", True))
        engine.poll()
        _finish(engine)
        with closing(Learning(config, engine.instance.registry, clock)) as learning:
            if not engine.draining and _may_train(engine.instance):
                learning.tick()
            while learning.busy and not engine.draining:
                engine.turn()
        engine.store.look_at_models()
        _finish(engine)
        if trouble := engine.disk_error or engine.store.error or engine.postponed:
            raise OpsdError(
                f"{trouble}; {outbox.length(ledger)} objects wait for the store, and nothing is lost"
            )
        if failed := ledger.value("SELECT count(*) FROM runs WHERE id > ? AND result = 'failed'", last_run):
            raise OpsdError(f"{failed} runs failed; `opsd status` and `opsd explain` say why")


def serve(path: Path, clock: Clock = SYSTEM_CLOCK, when_idle: Callable[[], None] = lambda: None) -> None:
    with _running(load_config(path), clock, draws=True) as engine:
        _Service(engine, path).run(when_idle)


@contextmanager
def _running(config: Config, clock: Clock, draws: bool = False) -> Iterator[Engine]:
    if not config.series():
        raise UsageError("no pipeline is configured; add a [tropopause], [profiles] or [stations.NAME] table")
    configure_logging()
    with daemon_lock(config.state_dir), Instance.open(config, clock, writing=True) as instance:
        with instance.ledger.transaction():
            _look_for_models(instance)
            instance.ledger.set_fact("reload_error", None)
        with Engine(instance, draws) as engine:
            yield engine


def _look_for_models(instance: Instance) -> None:
    """Fill waiting slots if the active models have changed behind the ledger's back, as by a restore."""
    for pipeline in NAMES:
        active = [bundle.id for bundle in instance.registry.active(pipeline)]
        if active != (instance.ledger.fact(f"models/{pipeline}") or []):
            instance.ledger.set_fact(f"models/{pipeline}", active)
            slots.rerun(instance.ledger, pipeline, slots.State.NO_MODEL)


def _may_train(instance: Instance) -> bool:
    """Otherwise the learner would only score stations for metrics, which a single run does not serve."""
    config = instance.config
    lacks_model = bool(config.stations) and not instance.registry.active("stations")
    has_references = any(settings.references for settings in config.series().values())
    return has_references or lacks_model or config.training.retrain_days is not None


def _finish(engine: Engine) -> None:
    engine.turn()
    while not engine.idle and not engine.disk_error:
        engine.turn()


def _on_stop(handler: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: handler())


class _Service:
    def __init__(self, engine: Engine, path: Path) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler

        self._engine, self._instance, self._path = engine, engine.instance, path
        self._notifier = Notifier()
        self._scheduler = BackgroundScheduler(timezone=UTC)
        self._learning = Learning(self._instance.config, self._instance.registry, self._instance.clock)
        self._stops, self._must_reload, self._must_poll = 0, False, False
        self._turned = self._polled = time.monotonic()

    def run(self, when_idle: Callable[[], None]) -> None:
        from opsd.monitoring.http import listening

        faulthandler.enable()
        _on_stop(self._ask_to_stop)
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_must_reload", True))
        with listening(self._engine, self._ailment) as address, closing(self._learning):
            self._scheduler.start()
            self._schedule()
            self._notifier.send("READY=1")
            log.info("daemon_started", version=__version__, listen=address)
            while not self._stops:
                self._turn()
                if self._engine.idle and not self._must_poll:
                    when_idle()
            self._drain()

    def _ask_to_stop(self) -> None:
        self._stops += 1

    def _schedule(self) -> None:
        self._must_poll = True
        self._scheduler.add_job(
            self._tick,
            "interval",
            seconds=self._instance.config.poll_seconds,
            id="poll",
            replace_existing=True,
            misfire_grace_time=None,
        )

    def _tick(self) -> None:
        self._must_poll = True
        self._engine.post(lambda: None)

    def _turn(self) -> None:
        if self._must_reload:
            self._must_reload = False
            self._reload()
        # The scheduler follows the wall clock, and would sleep for as long as that had jumped back.
        if time.monotonic() - self._polled > 2 * self._instance.config.poll_seconds + 1:
            self._schedule()
        if self._must_poll and not self._engine.draining:
            self._must_poll, self._polled = False, time.monotonic()
            self._engine.post(self._engine.poll)
            self._engine.post(self._learning.tick)
        self._engine.turn()
        self._turned = time.monotonic()
        self._notifier.ping()

    def _reload(self) -> None:
        self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        error = None
        try:
            config = load_config(self._path)
            if fixed := [
                name
                for name in _NEED_RESTART
                if getattr(config, name) != getattr(self._instance.config, name)
            ]:
                raise UsageError(f"a change of {', '.join(fixed)} needs a restart")
            self._engine.reconfigure(config)
            self._learning.reconfigure(config)
            self._schedule()
            log.info("configuration_reloaded")
        except UsageError as refusal:
            error = str(refusal)
            log.error("configuration_refused", cause=error)
        self._engine.post(lambda: self._instance.ledger.set_fact("reload_error", error))
        self._notifier.send("READY=1")

    def _drain(self) -> None:
        """Finish the runs under way and their uploads. A second signal cuts that short, and loses nothing."""
        self._notifier.send("STOPPING=1")
        self._scheduler.shutdown(wait=False)
        self._engine.draining, deadline = True, time.monotonic() + DRAIN_SECONDS
        self._turn()
        while not self._engine.drained and self._stops < 2 and time.monotonic() < deadline:
            self._turn()
        log.info("daemon_stopped", unsent=outbox.length(self._instance.ledger))

    def _ailment(self, readiness: bool) -> str | None:
        """Why the daemon is not healthy or, with `readiness`, not able to publish."""
        if time.monotonic() - self._turned > STUCK_SECONDS:
            return "the main loop is stuck"
        if not readiness:
            return None
        return "stopping" if self._stops else self._engine.disk_error or self._engine.store.error
