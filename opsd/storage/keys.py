"""What every store demands of a key."""

from opsd.errors import UsageError


def checked(key: str) -> str:
    if any(part in ("", ".", "..") for part in key.split("/")):
        raise UsageError(f"{key!r} would lie outside the store")
    return key
