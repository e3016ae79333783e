"""Who may write. The kernel drops these locks when their holder dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opsd.errors import OpsdError, UsageError

_WRITER, _DAEMON = "writer.lock", "daemon.lock"
HANDOVER_SECONDS = 80


@contextmanager
def writer_lock(state_dir: Path) -> Iterator[bool]:
    """For a command: whether it got the lock. A daemon always has the better right."""
    if daemon_is_running(state_dir):
        yield False
        return
    with _locked(state_dir, _WRITER, 0) as held:
        yield held


@contextmanager
def daemon_lock(state_dir: Path) -> Iterator[None]:
    """A second daemon is refused. A command that holds the lock sees this one waiting, and hands over."""
    with _locked(state_dir, _DAEMON, 0.5) as alone:
        if not alone:
            raise OpsdError(f"another daemon is running on {state_dir}; stop it, or use another state_dir")
        with _locked(state_dir, _WRITER, HANDOVER_SECONDS) as held:
            if not held:
                raise OpsdError(f"an opsd command still holds the lock in {state_dir}; wait for it or end it")
            yield


def daemon_is_running(state_dir: Path) -> bool:
    try:
        with (state_dir / _DAEMON).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def _locked(state_dir: Path, name: str, patience: float) -> Iterator[bool]:
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(state_dir / name, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise UsageError(f"cannot write to state_dir {state_dir}: {error.strerror}; join its group") from None
    try:
        yield _acquire(descriptor, time.monotonic() + patience)
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, deadline: float) -> bool:
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
