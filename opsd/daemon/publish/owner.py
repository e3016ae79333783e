"""`owner.json`: which ledger may write to a store, and how far it has got."""

import json
from typing import NamedTuple

from opsd.errors import OpsdError, StoreError
from opsd.processing import keys
from opsd.storage.store import Store

# Format 1 has the key "ledger". The release that knows only that takes this one for a stranger's, and so
# cannot write to the store with a ledger that is behind it.
FORMAT_VERSION = 2


class Owner(NamedTuple):
    ledger: str
    # Rises before each round of writes, in the ledger first. A ledger with a lower one is behind its store.
    sequence: int


class ForeignStoreError(OpsdError):
    """The store belongs to another ledger, so nothing may be written to it."""

    def __str__(self) -> str:
        return (
            "the store belongs to another opsd ledger; give this instance a prefix of its own or, "
            "if the old ledger is lost, see `opsd ledger rebuild --help`"
        )


def read_owner(store: Store) -> Owner | None:
    data = store.get(keys.OWNER)
    if data is None:
        return None
    try:
        mark = json.loads(data)
        return Owner(mark.get("owner") or mark["ledger"], int(mark.get("sequence", 0)))
    except (ValueError, KeyError, TypeError, AttributeError):
        return Owner("unknown", 0)


def check_owner(store: Store, ledger: str, has_written: bool) -> Owner | None:
    """Raise unless the ledger may write here. None for a store that it may claim."""
    owner = read_owner(store)
    if owner is None and has_written:
        raise StoreError(
            f"the store has no {keys.OWNER}, though this ledger has written to it. Mount it, or mend "
            "[store]; to begin anew there, move the ledger away"
        )
    if owner and owner.ledger != ledger:
        raise ForeignStoreError
    return owner


def write_owner(store: Store, owner: Owner) -> None:
    mark = {"format_version": FORMAT_VERSION, "owner": owner.ledger, "sequence": owner.sequence}
    store.put(keys.OWNER, json.dumps(mark).encode())


def claim(store: Store, owner: Owner) -> None:
    """Conditional puts are not trusted, so the mark is read back."""
    write_owner(store, owner)
    if check_owner(store, owner.ledger, has_written=False) is None:
        raise StoreError("the store did not keep what was written to it")
