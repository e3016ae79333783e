"""ERA5 from the Climate Data Store, through ECMWF's own client. Orders queue there, and outlive a restart."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opsd.errors import NotReadyError, StoreError, UsageError
from opsd.formats.grib import fields as grib
from opsd.formats.grib.fields import Field
from opsd.providers.hourly import BadFileError, File, LoginError
from opsd.providers.orders import Order
from opsd.settings.base import Box
from opsd.settings.secrets import fill_secrets

SERVER = "https://cds.climate.copernicus.eu/api"
# From the start of a day until all of it is out.
DELAY = timedelta(days=6)
# The store rejects a user who queues too many.
MAX_QUEUED = 8
_LEVELS = [*range(100, 250, 25), *range(250, 750, 50), *range(750, 1001, 25)]
_PV_LEVELS = [50, 70, *range(100, 250, 25), *range(250, 551, 50)]
# By the field that a pipeline needs: the data set, its variables and their levels.
_REQUESTS: dict[Field, tuple[str, list[str], list[int]]] = {
    grib.TEMPERATURE: ("pressure-levels", ["temperature", "specific_humidity"], _LEVELS),
    grib.SURFACE_PRESSURE: ("single-levels", ["surface_pressure"], []),
    grib.PRESSURE_AT_2_PVU: ("pressure-levels", ["potential_vorticity"], _PV_LEVELS),
}


def hour_bytes(fields: Sequence[Field], box: Box) -> float:
    """Two bytes a value, every quarter of a degree."""
    requests = [_REQUESTS[field] for field in fields if field in _REQUESTS]
    messages = sum(len(variables) * max(len(levels), 1) for _, variables, levels in requests)
    return 2 * messages * (4 * (box.north - box.south) + 1) * (4 * (box.east - box.west) + 1)


def fetch(order: Order) -> Iterator[File]:
    """One order for each day and data set, and one file for each hour. NotReadyError while any queues."""
    days: dict[tuple[str, Field], list[datetime]] = defaultdict(list)
    for hour in order.hours:
        is_out = hour.replace(hour=0) + DELAY <= order.budget.now()
        for field in order.fields:
            if is_out and field in _REQUESTS and _name(field, hour) not in order.held:
                days[f"{field.name} {hour:%F}", field].append(hour)
    for settled in order.notes.keys() - {job for job, _ in days}:
        del order.notes[settled]
    if not days:
        return
    client, failures = _client(order), []
    for (job, field), hours in days.items():
        try:
            yield from _advance(client, order, job, field, hours)
        except BadFileError as error:
            failures.append(error)
            if len(failures) >= MAX_QUEUED:
                break
    if failures:
        raise failures[0]
    if order.notes:
        raise NotReadyError(f"{len(order.notes)} orders of ERA5 wait in the Climate Data Store's queue")


def _advance(client: Any, order: Order, job: str, field: Field, hours: list[datetime]) -> Iterator[File]:
    from ecmwf.datastores.processing import DownloadError, ProcessingFailedError
    from requests import RequestException

    size = hour_bytes([field], order.box) * len(hours)
    try:
        if job not in order.notes and len(order.notes) < MAX_QUEUED:
            order.budget.ask(size)
            order.notes[job] = client.submit(*_request(field, hours, order.box)).request_id
        if job in order.notes and (remote := client.get_remote(order.notes[job])).results_ready:
            order.budget.ask(size)
            order.budget.count(round(size))
            del order.notes[job]
            with TemporaryDirectory() as folder:
                yield from _by_hour(Path(remote.download(f"{folder}/era5.grib")), field)
    except (ProcessingFailedError, DownloadError) as error:
        order.notes.pop(job, None)
        raise BadFileError(f"the order of ERA5 for {hours[0]:%F} failed: {_last_line(error)}") from None
    except RequestException as error:
        status = None if error.response is None else error.response.status_code
        if status == 401:
            raise LoginError("the Climate Data Store refuses the key; check the secret CDS_KEY") from None
        if status in (403, 429):
            raise LoginError(f"the Climate Data Store refuses the order: {_last_line(error)}") from None
        if status in (400, 404):
            order.notes.pop(job, None)
            raise BadFileError(f"the order of ERA5 for {hours[0]:%F} failed: {_last_line(error)}") from None
        raise StoreError(f"the Climate Data Store did not answer: {status or type(error).__name__}") from None


def login() -> str:
    try:
        import ecmwf.datastores  # noqa: F401
    except ImportError:
        raise UsageError("the provider era5 needs ECMWF's client; install `geo-opsd[era5]`") from None
    return fill_secrets("{secret:CDS_KEY}")


def _client(order: Order) -> Any:
    key = login()
    from ecmwf.datastores import Client

    with warnings.catch_warnings():
        # It warns if it cannot fetch the store's news, and the first order says the same.
        warnings.simplefilter("ignore")
        return Client(order.provider.endpoint_url or SERVER, key, progress=False, maximum_tries=1)


def _request(field: Field, hours: Sequence[datetime], box: Box) -> tuple[str, dict[str, Any]]:
    data_set, variables, levels = _REQUESTS[field]
    # One node more on each side, for a grid whose nodes lie between ERA5's.
    south, north, west, east = (round(4 * edge) / 4 for edge in box)
    request = {
        "product_type": ["reanalysis"],
        "variable": variables,
        "year": [f"{hours[0]:%Y}"],
        "month": [f"{hours[0]:%m}"],
        "day": [f"{hours[0]:%d}"],
        "time": sorted(f"{hour:%H}:00" for hour in hours),
        "area": [north + 0.25, west - 0.25, south - 0.25, east + 0.25],
        "data_format": "grib",
        "download_format": "unarchived",
    }
    if levels:
        request["pressure_level"] = list(map(str, levels))
    return f"reanalysis-era5-{data_set}", request


def _by_hour(path: Path, field: Field) -> Iterator[File]:
    from opsd.formats.grib.messages import scan

    data, files = path.read_bytes(), defaultdict[str, bytes](bytes)
    for message in scan(path):
        files[_name(field, message.valid)] += data[message.offset : message.offset + message.length]
    if not files:
        raise BadFileError("the Climate Data Store sent a file without the fields that were ordered")
    yield from files.items()


def _name(field: Field, hour: datetime) -> str:
    return f"era5_{_REQUESTS[field][0]}_{hour:%Y%m%d%H%M}.grib"


def _last_line(error: Exception) -> str:
    """The store's own explanation. The lines before it repeat the URL."""
    return str(error).strip().rpartition("\n")[2][:300]
