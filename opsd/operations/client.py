"""Giving a command from outside: to the daemon if one runs, and otherwise by taking the lock."""

import logging
import time
from collections.abc import Callable
from datetime import datetime

from opsd.config import Config
from opsd.daemon.instance import SYSTEM_CLOCK, Clock, Instance
from opsd.errors import OpsdError, UsageError
from opsd.ledger import history, outbox, requests
from opsd.ledger.database import Ledger
from opsd.ledger.lock import daemon_is_running, writer_lock
from opsd.ledger.requests import Reprocess, Request
from opsd.monitoring.logs import configure_logging
from opsd.operations import spool
from opsd.operations.commands import Command, Withdraw
from opsd.series import Series

ANSWER_SECONDS = 60
# With no daemon to go on trying, a command gives up on a store that fails for this long.
PATIENCE_SECONDS = 20
Progress = Callable[[str, int, int], None]


def submit(config: Config, command: Command, clock: Clock = SYSTEM_CLOCK) -> str:
    """The reply to a command. A refusal is raised."""
    configure_logging(logging.WARNING)
    name, deadline = spool.drop(config.state_dir, command), time.monotonic() + ANSWER_SECONDS
    while time.monotonic() < deadline:
        with writer_lock(config.state_dir) as held:
            if held:
                with Instance.open(config, clock, writing=True) as instance:
                    spool.answer_all(instance)
                    if isinstance(command, Withdraw):
                        _empty_outbox(instance)
        with Ledger.for_reading(config.state_dir) as ledger:
            answer = history.answer_to(ledger, name)
        if answer and answer.status:
            raise (UsageError if answer.status == 2 else OpsdError)(answer.reply)
        if answer and answer.status == 0:
            return answer.reply
        time.sleep(0.05)
    raise OpsdError("the daemon has not answered for a minute; the command stays queued for it")


def wait_for(config: Config, number: int, progress: Progress, clock: Clock = SYSTEM_CLOCK) -> Request:
    """Follow a request to its end, and do its work whenever no daemon does."""

    def look(ledger: Ledger) -> Request:
        request = requests.get(ledger, number)
        if request is None:
            raise OpsdError(f"there is no request {number}")
        progress(
            "scenes" if request.command.scenes_only else f"request {number}", request.done, request.total
        )
        return request

    while True:
        with writer_lock(config.state_dir) as held:
            if held:
                with Instance.open(config, clock, writing=True) as instance:
                    _work_on(instance, number, lambda: look(instance.ledger).state == "running")
        with Ledger.for_reading(config.state_dir) as ledger:
            if (request := look(ledger)).state != "running":
                return request
        time.sleep(0.2)


def ensure_scenes(
    config: Config, series: Series, start: datetime, end: datetime, progress: Progress
) -> Request:
    """Prepare the scenes that a range lacks from the configured sources, and wait until they are stored."""
    command = Reprocess(
        pipeline=series.pipeline,
        station=series.station or None,
        start=start,
        end=end,
        scenes_only=True,
        reason="training",
    )
    request = wait_for(config, int(submit(config, command)), progress)
    if request.state != "done":
        raise OpsdError(f"preparing the scenes {request.state}: {request.note}")
    return request


def _work_on(instance: Instance, number: int, is_running: Callable[[], bool]) -> None:
    from opsd.daemon.loop.engine import Engine

    with Engine(instance) as engine:
        engine.only_request = number
        healthy_at = time.monotonic()
        while not (engine.draining and engine.idle):
            engine.turn()
            engine.draining = not is_running() or daemon_is_running(instance.config.state_dir)
            if not engine.trouble:
                healthy_at = time.monotonic()
            elif time.monotonic() - healthy_at > PATIENCE_SECONDS:
                raise OpsdError(f"{engine.trouble}. Request {number} stays queued for the daemon")


def _empty_outbox(instance: Instance) -> None:
    from opsd.daemon.loop.engine import Engine

    with Engine(instance) as engine:
        engine.draining = True
        engine.finish()
    if outbox.length(instance.ledger):
        raise OpsdError(
            f"{engine.store.error}. The products are still in the store until `opsd run` can reach it"
        )
