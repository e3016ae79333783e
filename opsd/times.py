"""Aware UTC times, and the half-open ranges of hours and months that slots are cut from."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from opsd.errors import UsageError

HOUR = timedelta(hours=1)
# The ends of a range that has none.
EARLIEST = datetime.min.replace(tzinfo=UTC)
LATEST = datetime.max.replace(tzinfo=UTC)


def parse_time(text: str) -> datetime:
    """Read ISO 8601; a time without an offset is UTC."""
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not an ISO 8601 time; write it like 2025-02-26T07:00") from None
    if not 1800 <= moment.year <= 2999:
        raise UsageError(f"{text!r} lies outside the years 1800 to 2999")
    return moment


def format_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def floor_hour(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def ceil_hour(moment: datetime) -> datetime:
    floor = floor_hour(moment)
    return floor if floor == moment else floor + HOUR


def floor_month(moment: datetime) -> datetime:
    return floor_hour(moment).replace(day=1, hour=0)


def next_month(moment: datetime) -> datetime:
    return floor_month(floor_month(moment) + timedelta(days=32))


def hours(start: datetime, end: datetime) -> Iterator[datetime]:
    """The whole hours in [start, end)."""
    hour = ceil_hour(start)
    while hour < end:
        yield hour
        hour += HOUR


def months(start: datetime, end: datetime) -> Iterator[datetime]:
    """The first instant of each month that overlaps [start, end)."""
    month = floor_month(start)
    while max(month, start) < end:
        yield month
        month = next_month(month)
