"""Giving a store to a new ledger, which then catches up with it as a restored one would."""

from collections import Counter

from opsd.config import Config
from opsd.daemon.instance import Instance
from opsd.daemon.publish.catch_up import catch_up
from opsd.daemon.publish.contents import Progress, read_contents
from opsd.daemon.publish.owner import Owner, claim, read_owner
from opsd.errors import OpsdError
from opsd.ledger import facts, slots
from opsd.ledger.database import FILE_NAME
from opsd.ledger.lock import daemon_lock
from opsd.pipelines import PIPELINES
from opsd.storage.store import open_store


def rebuild(config: Config, progress: Progress) -> dict[str, int]:
    """Gives the number of slots in each state."""
    store = open_store(config.store_location)
    with daemon_lock(config.state_dir), Instance.open(config, writing=True) as instance:
        # A daemon that the store has refused leaves a ledger with nothing published in it.
        if slots.has_products(instance.ledger):
            raise OpsdError(
                f"{config.state_dir / FILE_NAME} is in use; move it away first if you mean to replace it"
            )
        earlier = read_owner(store)
        sequence = max(earlier.sequence if earlier else 0, facts.SEQUENCE.get(instance.ledger) or 0) + 1
        contents = read_contents(store, sequence, progress)
        records = [*contents.scenes.values(), *contents.products.values()]
        if earlier is None and not records:
            raise OpsdError(f"no opsd has written to {config.store_location.url}; check [store]")
        if records and not any(records):
            raise OpsdError(
                "the store's objects have lost their metadata; copy it with a tool that keeps that"
            )
        # If this is cut short from here on, the daemon finds its ledger behind and finishes it.
        claim(store, Owner(facts.ID.get(instance.ledger) or "", sequence))
        instance.registry.pull(store)
        with instance.ledger.transaction():
            catch_up(instance, contents)
        return sum((Counter(slots.tallies(instance.ledger, name)) for name in PIPELINES), Counter[str]())
