"""Somewhere for numba and matplotlib to keep what they compile, for a user who has no home folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_VARIABLES = ("NUMBA_CACHE_DIR", "MPLCONFIGDIR")


@contextmanager
def writable_caches() -> Iterator[None]:
    """In a read-only installation, numba would refuse to import our kernels. Workers inherit the folders."""
    unset = [name for name in _VARIABLES if name not in os.environ]
    # Path.home() raises for a user that the system does not know.
    if not unset or os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        yield
        return
    with TemporaryDirectory(prefix="opsd-", ignore_cleanup_errors=True) as folder:
        os.environ.update({name: str(Path(folder, name.lower())) for name in unset})
        yield
