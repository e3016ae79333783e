"""The fields that opsd takes from GRIB, and which messages of a file make a forecast for a moment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

# Between steps that are farther apart, a straight line says little about a moving front.
MAX_STEP = timedelta(hours=6)
# In hPa. Every model's output has these; the levels between them are used where they are present.
STANDARD_LEVELS = (100, 150, 200, 250, 300, 400, 500, 700, 850, 925, 1000)


@dataclass(frozen=True)
class Field:
    """By ecCodes' `shortName` and `typeOfLevel`."""

    name: str
    surface: str
    meaning: str
    # Without these levels it is of no use. Those that lie between them are taken too.
    levels: tuple[int, ...]
    # Values outside this range, in the field's SI unit, are taken as missing.
    lowest: float
    highest: float
    # A forecast serves without it.
    optional: bool = False

    def takes(self, level: int) -> bool:
        return self.levels[0] <= level <= self.levels[-1]


TEMPERATURE = Field("t", "isobaricInhPa", "temperature", STANDARD_LEVELS, 150, 350)
# Packing and a model's own numerics leave values a little below zero.
SPECIFIC_HUMIDITY = Field("q", "isobaricInhPa", "specific humidity", STANDARD_LEVELS, -1e-4, 0.05)
SURFACE_PRESSURE = Field("sp", "surface", "surface pressure", (0,), 30_000, 115_000)
HEIGHT_AT_500 = Field("gh", "isobaricInhPa", "height of 500 hPa", (500,), 4_000, 6_500, optional=True)
POTENTIAL_VORTICITY = Field("pv", "isobaricInhPa", "potential vorticity", (50, 550), -0.1, 0.1)
# The level is in 1e-9 K m2 kg-1 s-1.
PRESSURE_AT_2_PVU = Field("pres", "potentialVorticity", "pressure at 2 PVU", (2000,), 2_000, 110_000)
SCREEN_TEMPERATURE = Field("2t", "heightAboveGround", "temperature at 2 m", (2,), 150, 350)
SCREEN_HUMIDITY = Field("2r", "heightAboveGround", "relative humidity at 2 m", (2,), 0, 110)
EASTWARD_WIND = Field("10u", "heightAboveGround", "eastward wind at 10 m", (10,), -150, 150)
NORTHWARD_WIND = Field("10v", "heightAboveGround", "northward wind at 10 m", (10,), -150, 150)
# What a station's series keeps, with its names and units there.
AT_POINTS = {
    SCREEN_TEMPERATURE: ("air_temperature", "K"),
    SCREEN_HUMIDITY: ("relative_humidity", "%"),
    EASTWARD_WIND: ("eastward_wind", "m s-1"),
    NORTHWARD_WIND: ("northward_wind", "m s-1"),
    SURFACE_PRESSURE: ("surface_pressure", "Pa"),
}
FIELDS = (TEMPERATURE, SPECIFIC_HUMIDITY, HEIGHT_AT_500, POTENTIAL_VORTICITY, PRESSURE_AT_2_PVU, *AT_POINTS)


@dataclass(frozen=True)
class Message:
    """One level of one field, and where it lies in its file."""

    field: Field
    level: int
    run: datetime
    valid: datetime
    offset: int
    length: int
    # Its southern, northern, western and eastern edges. The last is never less than the third.
    area: tuple[float, float, float, float]
    # ERA5T, which ERA5 replaces.
    preliminary: bool = False

    def overlaps(self, south: float, north: float, west: float, east: float) -> bool:
        own_south, own_north, own_west, own_east = self.area
        starts_within = (west - own_west) % 360 <= own_east - own_west or (
            own_west - west
        ) % 360 <= east - west
        return starts_within and own_south <= north and south <= own_north


def lacking(fields: Iterable[Field], messages: Iterable[Message]) -> list[str]:
    """The fields of which a needed level is not among the messages, in words."""
    present = {(message.field, message.level) for message in messages}
    incomplete = (field for field in fields if any((field, level) not in present for level in field.levels))
    return [field.meaning for field in incomplete if not field.optional]


def steps_around(moment: datetime, fields: Sequence[Field], run: Sequence[Message]) -> dict[datetime, float]:
    """The whole steps of one run that give a moment, with their weights. Empty if there are none."""
    times = {message.valid for message in run}
    whole = [time for time in times if not lacking(fields, (one for one in run if one.valid == time))]
    before = max((time for time in whole if time <= moment), default=None)
    after = min((time for time in whole if time >= moment), default=None)
    if before is None or after is None or after - before > MAX_STEP:
        return {}
    if before == after:
        return {before: 1}
    share = (moment - before) / (after - before)
    return {before: 1 - share, after: share}
