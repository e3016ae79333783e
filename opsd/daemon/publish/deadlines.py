"""A store whose every call ends, even on a mount that hangs."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from opsd.errors import StoreError
from opsd.storage.store import Store

CALL_SECONDS = 60
# For a listing, and for the body of anything but a small document.
TRANSFER_SECONDS = 600
T = TypeVar("T")


class StoreWithDeadlines:
    """A call that is given up may still take effect, so its key is refused until it has returned."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._overdue: dict[str, tuple[Future[Any], str]] = {}

    def get(self, key: str) -> bytes | None:
        return self._call(key, _seconds_for(key), lambda: self._store.get(key))

    def part(self, key: str, start: int, stop: int | None) -> bytes | None:
        return self._call(key, _seconds_for(key), lambda: self._store.part(key, start, stop))

    def put(self, key: str, data: bytes, metadata: Mapping[str, str] | None = None) -> None:
        self._call(key, _seconds_for(key), lambda: self._store.put(key, data, metadata))

    def head(self, key: str) -> dict[str, str] | None:
        return self._call(key, CALL_SECONDS, lambda: self._store.head(key))

    def delete(self, key: str) -> None:
        self._call(key, CALL_SECONDS, lambda: self._store.delete(key))

    def list(self, prefix: str) -> Iterator[str]:
        return iter(self._call(prefix, TRANSFER_SECONDS, lambda: tuple(self._store.list(prefix))))

    def _call(self, key: str, seconds: float, call: Callable[[], T]) -> T:
        if key in self._overdue:
            earlier, complaint = self._overdue[key]
            if not earlier.done():
                raise StoreError(complaint)
            del self._overdue[key]
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(seconds)
        if not future.done():
            complaint = f"the store has not answered about {key} for over {seconds:g} s"
            self._overdue[key] = future, complaint
            raise StoreError(complaint)
        return future.result()


def _seconds_for(key: str) -> float:
    return CALL_SECONDS if key.endswith(".json") else TRANSFER_SECONDS
