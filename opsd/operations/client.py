"""Giving a command from outside: to the daemon if one runs, and otherwise by taking the lock."""

import logging
import time
from collections.abc import Callable
from datetime import datetime

from opsd.config import Config
from opsd.daemon.instance import SYSTEM_CLOCK, Clock, Instance
from opsd.errors import OpsdError, UsageError
from opsd.ledger import history, inputs, outbox, requests
from opsd.ledger.database import Ledger
from opsd.ledger.inputs import InputState
from opsd.ledger.lock import daemon_is_running, writer_lock
from opsd.ledger.outbox import Kind, Lane
from opsd.ledger.requests import Reprocess, Request
from opsd.monitoring.logs import configure_logging
from opsd.operations import spool
from opsd.operations.commands import Command, Forget, Withdraw
from opsd.pipelines import find_pipeline
from opsd.series import Series

ANSWER_SECONDS = 60
# With no daemon to go on trying, a command gives up on a store that fails for this long.
PATIENCE_SECONDS = 20
# No request has this number.
NO_REQUEST = 0
Progress = Callable[[str, int, int], None]


def submit(config: Config, command: Command, clock: Clock = SYSTEM_CLOCK) -> str:
    """The reply to a command. A refusal is raised."""
    configure_logging(logging.WARNING)
    name = spool.drop(config.state_dir, command)
    deadline = time.monotonic() + ANSWER_SECONDS
    while time.monotonic() < deadline:
        with writer_lock(config.state_dir) as held:
            if held:
                try:
                    with Instance.open(config, clock, writing=True) as instance:
                        _carry_out(instance, command)
                finally:
                    # If it could not be taken up now, it must not surprise anyone later.
                    spool.take_back(config.state_dir, name)
        with Ledger.for_reading(config.state_dir) as ledger:
            answer = history.answer_to(ledger, name)
        if answer and answer.status:
            raise (UsageError if answer.status == 2 else OpsdError)(answer.reply)
        if answer and answer.status == 0:
            return answer.reply
        time.sleep(0.05)
    raise OpsdError("the daemon has not answered for a minute; the command stays queued for it")


def forget(config: Config, command: Forget) -> str:
    """The reply, once the rows have been taken out or put back."""
    reply = submit(config, command)
    while True:
        with Ledger.for_reading(config.state_dir) as ledger:
            order = inputs.get(ledger, Series(command.pipeline, command.station), command.url)
        if order is None or order.state is InputState.USED:
            return reply
        if order.state is not InputState.NEW:
            raise OpsdError(order.note)
        if order.note or not daemon_is_running(config.state_dir):
            raise OpsdError(f"{order.note or 'no daemon is running'}. It stays queued for the daemon")
        time.sleep(0.1)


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


def _carry_out(instance: Instance, command: Command) -> None:
    """In the daemon's place: catch up with the store, answer, and send what follows from that."""
    from opsd.daemon.loop.engine import Engine

    with Engine(instance) as engine:
        engine.only_request = NO_REQUEST
        if isinstance(command, Withdraw | Forget) and find_pipeline(command.pipeline).intake.grows:
            engine.also_serves = set(instance.config.series_of(command.pipeline, command.station))
        engine.finish()
    if engine.disk_error:
        raise OpsdError(f"cannot write to {instance.config.state_dir}: {engine.disk_error}")
    kinds_left = {entry.kind for entry in outbox.entries(instance.ledger, Lane.STORE)}
    if (
        isinstance(command, Withdraw | Forget)
        and kinds_left & {Kind.WITHDRAWAL, Kind.PRODUCT}
        and engine.trouble
    ):
        raise OpsdError(
            f"{engine.trouble}. The products are still in the store until `opsd run` can reach it"
        )
