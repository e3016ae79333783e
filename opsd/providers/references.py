"""References that fetch themselves. Each is cut to the box and kept in the store, where training reads it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from opsd.digests import fingerprint
from opsd.formats.grib.fields import Field
from opsd.providers import era5, igra, merra2
from opsd.providers.budget import Budget
from opsd.providers.forecasts import USUAL_DELAY
from opsd.providers.gfs import HOURS_BETWEEN_RUNS, Gfs
from opsd.providers.hourly import BadFileError, File
from opsd.providers.orders import Order
from opsd.settings.base import Box, Location
from opsd.storage.atomic import locked, write_atomically
from opsd.storage.store import Store


def hour_bytes(provider: Location, fields: Sequence[Field], box: Box, budget: Budget) -> float:
    """Roughly what is fetched for each hour that has a scene, on average."""
    if provider.provider == "gfs":
        return Gfs(provider, fields, budget).step_bytes / HOURS_BETWEEN_RUNS
    if provider.provider == "era5":
        return era5.hour_bytes(fields, box)
    return merra2.hour_bytes(box) if provider.provider == "merra2" else igra.hour_bytes(box)


def check_access(provider: Location) -> None:
    """Raise UsageError if a secret or a client library is lacking. Contacts nobody."""
    if provider.provider == "era5":
        era5.login()
    elif provider.provider == "merra2":
        merra2.login()


def fetch_references(
    provider: Location,
    fields: Sequence[Field],
    box: Box,
    moments: Sequence[datetime],
    store: Store,
    prefix: str,
    budget: Budget,
) -> Iterator[str]:
    """Put what is lacking and out into the store, and give each name. What came before an error stays."""
    folder = budget.folder / fingerprint(prefix, provider.endpoint_url)[:12]
    with locked(folder):
        notes = {}
        with suppress(FileNotFoundError):
            notes = json.loads((folder / "notes.json").read_bytes())
        held = {key.removeprefix(prefix) for key in store.list(prefix)}
        try:
            for name, data in _FETCHERS[provider.provider](
                Order(provider, fields, box, moments, held, budget, notes)
            ):
                store.put(prefix + name, data)
                yield name
        finally:
            write_atomically(folder / "notes.json", json.dumps(notes).encode())


def _gfs_analyses(order: Order) -> Iterator[File]:
    from opsd.formats.grib.messages import cut

    gfs, problems = Gfs(order.provider, order.fields, order.budget), []
    for hour in order.hours:
        name = f"gfs_{hour:%Y%m%d%H%M}.grib"
        is_due = hour.hour % HOURS_BETWEEN_RUNS == 0 and hour + USUAL_DELAY <= order.budget.now()
        if is_due and name not in order.held and gfs.released(hour, 0):
            order.budget.ask(gfs.step_bytes)
            try:
                yield name, b"".join(cut(message, *order.box) for message in gfs.messages(hour, 0))
            except BadFileError as error:
                problems.append(error)
    if problems:
        raise problems[0]


_FETCHERS: dict[str | None, Callable[[Order], Iterator[File]]] = {
    "gfs": _gfs_analyses,
    "era5": era5.fetch,
    "merra2": merra2.fetch,
    "igra": igra.fetch,
}
