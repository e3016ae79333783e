"""The rules of structure that import-linter cannot state. `make lint` runs this."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from opsd.pipelines import PIPELINES

ROOT = Path(__file__).parents[1]
MAY_TELL_PIPELINES_APART = (
    "opsd/pipelines/",
    "opsd/cli/",
    "opsd/simulate/",  # it writes each pipeline's own files
    "opsd/formats/",  # a station there is a column of a file
    "opsd/ledger/schema.py",  # a released step stays as it is
)
# A folder may import those before it.
IMPORT_ORDER = ("opsd", "scripts", "tests", "benchmarks")
_SQL = re.compile(r"\b(SELECT .* FROM|INSERT .*INTO|UPDATE \w+ SET|DELETE FROM)\b", re.DOTALL)
_SQL_ON_STATION = re.compile(r"station\s*!?=\s*''")


def faults(path: str, source: str) -> Iterator[str]:
    """`path` starts at the repository's root."""
    is_shared = path.startswith("opsd/") and not path.startswith(MAY_TELL_PIPELINES_APART)
    may_not_hold_sql = path.startswith("opsd/") and not path.startswith("opsd/ledger/")
    later_folders = IMPORT_ORDER[IMPORT_ORDER.index(path.partition("/")[0]) + 1 :]
    for node in ast.walk(ast.parse(source)):
        found = {
            "shared code tells pipelines apart; ask the declaration": is_shared and _tells_apart(node),
            "SQL belongs in opsd/ledger": may_not_hold_sql and _SQL.search(_text(node)),
            "this import closes a circle": any(
                name.split(".")[0] in later_folders for name in _imports(node)
            ),
        }
        yield from (f"{path}:{getattr(node, 'lineno', '')}: {fault}" for fault in found if found[fault])


def _tells_apart(node: ast.AST) -> bool:
    match node:
        case ast.Compare(left=left, comparators=others):
            sides = [left, *others]
            has_empty_text = any(isinstance(side, ast.Constant) and side.value == "" for side in sides)
            return any(map(_is_name, sides)) or (has_empty_text and any(map(_is_station, sides)))
        case ast.Subscript(slice=value) | ast.MatchValue(value=value):
            return _is_name(value)
        case ast.Call(func=ast.Name(id="bool"), args=[value]) | ast.UnaryOp(op=ast.Not(), operand=value):
            return _is_station(value)
        case ast.Call(args=arguments):
            return any(_text(argument) in PIPELINES for argument in arguments)
        case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test):
            return _is_station(test)
        case ast.comprehension(ifs=tests):
            return any(map(_is_station, tests))
    names_one = any(name.startswith(f"opsd.pipelines.{one}") for name in _imports(node) for one in PIPELINES)
    return names_one or bool(_SQL_ON_STATION.search(_text(node)))


def _is_name(node: ast.AST) -> bool:
    return any(_text(part) in PIPELINES for part in getattr(node, "elts", [node]))


def _is_station(node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp):
        return any(map(_is_station, node.values))
    return bool(re.fullmatch(r"([\w.]+\.)?(station|series\[1\])", ast.unparse(node)))


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def main() -> None:
    paths = sorted(path for folder in IMPORT_ORDER for path in (ROOT / folder).rglob("*.py"))
    found = [fault for path in paths for fault in faults(path.relative_to(ROOT).as_posix(), path.read_text())]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
