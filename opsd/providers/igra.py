"""This year's soundings of the stations in a box, from NCEI's Integrated Global Radiosonde Archive."""

from collections.abc import Iterator
from datetime import timedelta

from opsd.providers.hourly import BadFileError, File
from opsd.providers.orders import Order
from opsd.settings.base import Box
from opsd.storage.http import RefusedError, exchange

SERVER = "https://www.ncei.noaa.gov/data/integrated-global-radiosonde-archive"
# A station's file grows every day, and comes only whole.
REFRESH = timedelta(days=7)
_FILE_BYTES = 1e6
# East Asia, which has the densest network, has a station for about this many square degrees.
_AREA_OF_A_STATION = 15


def hour_bytes(box: Box) -> float:
    stations = (box.north - box.south) * (box.east - box.west) / _AREA_OF_A_STATION
    return stations * _FILE_BYTES / (REFRESH / timedelta(hours=1))


def fetch(order: Order) -> Iterator[File]:
    now = order.budget.now()
    today, stale = f"{now:%F}", f"{now - REFRESH:%F}"
    has_recent_scenes = any(moment.year >= now.year - 1 for moment in order.moments)
    if not has_recent_scenes or order.notes.get("all", "") > stale:
        return
    for station in _stations(_get(order, "doc/igra2-station-list.txt"), order.box, now.year - 1):
        if order.notes.get(station, "") > stale:
            continue
        order.budget.ask(_FILE_BYTES)
        # For some months, the new year's soundings are added to the old year's file.
        for year in (now.year, now.year - 1):
            name = f"{station}-data-beg{year}.txt.zip"
            if (body := _get(order, f"access/data-y2d/{name}")).startswith(b"PK"):
                yield name, body
                break
        order.notes[station] = today
    order.notes["all"] = today


def _stations(listing: bytes, box: Box, since: int) -> list[str]:
    """From the fixed columns of the station list: name, latitude, longitude and last year."""
    try:
        rows = [
            (row[:11], float(row[12:20]), float(row[21:30]), int(row[77:81])) for row in listing.splitlines()
        ]
    except ValueError:
        rows = []
    if not rows:
        raise BadFileError("IGRA's list of stations is absent, or in a form that opsd does not know")
    return [
        station.decode()
        for station, lat, lon, year in rows
        if station.isalnum()
        and year >= since
        and box.south <= lat <= box.north
        and box.west <= lon <= box.east
    ]


def _get(order: Order, path: str) -> bytes:
    try:
        body = exchange(f"{(order.provider.endpoint_url or SERVER).rstrip('/')}/{path}", "NCEI")
    except RefusedError as error:
        if error.status == 404:
            return b""
        raise
    order.budget.count(len(body))
    return body
