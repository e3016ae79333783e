"""Options and printing that the commands share."""

import json
import os
import re
import shlex
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opsd.errors import UsageError
from opsd.times import format_time, parse_time

if TYPE_CHECKING:
    from opsd.config import Config
    from opsd.registry.verdict import Verdict

# Without a terminal, progress is a line this often.
PROGRESS_SECONDS = 5
# Without a terminal, tables are this wide.
TABLE_WIDTH = 80
_GAP = "  "
# In a table that is too wide, a column with longer cells than this moves beneath its rows.
_LONG_CELL = 30
_named_config: ContextVar[Path | None] = ContextVar("named_config", default=None)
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

    _named_config.set(path)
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


def print_table(columns: Sequence[str], rows: Iterable[Iterable[Any]], keys: int = 1) -> None:
    """Fits the terminal. If it must be cut into blocks, each repeats the first `keys` columns."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else TABLE_WIDTH
    cells = [[_cell(value) for value in row] for row in rows]
    widths = _widths(columns, cells, room)
    beneath = [index for index in range(len(columns)) if index not in widths]
    shown = list(widths)
    blocks = [shown[:keys]]
    for index in shown[keys:]:
        if _span(widths[one] for one in (*blocks[-1], index)) > room:
            blocks.append(shown[:keys])
        blocks[-1].append(index)

    for block in blocks:
        sizes = [widths[index] for index in block]
        for line in zip_longest(*(wrapped(columns[index], widths[index]) for index in block), fillvalue=""):
            _print_row(line, sizes)
        for row in cells:
            _print_row([row[index] for index in block], sizes)
            notes = [f"{columns[index]}: {row[index]}" for index in beneath if row[index] != "-"]
            for note in notes if block is blocks[-1] else ():
                print(*(_GAP + text for text in wrapped(note, room - len(_GAP))), sep="\n")
        if block is not blocks[-1]:
            print()


def wrapped(text: str, width: int = TABLE_WIDTH) -> list[str]:
    """A command in backticks stays on one line, as a long path does, so that it can be copied."""
    if len(text) <= width:
        return [text]
    lines: list[str] = []
    for word in re.findall(r"(?:`[^`]*`|\S)+", text):
        if lines and len(lines[-1]) + len(word) < width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def runnable(text: str) -> str:
    """Give the commands that a message names the `--config` that this one was given."""
    path = _named_config.get()
    option = f" --config {shlex.quote(str(path))}" if path else ""
    return re.sub(
        r"`(opsd (?!demo|init)(?:(?!--help|--config)[^`])+)`", lambda hint: f"`{hint[1]}{option}`", text
    )


def print_gate(verdict: "Verdict") -> None:
    """A table for each rival, whose name would take half of every line."""
    (_, *columns), rows = verdict.table()
    for rival, own in groupby(rows, lambda row: row[0]):
        print(f"Against {printable(rival)}")
        print_table(columns, (row[1:] for row in own))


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


def _widths(columns: Sequence[str], cells: list[list[str]], room: int) -> dict[int, int]:
    """By position. For lack of room headings are wrapped, and then long columns left out."""
    longest = [max((len(row[index]) for row in cells), default=0) for index in range(len(columns))]
    widths = {index: max(len(name), longest[index]) for index, name in enumerate(columns)}
    if _span(widths.values()) > room:
        widths = {index: max([longest[index], *map(len, name.split())]) for index, name in enumerate(columns)}
    while len(widths) > 1 and _span(widths.values()) > room and max(widths.values()) > _LONG_CELL:
        del widths[max(widths, key=widths.__getitem__)]
    return widths


def _span(widths: Iterable[int]) -> int:
    return sum(width + len(_GAP) for width in widths) - len(_GAP)


def _print_row(cells: Iterable[str], widths: Iterable[int]) -> None:
    print(_GAP.join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None or value == "" else printable(runnable(str(value)))
