"""Running a request's jobs, or a training's fits, on Dask. The workers there share only the store."""

import multiprocessing
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from opsd.daemon.loop.inbox import Inbox
from opsd.daemon.worker.messages import Job, Outcome, Result
from opsd.daemon.worker.pool import START_SECONDS, Pool, Runner, Worker
from opsd.errors import OpsdError, StoreError, UsageError, describe
from opsd.ledger.requests import Request
from opsd.registry.bundle import MANIFEST, Bundle, open_bundle
from opsd.settings.base import Location
from opsd.storage.atomic import write_atomically
from opsd.storage.store import open_store

CONNECT_SECONDS = 10
# A job may queue behind others that run to their own timeouts.
_TIMEOUTS_WAITED = 3
# A Dask worker may have several threads, but has one process for our jobs.
_ONE_AT_A_TIME = threading.Lock()


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError(
            "--dask needs the cluster extra: pip install '.[cluster]' in opsd's folder"
        ) from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise OpsdError(f"no Dask scheduler answers at {address}") from None


@contextmanager
def dask_map(address: str) -> Iterator[Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]]:
    """Gives a `map` that keeps the order, and holds only a few arguments in memory at a time."""

    def spread(function: Callable[[Any], Any], arguments: Iterable[Any]) -> Iterator[Any]:
        futures = (client.submit(function, argument, pure=False) for argument in arguments)
        window = deque(islice(futures, _capacity(client)))
        while window:
            result = window.popleft().result()
            window.extend(islice(futures, 1))
            yield result

    with connect(address) as client:
        yield spread


class Clusters:
    """A pool for each running request that names a scheduler."""

    def __init__(
        self,
        inbox: Inbox,
        finished: Callable[[Job, Outcome], None],
        give_up: Callable[[Request, Exception], None],
    ) -> None:
        self._inbox = inbox
        self._finished = finished
        self._give_up = give_up
        self._pools: dict[int, Pool] = {}
        self._connecting: set[int] = set()

    @property
    def busy(self) -> bool:
        return bool(self._connecting)

    def pools(self, running: list[Request]) -> list[tuple[Request, Pool]]:
        for ended in self._pools.keys() - {request.id for request in running}:
            threading.Thread(target=self._pools.pop(ended).close, daemon=True).start()
        for request in running:
            if request.command.dask and request.id not in {*self._pools, *self._connecting}:
                self._connecting.add(request.id)
                self._inbox.in_background(
                    partial(_runners, request.command.dask), partial(self._connected, request)
                )
        return [(request, self._pools[request.id]) for request in running if request.id in self._pools]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _connected(self, request: Request, runners: list[Runner] | Exception) -> None:
        self._connecting.discard(request.id)
        if isinstance(runners, Exception):
            self._give_up(request, runners)
        else:
            self._pools[request.id] = Pool(runners, self._inbox, self._finished)


def _runners(address: str) -> list[Runner]:
    client = connect(address)
    return [_Remote(client) for _ in range(_capacity(client))]


class _Remote:
    def __init__(self, client: Any) -> None:
        self._client = client

    def run(self, job: Job, timeout_seconds: float) -> Outcome:
        # Dask itself gives a lost worker's task to another.
        try:
            future = self._client.submit(_run_remotely, job, timeout_seconds, pure=False)
            return future.result(_TIMEOUTS_WAITED * timeout_seconds + START_SECONDS)
        except BaseException as error:
            return Outcome(Result.CRASHED, f"the cluster failed ({describe(error)})")

    def close(self) -> None:
        self._client.close()


def _capacity(client: Any) -> int:
    return 2 * max(len(client.nthreads()), 1)


def _run_remotely(job: Job, timeout_seconds: float) -> Outcome:
    with _ONE_AT_A_TIME:
        try:
            models = tuple(
                replace(_fetched(job.store, model.id), scores=model.scores) for model in job.models
            )
        except StoreError as error:
            return Outcome(Result.POSTPONED, str(error))
        return _worker().run(replace(job, models=models), timeout_seconds)


@cache
def _worker() -> Worker:
    """Dask cannot end a task that hangs, so jobs run in a process of ours, which is killed and replaced."""
    # Dask's nanny marks its workers as daemons, which multiprocessing allows no children.
    multiprocessing.current_process().daemon = False
    return Worker()


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="opsd-models-")


@cache
def _fetched(location: Location, model: str) -> Bundle:
    """A bundle from the store. Its digests are checked when it is loaded."""
    store, folder = open_store(location), Path(_scratch().name, model)
    write_atomically(folder / MANIFEST, store.get(f"models/{model}/{MANIFEST}") or b"")
    bundle = open_bundle(folder)
    for name in bundle.manifest.files:
        write_atomically(folder / Path(name).name, store.get(f"models/{model}/{name}") or b"")
    return bundle
