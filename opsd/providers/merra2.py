"""MERRA-2's TROPPV from Earthdata Cloud, whose OPeNDAP service cuts each day's 400 MB to the box."""

from collections.abc import Iterator
from datetime import date, timedelta
from math import ceil, floor
from urllib.parse import quote

from opsd.providers.hourly import BadFileError, File, LoginError
from opsd.providers.orders import Order
from opsd.settings.base import Box
from opsd.settings.secrets import fill_secrets
from opsd.storage.http import RefusedError, exchange
from opsd.times import HOUR, floor_month

SERVER = "https://opendap.earthdata.nasa.gov"
_GRANULES = "collections/C1276812863-GES_DISC/granules/M2T1NXSLV.5.12.4%3A"
# A month comes out about the middle of the next.
DELAY = timedelta(days=14)
_LAT_STEP, _LON_STEP, _LAST_COLUMN = 0.5, 0.625, 575
_STREAM_STARTS = {400: 2011, 300: 2001, 200: 1992, 100: 0}
_REFUSED = (
    "Earthdata refuses the login; check the secret EARTHDATA_TOKEN, which lasts 60 days, "
    "and that the account has approved NASA GESDISC DATA ARCHIVE"
)


def hour_bytes(box: Box) -> float:
    return 4 * ((box.north - box.south) / _LAT_STEP + 1) * ((box.east - box.west) / _LON_STEP + 1)


def login() -> dict[str, str]:
    return {"Authorization": fill_secrets("Bearer {secret:EARTHDATA_TOKEN}")}


def fetch(order: Order) -> Iterator[File]:
    # Values are stamped at half past, so a scan on the hour needs the stamp before it too.
    days = {(moment + shift).date() for moment in order.moments for shift in (-HOUR / 2, HOUR / 2)}
    unreleased = floor_month(order.budget.now() - DELAY).date()
    for day in sorted(days):
        name = f"merra2_{day:%Y%m%d}.nc4"
        if name in order.held or day >= unreleased:
            continue
        order.budget.ask(24 * hour_bytes(order.box))
        if body := _get(order, day):
            yield name, body
        elif unreleased - day <= timedelta(days=31):
            # The newest month is not out yet.
            return


def _get(order: Order, day: date) -> bytes | None:
    south, north, west, east = order.box
    rows = f"[{floor((south + 90) / _LAT_STEP)}:{ceil((north + 90) / _LAT_STEP)}]"
    columns = f"[{floor((west + 180) / _LON_STEP)}:{min(ceil((east + 180) / _LON_STEP), _LAST_COLUMN)}]"
    subset = quote(f"/TROPPV[0:23]{rows}{columns};/time;/lat{rows};/lon{columns}")
    stream = next(stream for stream, year in _STREAM_STARTS.items() if day.year >= year)
    # A day that was reprocessed has the next number.
    for number in (stream, stream + 1):
        granule = f"{_GRANULES}MERRA2_{number}.tavg1_2d_slv_Nx.{day:%Y%m%d}.nc4"
        url = f"{(order.provider.endpoint_url or SERVER).rstrip('/')}/{granule}.dap.nc4?dap4.ce={subset}"
        try:
            body = exchange(url, "Earthdata", headers=login())
        except RefusedError as error:
            if error.status == 404:
                continue
            raise LoginError(_REFUSED) if error.status in (401, 403) else error from None
        order.budget.count(len(body))
        if body.startswith(b"\x89HDF"):
            return body
        # A request without a valid token is led to the login page.
        raise LoginError(_REFUSED) if b"Earthdata Login" in body else BadFileError("Earthdata sent no NetCDF")
    return None
