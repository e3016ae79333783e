"""Versioned JSON files that a reader sees whole or not at all."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from opsd.errors import OpsdError
from opsd.settings.base import Section
from opsd.storage.atomic import write_atomically


class Record(Section):
    # The default is the newest that this release reads.
    format_version: int = 1


class _Version(BaseModel, defer_build=True):
    format_version: int = 1


R = TypeVar("R", bound=Record)


def parse_record(kind: type[R], text: bytes) -> R:
    """Raises ValueError, with words that can follow the file's name."""
    try:
        version = _Version.model_validate_json(text).format_version
        if version > kind.model_fields["format_version"].default:
            raise ValueError(f"has format {version}; upgrade opsd to use it")
        return kind.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"is damaged ({' '.join([*map(str, problem['loc']), problem['msg']])})") from None


def read_record(kind: type[R], path: Path) -> R | None:
    try:
        return parse_record(kind, path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise OpsdError(f"{path} {error}") from None


def write_record(record: Record, path: Path) -> None:
    write_shared(path, record.model_dump_json(indent=1).encode())


def write_shared(path: Path, data: bytes) -> None:
    shared_folder(path.parent)
    write_atomically(path, data)


def shared_folder(path: Path) -> Path:
    """Make a folder that both the daemon and the operators in its group can write to."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o2775)
    return path
