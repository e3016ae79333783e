"""What operators can ask of the holder of the lock, and what it does about each."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from opsd.daemon.instance import Instance
from opsd.daemon.loop.transitions import Change, Event
from opsd.daemon.publish.receipts import take_back
from opsd.errors import OpsdError
from opsd.ledger import facts, requests, slots
from opsd.ledger.requests import Reprocess
from opsd.ledger.slots import State
from opsd.operations import reprocess
from opsd.pipelines import find_pipeline
from opsd.settings.base import Section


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


class Activate(Section):
    action: Literal["activate"] = "activate"
    model: str
    override: bool = False


class Rollback(Section):
    action: Literal["rollback"] = "rollback"
    pipeline: str
    station: str | None = None


Command = Annotated[
    Reprocess | Cancel | Pause | Resume | Withdraw | Activate | Rollback, Field(discriminator="action")
]


def apply(instance: Instance, command: Command, who: str) -> str:
    """Carry a command out inside a transaction, and give the reply. A request's reply is its id."""
    ledger = instance.ledger
    match command:
        case Reprocess():
            command, total = reprocess.checked(instance, command)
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
            instance.config.series_of(command.pipeline)
            pause = facts.Pause(by=who, since=instance.clock.now(), reason=command.reason)
            facts.PAUSED.set(ledger, pause, command.pipeline)
            return f"{command.pipeline} is paused; its scenes are still archived"
        case Resume():
            instance.config.series_of(command.pipeline)
            facts.PAUSED.set(ledger, None, command.pipeline)
            slots.rerun(ledger, command.pipeline, State.HELD)
            held = slots.tallies(ledger, command.pipeline)[State.HELD]
            return f"{command.pipeline} is publishing; {held} held slots will be made with the active model"
        case Withdraw():
            return _withdraw(instance, command, who)
        case Activate():
            bundle = instance.registry.activate(command.model, who, command.override)
            slots.rerun(ledger, bundle.manifest.pipeline, State.NO_MODEL)
            return f"{bundle.id} is active for {bundle.manifest.validity.describe()}"
        case Rollback():
            bundle = instance.registry.rollback(command.pipeline, command.station, who)
            # It may have been all that kept the bundled model from serving.
            slots.rerun(ledger, command.pipeline, State.NO_MODEL)
            return f"{bundle.id} no longer serves; `opsd reprocess --only stale` redoes its products"


def _withdraw(instance: Instance, command: Withdraw, who: str) -> str:
    start = find_pipeline(command.pipeline).calendar.first(command.start)
    chosen = [
        slot
        for series in instance.config.series_of(command.pipeline, command.station)
        for slot in slots.between(instance.ledger, series, start, command.end).values()
        if slot.issued and slot.state is not State.WITHDRAWN
    ]
    if not chosen:
        raise OpsdError("nothing in that range is published; `opsd slots` shows what is")
    change = Change(
        Event.WITHDRAWN, f"withdrawn by {who}: {command.reason}", request=requests.last_id(instance.ledger)
    )
    for slot in chosen:
        instance.advance(slot.id, change)
    take_back(instance, chosen, command.reason, who)
    return f"{len(chosen)} products are withdrawn to revisions/; they stay so until reprocessed"
