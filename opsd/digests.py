"""A short name for some values, which changes when they do."""

import hashlib
import json
from typing import Any


def fingerprint(*parts: Any) -> str:
    """`parts` may hold JSON's types, NumPy arrays, and anything whose `str` says all about it.

    Stored scenes and products carry these, so the result for JSON's types must never change.
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_text).encode()).hexdigest()[:24]


def _text(value: Any) -> str:
    if getattr(value, "ndim", 0):
        # `str` would leave out the middle of a long array.
        content = hashlib.sha256(value.ravel().view("u1")).hexdigest()
        return f"{value.dtype}{value.shape}{content}"
    return str(value)
