"""What a provider of references is asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from opsd.formats.grib.fields import Field
from opsd.providers.budget import Budget
from opsd.settings.base import Box, Location
from opsd.times import ceil_hour, floor_hour


@dataclass(frozen=True)
class Order:
    provider: Location
    fields: Sequence[Field]
    box: Box
    # When the scenes were scanned.
    moments: Sequence[datetime]
    # The names of the files that the store has from this provider.
    held: Collection[str]
    budget: Budget
    # What the provider needs to remember between calls. Changes are saved.
    notes: dict[str, str]

    @property
    def hours(self) -> list[datetime]:
        """The whole hours at or around the moments, newest first."""
        return sorted({edge(moment) for moment in self.moments for edge in (floor_hour, ceil_hour)})[::-1]
