"""A forecast is one more kind of an hour's input: a small GRIB file whose name says the run and the hour."""

import re
from datetime import UTC, datetime

from opsd.contract.intake import FORECAST, Granule

_NAME = re.compile(r"forecast_[a-z]+(?P<rank>\d?)_(?P<run>\d{12})_(?P<hour>\d{12})\.grib")


def forecast_name(origin: str, run: datetime, hour: datetime, rank: int = 0) -> str:
    """A file of a higher rank is used only if those before it are refused."""
    return f"forecast_{origin}{rank or ''}_{run:%Y%m%d%H%M}_{hour:%Y%m%d%H%M}.grib"


def identify_forecast(name: str) -> Granule | None:
    """Its `start` is the run's time."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    try:
        run, hour = (
            datetime.strptime(stamp, "%Y%m%d%H%M").replace(tzinfo=UTC) for stamp in match.groups()[1:]
        )
    except ValueError:
        return None
    return Granule(FORECAST, name, run, hour, int(match["rank"] or 0)) if run < hour else None
