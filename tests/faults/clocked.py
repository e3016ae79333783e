"""`opsd run` on a clock that is kept in a file. Spawned workers import this too, and get its traps."""

import os
import sys
import time
from datetime import datetime
from pathlib import Path

from opsd.config import load_config
from opsd.daemon.instance import Clock
from opsd.daemon.service import serve
from opsd.ledger import facts
from opsd.ledger.database import Ledger


class FileClock(Clock):
    def __init__(self, path):
        self._path = path

    def now(self):
        return datetime.fromisoformat(self._path.read_text())


def trap(event, arguments):
    """Opening a file of one of these names does what a fault in HDF5 would."""
    if event != "open" or not isinstance(arguments[0], str | Path):
        return
    path = Path(arguments[0])
    if path.name.startswith("crashing_"):
        os._exit(139)
    if path.name.startswith("hanging_") and not (path.parent / ".hung").exists():
        (path.parent / ".hung").touch()
        time.sleep(3600)


def main(path):
    state_dir = load_config(path).state_dir

    def note_idle():
        with Ledger.for_reading(state_dir) as ledger:
            polled = facts.POLLED.get(ledger)
        if polled:
            os.utime(path.with_name("idle"), (polled.timestamp(),) * 2)

    serve(path, FileClock(path.with_name("clock")), note_idle)


if __name__ == "__main__":
    main(Path(sys.argv[-1]))
else:
    sys.addaudithook(trap)
