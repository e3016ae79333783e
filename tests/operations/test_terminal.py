"""What the commands print: tables, help and hints."""

import re
import shlex
from contextvars import Context
from pathlib import Path

import typer
from typer.testing import CliRunner

import opsd
from opsd.cli.console import print_table
from opsd.cli.main import app
from opsd.times import HOUR
from tests.daemon.rig import NOON


def paths(command, *path):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, *path, name)


def test_help_shows_no_python_types():
    for path in paths(typer.main.get_command(app)):
        result = CliRunner().invoke(app, [*path, "--help"])
        assert result.exit_code == 0
        assert not re.search(r"<[a-z]|x[<>]=", result.output), result.output


def test_a_wide_table_fits_80_columns_and_loses_nothing(capsys):
    hint = "`opsd reprocess tropopause --from 2025-01-15T12:00 --to 2025-01-15T13:00`"
    columns = ["layer", *(f"T (K) cloudy{n}" for n in range(14)), "why"]
    rows = [[f"L{row}", *range(100 * row, 100 * row + 14), f"{'word ' * 20}{hint}"] for row in (1, 2)]
    # Apart from the --config of any command that an earlier test ran in this process.
    Context().run(print_table, columns, rows)
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80
    assert (text.count("word"), text.count(hint)) == (40, 2)
    for label, *numbers, _ in rows:
        shown = [line.split()[1:] for line in text.splitlines() if line.startswith(label)]
        assert [int(cell) for line in shown for cell in line] == numbers


def test_no_message_names_a_command_that_lacks_an_argument():
    """Docstrings and comments aside. A value in braces is filled in, and stands for one word here."""
    root = typer.main.get_command(app)
    lines = (line for path in Path(opsd.__file__).parent.rglob("*.py") for line in path.open())
    messages = (line for line in lines if '"""' not in line and not line.lstrip().startswith("#"))
    hints = {hint for line in messages for hint in re.findall(r'".*?`opsd ([^`]+)`', line)}
    assert len(hints) > 15
    # That one is prose in a scene's metadata.
    for hint in sorted(hints - {"forget"}):
        command = root
        words = re.sub(r"\{.*?\}", "x", hint).split()
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        needed = [one for one in command.params if one.required and "--help" not in words]
        assert all(words if one.param_type_name == "argument" else one.opts[0] in words for one in needed), (
            hint
        )
        assert not {"T", "ID", "NAME"} & set(words), hint


def test_a_hint_runs_as_printed_on_the_site_that_printed_it(rig):
    def run(*words):
        result = CliRunner().invoke(app, list(words))
        assert result.exit_code == 0, result.output
        return result.stdout

    rig.configure()
    (hint,) = re.findall(r"`opsd (.*?)`", run(*rig.words(["explain", "tropopause", NOON - 99 * HOUR])))
    assert shlex.split(hint)[-2:] == ["--config", str(rig.path)]
    assert "2025-01-11T09:00:00Z" in run(*shlex.split(hint), "--dry-run")
