"""What operators can ask of the holder of the lock, and what it does about each."""

import time
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from opsd.daemon.instance import Instance
from opsd.daemon.publish.receipts import set_control
from opsd.errors import OpsdError
from opsd.ledger import facts, inputs, outbox, requests, slots
from opsd.ledger.inputs import Action
from opsd.ledger.requests import Reprocess
from opsd.ledger.slots import State
from opsd.operations import reprocess, withdrawal
from opsd.settings.base import Section
from opsd.storage.sources import Entry


class Cancel(Section):
    action: Literal["cancel"] = "cancel"
    request: int = Field(ge=0, lt=2**63)


class Pause(Section):
    action: Literal["pause"] = "pause"
    pipeline: str
    reason: str = ""


class Resume(Section):
    action: Literal["resume"] = "resume"
    pipeline: str


class Withdraw(Section):
    action: Literal["withdraw"] = "withdraw"
    pipeline: str
    station: str | None = None
    start: datetime
    end: datetime
    reason: str


class Forget(Section):
    action: Literal["forget"] = "forget"
    pipeline: str
    station: str
    file: str
    undo: bool = False

    @property
    def url(self) -> str:
        """What it is listed as among the series' files."""
        return f"forget:{self.file}"


class Resend(Section):
    action: Literal["resend"] = "resend"


class Activate(Section):
    action: Literal["activate"] = "activate"
    model: str
    override: bool = False


class Rollback(Section):
    action: Literal["rollback"] = "rollback"
    pipeline: str
    station: str | None = None


Command = Annotated[
    Reprocess | Cancel | Pause | Resume | Withdraw | Forget | Resend | Activate | Rollback,
    Field(discriminator="action"),
]


def apply(instance: Instance, command: Command, who: str) -> str:
    """Carry a command out inside a transaction, and give the reply. A request's reply is its id."""
    ledger = instance.ledger
    match command:
        case Reprocess():
            command, total = reprocess.checked(instance, command)
            withdrawal.restore_hours(instance, command)
            return str(requests.add(ledger, command, who, instance.clock.now(), total))
        case Cancel():
            request = requests.get(ledger, command.request)
            if request is None or request.state != "running":
                raise OpsdError(
                    f"request {command.request} is not running; `opsd requests` lists those that are"
                )
            requests.finish(ledger, request.id, "cancelled", f"cancelled by {who}")
            return f"request {request.id} is cancelled after {request.done} of {request.total} slots"
        case Pause():
            pause = facts.Pause(by=who, since=instance.clock.now(), reason=command.reason)
            _set_pause(instance, command.pipeline, pause)
            return f"{command.pipeline} is paused; its scenes are still archived"
        case Resume():
            _set_pause(instance, command.pipeline, None)
            slots.rerun(ledger, command.pipeline, State.HELD)
            held = slots.tallies(ledger, command.pipeline)[State.HELD]
            return f"{command.pipeline} is publishing; {held} held slots will be made with the active model"
        case Withdraw():
            chosen = instance.config.series_of(command.pipeline, command.station)
            return withdrawal.withdraw(instance, chosen, command.start, command.end, command.reason, who)
        case Forget():
            series = instance.config.one_series(command.pipeline, command.station)
            entry = Entry(command.url, command.file, 0, time.time(), str(time.time_ns()))
            inputs.order(
                ledger,
                series,
                Action.UNFORGET if command.undo else Action.FORGET,
                entry,
                instance.clock.now(),
            )
            reply = f"the rows of {command.file} {'count again' if command.undo else 'are forgotten'}"
            waits = "; the products stay as they are until the pipeline is resumed, unless you withdraw them"
            return reply + waits if instance.is_paused(command.pipeline) else reply
        case Resend():
            return f"{outbox.send_again(ledger)} notices are sent again"
        case Activate():
            return _activate(instance, command, who)
        case Rollback():
            return _roll_back(instance, command, who)


def _activate(instance: Instance, command: Activate, who: str) -> str:
    registry = instance.registry
    is_new_surface = registry.changes_surface(registry.get(command.model))
    bundle = registry.activate(command.model, who, command.override)
    slots.rerun(instance.ledger, bundle.manifest.pipeline, State.NO_MODEL)
    change = f". The product's surface is now {bundle.manifest.surface}" if is_new_surface else ""
    return f"{bundle.id} is active for {bundle.manifest.validity.describe()}{change}"


def _roll_back(instance: Instance, command: Rollback, who: str) -> str:
    bundle = instance.registry.rollback(command.pipeline, command.station, who)
    # It may have been all that kept the bundled model from serving.
    slots.rerun(instance.ledger, command.pipeline, State.NO_MODEL)
    is_new_surface = instance.registry.changes_surface(bundle)
    change = f". The product's surface is no longer {bundle.manifest.surface}" if is_new_surface else ""
    return f"{bundle.id} no longer serves; reprocessing with --only stale redoes its products{change}"


def _set_pause(instance: Instance, pipeline: str, pause: facts.Pause | None) -> None:
    instance.config.series_of(pipeline)
    set_control(instance, pipeline, instance.control(pipeline).model_copy(update={"paused": pause}))
