"""How other threads reach the main loop, which alone touches the ledger."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")
# A flood of calls must not keep the loop from its other work.
_CALLS_PER_TURN = 1000


class Inbox:
    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    @property
    def is_empty(self) -> bool:
        return self._calls.empty()

    def post(self, call: Callable[[], None]) -> None:
        """Have the main loop make a call."""
        self._calls.put(call)

    def wake(self) -> None:
        """Have the main loop turn again without waiting."""
        self.post(lambda: None)

    def in_background(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        """Do `work` in a thread. The main loop hands its result, or its error, to `then`."""

        def run() -> None:
            try:
                self.post(partial(then, work()))
            except Exception as error:
                self.post(partial(then, error))

        threading.Thread(target=run, daemon=True).start()

    def take(self, wait_seconds: float) -> None:
        """Make the calls that are there, waiting this long for the first."""
        with suppress(Empty):
            self._calls.get(timeout=wait_seconds)()
            for _ in range(_CALLS_PER_TURN):
                self._calls.get_nowait()()
