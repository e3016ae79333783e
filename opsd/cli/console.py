"""Options and printing that the commands share."""

import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opsd.errors import UsageError
from opsd.times import format_time, parse_time

if TYPE_CHECKING:
    from opsd.config import Config

# Without a terminal, progress is a line this often.
PROGRESS_SECONDS = 5
ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Default: $OPSD_CONFIG, then /etc/opsd/opsd.toml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PipelineArgument = Annotated[
    str, typer.Argument(metavar="PIPELINE", help="tropopause, profiles or stations.")
]
StationOption = Annotated[str | None, typer.Option("--station", metavar="NAME", help="One station only.")]
FromOption = Annotated[str, typer.Option("--from", metavar="TIME", help="ISO 8601, UTC; inclusive.")]
ToOption = Annotated[str, typer.Option("--to", metavar="TIME", help="ISO 8601, UTC; exclusive.")]


def load(path: Path | None) -> "Config":
    from opsd.config import load_config

    config = load_config(path)
    # Where a group shares the state folder, what one member writes there the others and the daemon must too.
    if config.state_dir.is_dir() and config.state_dir.stat().st_mode & stat.S_IWGRP:
        os.umask(os.umask(0o077) & ~stat.S_IRWXG)
    return config


def load_if_any(path: Path | None) -> "Config | None":
    """For commands that can do without a configuration: None if none is named and none installed."""
    from opsd.config import DEFAULT_PATH, find_config

    is_absent = path is None and find_config(None) == DEFAULT_PATH and not DEFAULT_PATH.exists()
    return None if is_absent else load(path)


def time_range(start: str, end: str) -> tuple[datetime, datetime]:
    first, last = parse_time(start), parse_time(end)
    if first >= last:
        raise UsageError("--from must be earlier than --to, which is exclusive")
    return first, last


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, default=to_json))


def to_json(value: Any) -> Any:
    """One level of a value that JSON does not know. A field named for a keyword loses its underscore."""
    if isinstance(value, datetime):
        return format_time(value)
    if hasattr(value, "__dataclass_fields__") or hasattr(value, "model_dump"):
        return {name.rstrip("_"): field for name, field in vars(value).items()}
    return str(value)


def print_table(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    lines = [list(columns), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function of a stage's name, the steps done and the steps in all. Draws on standard error."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    tasks: dict[str, Any] = {}
    finished: set[str] = set()
    printed = time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:

        def report(stage: str, done: int, total: int) -> None:
            nonlocal printed
            if stage not in tasks:
                tasks[stage] = bar.add_task(escape(stage))
            bar.update(tasks[stage], completed=done, total=total)
            is_last = done == total and stage not in finished
            if bar.disable and (is_last or time.monotonic() - printed > PROGRESS_SECONDS):
                printed = time.monotonic()
                finished.update([stage] if is_last else [])
                left = bar.tasks[tasks[stage]].time_remaining
                estimate = f", about {left:.0f} s left" if left else ""
                print(f"{stage}: {done} of {total}{estimate}", file=sys.stderr)

        yield report


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None or value == "" else printable(str(value))
