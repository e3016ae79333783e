"""A series is a run of slots on a calendar: a satellite pipeline's hours, or a station's months."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from opsd.times import HOUR, ceil_hour, floor_hour, floor_month

# Stands for the slot of a file whose name has none, because its rows may be of any time.
UNDATED = datetime.fromtimestamp(0, UTC)


class Series(NamedTuple):
    pipeline: str
    # Empty for a pipeline that has one series only.
    station: str = ""

    @property
    def name(self) -> str:
        return f"{self.pipeline}/{self.station}".rstrip("/")

    def at(self, slot: datetime) -> "SlotId":
        return SlotId(self.pipeline, self.station, slot)


class SlotId(NamedTuple):
    pipeline: str
    station: str
    slot: datetime

    @property
    def series(self) -> Series:
        return Series(self.pipeline, self.station)


@dataclass(frozen=True)
class Calendar:
    """How time is cut into slots, each named by its first instant. Ranges are half-open."""

    unit: str
    # The usual length of a slot.
    length: timedelta
    floor: Callable[[datetime], datetime]
    # The first slot that a user's range takes in, given the range's start.
    first: Callable[[datetime], datetime]
    # The strftime patterns of a slot's folder and of its label, which ends its file's name.
    folder_pattern: str
    label_pattern: str

    def following(self, slot: datetime) -> datetime:
        return self.floor(self.floor(slot) + 1.5 * self.length)

    def slots(self, start: datetime, end: datetime) -> Iterator[datetime]:
        slot = self.first(start)
        while slot < end:
            yield slot
            slot = self.following(slot)

    def overlapping(self, start: datetime, end: datetime) -> Iterator[datetime]:
        return self.slots(self.floor(start), end)

    def label(self, slot: datetime) -> str:
        # strftime does not pad the year of a logger whose clock was never set.
        return slot.strftime(self.label_pattern.replace("%Y", f"{slot.year:04}"))

    def from_label(self, label: str) -> datetime:
        return datetime.strptime(label, self.label_pattern).replace(tzinfo=UTC)

    @property
    def is_subdaily(self) -> bool:
        """Neighbouring slots then share their weather, and are no independent samples."""
        return self.length < timedelta(days=1)


HOURLY = Calendar("hour", HOUR, floor_hour, ceil_hour, "%Y/%m/%d", "%Y%m%dT%H%MZ")
MONTHLY = Calendar("month", timedelta(days=30), floor_month, floor_month, "%Y", "%Y%m")
