"""The folder in which commands wait for the holder of the lock, whose replies go into the ledger."""

import pwd
import time
import uuid
from contextlib import suppress
from pathlib import Path

import structlog
from pydantic import TypeAdapter, ValidationError

from opsd.daemon.instance import Instance
from opsd.errors import OpsdError, UsageError
from opsd.ledger import history
from opsd.ledger.history import Answer
from opsd.operations.commands import Command, apply
from opsd.storage.atomic import write_atomically

log = structlog.get_logger()
MAX_BYTES = 1 << 16
_INTERRUPTED = "the command was interrupted; check `opsd status` before you give it again"


def drop(state_dir: Path, command: Command) -> str:
    """Leave a command for the holder of the lock, and give the name under which it is answered."""
    name = f"{time.time_ns():020}-{uuid.uuid4().hex}"
    try:
        text = command.model_dump_json().encode()
    except ValueError:
        raise UsageError(
            "the command holds bytes that are not UTF-8; check the terminal's encoding"
        ) from None
    if len(text) > MAX_BYTES:
        raise UsageError("the command is longer than 64 KiB; shorten its reason")
    try:
        write_atomically(state_dir / "spool" / f"{name}.json", text)
    except PermissionError:
        raise UsageError(f"cannot write to {state_dir}; join the group that owns it") from None
    return name


def take_back(state_dir: Path, name: str) -> None:
    (state_dir / "spool" / f"{name}.json").unlink(missing_ok=True)


def answer_all(instance: Instance) -> bool:
    """Carry out the waiting commands, oldest first. True if there were any."""
    paths = sorted(instance.config.state_dir.glob("spool/[0-9]*.json"))
    for path in paths:
        answer = history.answer_to(instance.ledger, path.stem)
        if answer is None:
            _answer(instance, path)
        elif answer.status is None:
            history.set_answer(instance.ledger, path.stem, Answer(_INTERRUPTED, 1))
        path.unlink(missing_ok=True)
    return bool(paths)


def _answer(instance: Instance, path: Path) -> None:
    ledger = instance.ledger
    who = _owner(path)
    text = ""
    with suppress(OSError, UnicodeError), path.open() as file:
        text = file.read(MAX_BYTES)
    # Noted first, because a rollback that a crash cut short must not be made twice.
    history.add_command(ledger, path.stem, instance.clock.now(), who, text, _INTERRUPTED)
    try:
        with ledger.transaction():
            reply = apply(instance, TypeAdapter(Command).validate_json(text), who)
            history.set_answer(ledger, path.stem, Answer(reply, 0))
    except (OpsdError, ValidationError) as error:
        reply = str(error) if isinstance(error, OpsdError) else "this release does not know the command"
        history.set_answer(ledger, path.stem, Answer(reply, 2 if isinstance(error, UsageError) else 1))
    log.info("command_answered", by=who, command=text, reply=reply)


def _owner(path: Path) -> str:
    uid = path.stat().st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
