"""Help without the Python types and ranges that typer puts in it."""

import re
from collections.abc import Iterable
from typing import Any

import typer
from typer.core import TyperGroup

_TYPE = re.compile(r" <.*>")
_RANGE = re.compile(r"; [\d.<=]*x[<>]=[\d.]+|[\d.<=]*x[<>]=[\d.]+; |\s*\[[\d.<=]*x[<>]=[\d.]+\]")


class _Formatter(typer.Context.formatter_class):  # type: ignore[valid-type,misc]
    def write_dl(self, rows: Iterable[tuple[str, str]], *more: Any, **named: Any) -> None:
        plain = [(_TYPE.sub("", name), _RANGE.sub("", text)) for name, text in rows]
        super().write_dl(plain, *more, **named)


class _Context(typer.Context):
    formatter_class = _Formatter


class PlainHelpGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _use_plain_help(self)


def _use_plain_help(command: Any) -> None:
    command.context_class = _Context
    for inner in getattr(command, "commands", {}).values():
        _use_plain_help(inner)
