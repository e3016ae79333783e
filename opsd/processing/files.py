"""Opening input files one at a time, so that whatever goes wrong with one becomes that file's result."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from opsd.errors import BadInputError, LostObjectError, NotReadyError, Refusal, StoreError, describe
from opsd.ledger.inputs import Input, InputState
from opsd.settings.base import PipelineSettings
from opsd.storage.sources import local_copy

if TYPE_CHECKING:
    from xarray import Dataset

T = TypeVar("T")


@dataclass(frozen=True)
class FileResult:
    """What became of one file. It stays new if it was not ready."""

    state: InputState
    note: str = ""
    refusal: Refusal | None = None
    cursor: dict[str, Any] | None = None

    @property
    def is_sound(self) -> bool:
        return self.state in (InputState.USED, InputState.PASSED)


@dataclass
class FileReader:
    """Reads the files of one series, and keeps the results by URL and the time of each stage."""

    settings: PipelineSettings
    allows_simulated: bool = True
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    # Where an object from S3 is kept while it is read.
    scratch: Path | None = None
    # Told which file is open, so that a crash can be put down to it.
    on_open: Callable[[str | None], None] = lambda url: None
    results: dict[str, FileResult] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    traceback: str | None = None

    def read(self, item: Input, function: Callable[[Path], T]) -> T | None:
        """What `function` makes of a file, or None if it fails. Only a failing store is raised."""
        url = item.entry.url
        self.on_open(url)
        try:
            with self.stage("read"), ExitStack() as stack:
                value = function(self._local_path(item, stack))
        except StoreError:
            raise
        except Exception as error:
            self.results[url] = _result_of(error)
            if self.results[url].refusal is Refusal.CRASHED:
                self.traceback = traceback.format_exc()
            return None
        finally:
            self.on_open(None)
        self.results[url] = FileResult(InputState.USED)
        return value

    def check_origin(self, dataset: "Dataset") -> None:
        if "opsd_simulated" in dataset.attrs and not self.allows_simulated:
            raise BadInputError(
                Refusal.SIMULATED, "simulated input is refused unless `simulated = true` is set"
            )

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.stage_seconds[name] = self.stage_seconds.get(name, 0) + time.perf_counter() - started

    def _local_path(self, item: Input, stack: ExitStack) -> Path:
        location = dict(enumerate(self.settings.sources)).get(item.source)
        try:
            return stack.enter_context(local_copy(item.entry, location, self.scratch))
        except StoreError as error:
            raise NotReadyError(str(error)) from None


def _result_of(error: Exception) -> FileResult:
    if isinstance(error, BadInputError):
        return FileResult(InputState.REFUSED, error.cause, error.reason)
    if isinstance(error, FileNotFoundError):
        return FileResult(InputState.GONE, "it was deleted before it could be read")
    if isinstance(error, PermissionError | IsADirectoryError):
        return FileResult(InputState.REFUSED, f"cannot open it: {error.strerror}", Refusal.UNREADABLE)
    if isinstance(error, NotReadyError | LostObjectError) or getattr(error, "errno", None):
        return FileResult(InputState.NEW, str(error))
    return FileResult(InputState.REFUSED, f"reading it failed ({describe(error)})", Refusal.CRASHED)
