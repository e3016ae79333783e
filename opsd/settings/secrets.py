"""Secrets, which come from systemd's credentials or the environment and never from the configuration."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from opsd.errors import UsageError


def fill_secrets(text: str, encode: Callable[[str], str] = str) -> str:
    """Replace each `{secret:NAME}`. The result must never be logged or stored."""
    return re.sub(r"\{secret:(\w+)\}", lambda match: encode(_secret(match[1])), text)


def _secret(name: str) -> str:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if folder and Path(folder, name).is_file():
        return Path(folder, name).read_text().strip()
    if name not in os.environ:
        raise UsageError(
            f"the secret {name} is not set; give it as a systemd credential or in the environment"
        )
    return os.environ[name]
