"""Time stamps in any common spelling, as seconds since 1970 on the clock that wrote them."""

import calendar
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from opsd.formats.tables import UndecidedError

DAY = 86400
_EPOCH = date(1970, 1, 1).toordinal()
_EXCEL_1970 = 25569
_EARLIEST, _LATEST = ((date(year, 1, 1).toordinal() - _EPOCH) * DAY for year in (1900, 2200))
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_AND_TIME = (
    r"^(?P<date>.*?)(?:(?:[\sT,_]+|\sat\s)(?P<time>\d{1,2}:\d.*|\d{4}(?:\d\d)?(?:Z|[+-][\d:]+)))?$"
)
_TIME = re.compile(
    r"(\d{1,2})[:.h](\d{1,2})(?:[:.](\d{1,2}(?:[.,]\d+)?))?\s*(?:([ap])(?:\.?m\.?)?)?"
    r"\s*(z|utc|gmt)?\s*(?:([+-])(\d{1,2}):?(\d\d)?)?"
)
_ZONE = re.compile(r"(?i)(?<![a-z])(?:gmt|utc)(?![a-z])\s*+(?:([+-])\s*(\d{1,2}):?(\d\d)?|(?!\d))")
# Hours ahead of UTC. CST, IST and BST are left out, because each names several zones.
_ZONE_NAMES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9}
_ZONE_NAMES |= {"AKDT": -8, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "KST": 9, "JST": 9}
_ZONE_NAMES |= {"NZST": 12, "NZDT": 13}
Floats = NDArray[np.float64]


@dataclass
class StampReader:
    """Reads one file's stamps, and remembers the date order and the kind of number that they proved."""

    date_order: str | None
    ignore_offsets: bool = False
    # Of "unix", "hhmm", "hours" and "days". A row that comes alone may not show it.
    numbers: set[str] = field(default_factory=set)
    # The offset of the station's clock is not known here, so stamps that carry one are turned into UTC.
    in_utc: bool = False

    def read(self, cells: Mapping[str, pa.Array]) -> tuple[Floats, Floats]:
        """Each row's stamp, NaN if unreadable, and its length in seconds, 0 if the file does not say."""
        if "zone" in cells:
            stamps, spans = self.read({role: texts for role, texts in cells.items() if role != "zone"})
            offsets = _each(
                cells["zone"], lambda text: np.nan if (own := stated_offset(text)) is None else own
            )
            if self.in_utc or self.ignore_offsets or np.isnan(offsets).all():
                return stamps, spans
            self.in_utc = True
            return stamps - offsets, spans
        if "start" in cells and "end" in cells:
            start, end = (self._seconds(_only(cells, role)) for role in ("start", "end"))
            span = np.mod(end - start, DAY) if "date" in cells else end - start
            return np.where(span > 0, start + span, np.nan), span
        stamps = self._seconds(_only(cells, next((r for r in ("start", "end") if r in cells), "")))
        return stamps, np.zeros(len(stamps))

    def _seconds(self, cells: Mapping[str, pa.Array]) -> Floats:
        seconds = self._whole(*cells.values()) if len(cells) == 1 else self._parts(cells)
        seconds = np.rint(seconds)
        return np.where((seconds >= _EARLIEST) & (seconds < _LATEST), seconds, np.nan)

    def _whole(self, texts: pa.Array) -> Floats:
        with suppress(pa.ArrowInvalid):
            return self._numeric(floats(texts))
        with suppress(pa.ArrowInvalid):
            return floats(texts.cast(pa.timestamp("s")).cast(pa.int64()))
        texts = pc.replace_substring_regex(texts, r"^(\d{8})[T _](\d\d):?(\d\d):?(\d\d)?$", r"\1\2\3\4")
        # A spreadsheet may have grouped the digits.
        texts = pc.replace_substring_regex(
            texts, r"^(\d\d)?\D?(\d{3})\D(\d{3})\D(\d{3})\D(\d{3})$", r"\1\2\3\4\5"
        )
        is_number = pc.match_substring_regex(texts, r"^\d+([.,]\d*)?$")
        numbers = self._numeric(floats(pc.replace_substring(pc.if_else(is_number, texts, None), ",", ".")))
        parts = pc.extract_regex(pc.if_else(is_number, "", texts), _DATE_AND_TIME)
        return np.fmax(numbers, self._days(parts.field("date")) * DAY + self._clock(parts.field("time"), 0))

    def _parts(self, cells: Mapping[str, pa.Array]) -> Floats:
        if "date" in cells:
            days = self._days(pc.extract_regex(cells["date"], _DATE_AND_TIME).field("date"))
        else:
            year, month, day, doy = (
                _each(cells[role], _number) if role in cells else 1
                for role in ("year", "month", "day", "doy")
            )
            days = _civil_days(year, month, day) + np.where(
                (doy >= 1) & (doy < 367), np.floor(doy) - 1, np.nan
            )
        if "time" in cells:
            return days * DAY + self._time_of_day(cells["time"])
        minutes: Any = _each(cells["minute"], _number) if "minute" in cells else 0
        hours = _each(cells["hour"], lambda text: self._time(text) / 3600 if ":" in text else _number(text))
        if "minute" not in cells and (hours >= 100).sum() > (hours < 100).sum():
            self.numbers.add("hhmm")
        if "hhmm" in self.numbers:
            hours, minutes = np.divmod(hours, 100)
        return days * DAY + _day_seconds(hours, minutes, 0)

    def _numeric(self, numbers: Floats) -> Floats:
        """YYYYMMDDhh[mm[ss]], a spreadsheet's day number, or Unix time."""
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        digits = np.select([numbers < 1e10, numbers < 1e12], [numbers * 1e4, numbers * 100], numbers)
        year, month, day, hour, minute, second = (
            digits // 100.0**k % (1e4 if k == 5 else 100) for k in range(5, -1, -1)
        )
        compact = _civil_days(year, month, day) * DAY + _day_seconds(hour, minute, second)
        # From 2030 on, a few Unix times in a hundred also spell a YYYYMMDDhh, so the others decide.
        is_unix = (numbers > 6e8) & (numbers < _LATEST)
        if (is_unix & np.isnan(compact)).sum() > np.isfinite(compact).sum():
            self.numbers.add("unix")
        is_unix &= "unix" in self.numbers
        self.in_utc |= bool(is_unix.any())
        # Spreadsheets keep too few digits for seconds.
        serial = np.rint((numbers - _EXCEL_1970) * 1440) * 60
        return np.select([(numbers > 2e4) & (numbers < 1e5), is_unix], [serial, numbers], compact)

    def _time_of_day(self, texts: pa.Array) -> Floats:
        """A number may be hhmm, hh.mm, decimal hours or a share of the day. Only the whole column tells."""
        numbers = _each(texts, _number)
        hundredths = np.unique(np.round(numbers[np.isfinite(numbers)] % 1 * 100, 6))
        if hundredths.any() and not self.numbers & {"hours", "days"}:
            if np.nanmax(numbers) <= 1 and (len(hundredths) > 2 or (hundredths % 1).any()):
                self.numbers.add("days")
            elif np.nanmax(numbers) > 1 and (hundredths.max() >= 60 or set(hundredths) <= {0, 50}):
                self.numbers.add("hours")
        if not self.numbers & {"hours", "days"}:
            return self._clock(texts, np.nan)
        seconds = np.rint(numbers * (1440 if "days" in self.numbers else 60)) * 60
        return np.where(seconds <= DAY, seconds, np.nan)

    def _clock(self, texts: pa.Array, empty: float) -> Floats:
        return _each(texts, lambda text: self._time(text) if text else empty)

    def _time(self, text: str) -> float:
        text = re.sub(r"^\d{4}-\d\d-\d\d[ t]", "", text.lower())
        if re.fullmatch(r"0?[.,]\d{3,}", text):
            return round(_number(text) * 1440) * 60
        if digits := re.fullmatch(r"(\d{1,6})(z|[+-].*)?", text):
            padded = digits[1].zfill(4 if len(digits[1]) <= 4 else 6).ljust(6, "0")
            text = f"{padded[:2]}:{padded[2:4]}:{padded[4:]}{digits[2] or ''}"
        if not (match := _TIME.fullmatch(text)):
            return np.nan
        hour, minute, second, half, zone, sign, zone_hours, zone_minutes = match.groups()
        hours = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
        seconds = hours * 3600 + int(minute) * 60 + _number(second or "0")
        if seconds > DAY or int(minute) > 59:
            return np.nan
        if self.ignore_offsets:
            return seconds
        self.in_utc |= bool(zone or sign)
        return seconds - int(f"{sign or '+'}1") * (int(zone_hours or 0) * 3600 + int(zone_minutes or 0) * 60)

    def _days(self, texts: pa.Array) -> Floats:
        encoded = texts.fill_null("").dictionary_encode()
        spelled = encoded.dictionary.to_pylist()
        orders = [self.date_order] if self.date_order else ["dmy", "mdy", "ymd"]
        readings = {order: np.array([_date(text, order) for text in spelled]) for order in orders}
        most = max(np.isfinite(days).sum() for days in readings.values())
        readings = {order: days for order, days in readings.items() if np.isfinite(days).sum() == most}
        if len(readings) > 1 and most > 1:
            # Taking days for two-digit years spreads a few days over as many years.
            steps = {
                order: np.nanmedian(np.abs(np.diff(days[np.isfinite(days)])))
                for order, days in readings.items()
            }
            readings = {
                o: days for o, days in readings.items() if steps[o] < 360 or min(steps.values()) >= 360
            }
        (order, days), *others = readings.items()
        for _, other in others:
            if len(differing := np.flatnonzero(np.nan_to_num(days) != np.nan_to_num(other))):
                # Rows follow each other, so the order that spreads them least is the likeliest.
                orders = sorted(readings, key=lambda o: np.nanmax(readings[o]) - np.nanmin(readings[o]))
                choices = " or ".join(f'"{order}"' for order in orders)
                cause = f"the date {spelled[differing[0]]!r} can be read in more than one order"
                raise UndecidedError(
                    f"{cause}; set date_order = {choices} for the station", "date_order", orders
                )
        if not others:
            self.date_order = order
        return days[encoded.indices.to_numpy()]


def stated_offset(text: str) -> int | None:
    """The seconds ahead of UTC that a name such as "Date Time, GMT-07:00" or "Date-Time (EDT)" states."""
    if zone := _ZONE.search(text):
        return int(f"{zone[1] or '+'}1") * (int(zone[2] or 0) * 3600 + int(zone[3] or 0) * 60)
    names = re.findall(r"(?<![A-Z])[A-Z]{2,3}T(?![A-Z])", text)
    return _ZONE_NAMES[names[0]] * 3600 if len(names) == 1 and names[0] in _ZONE_NAMES else None


def zone_offsets(stamps: NDArray[Any], zone: tzinfo, fold: int) -> NDArray[np.int64]:
    """A zone's seconds ahead of UTC at these readings of its clock. `fold` is 1 the second time round."""
    # Zones change on the half hour.
    halves, index = np.unique(stamps // 1800, return_inverse=True)
    start = datetime(1970, 1, 1, tzinfo=zone)
    moments = ((start + timedelta(minutes=30 * int(half))).replace(fold=fold) for half in halves)
    return np.array([(moment.utcoffset() or timedelta()).total_seconds() for moment in moments], np.int64)[
        index
    ]


def with_closing_midnights(stamps: Floats, previous: float) -> Floats:
    """Some loggers write 24:00 as 00:00 of the day that is ending, which then follows that day's evening."""
    back = np.r_[previous, stamps[:-1]] - stamps
    return stamps + DAY * ((stamps % DAY == 0) & (back >= DAY * 3 / 4) & (back < DAY))


def floats(array: pa.Array) -> Floats:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _only(cells: Mapping[str, pa.Array], role: str) -> Mapping[str, pa.Array]:
    if role and "date" in cells:
        return {"date": cells["date"], "time": cells[role]}
    return {role: cells[role]} if role else cells


def _each(texts: pa.Array, parse: Callable[[str], float]) -> Floats:
    """Dates and times of day repeat, so each is parsed once."""
    encoded = texts.fill_null("").dictionary_encode()
    return np.array([parse(text) for text in encoded.dictionary.to_pylist()], float)[
        encoded.indices.to_numpy()
    ]


def _number(text: str) -> float:
    return float(text.replace(",", ".")) if re.fullmatch(r"\d{0,9}[.,]?\d+", text, re.ASCII) else np.nan


def _date(text: str, order: str) -> float:
    """Days since 1970. The order counts only where the spelling leaves it open."""
    if re.fullmatch(r"\d{5}(\.0*)?", text):
        return float(text) - _EXCEL_1970
    fields = re.findall(r"\d{1,4}", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    named = [
        _MONTHS.index(word[:3]) + 1 for word in re.findall(r"[a-z]{3,}", text.lower()) if word[:3] in _MONTHS
    ]
    if named and len(fields) == 2:
        fields.insert(1, str(named[0]))
        order = "dmy"
    if len(fields) != 3:
        return np.nan
    if len(fields[0]) == 4:
        order = "ymd"
    elif len(fields[2]) == 4 and order == "ymd":
        return np.nan
    year, month, day = (int(fields[order.index(part)]) for part in "ymd")
    if year < 100:
        year += 2000 if year < 70 else 1900
    if not (1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1]):
        return np.nan
    return date(year, month, day).toordinal() - _EPOCH


def _civil_days(year: Any, month: Any, day: Any) -> Floats:
    is_month = (year >= 1900) & (year < 2200) & (month >= 1) & (month <= 12)
    months = np.where(is_month, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    first, following = ((months + step).astype("datetime64[D]").astype(np.int64) for step in (0, 1))
    return np.where(is_month & (day >= 1) & (first + day <= following), first + day - 1, np.nan)


def _day_seconds(hour: Any, minute: Any, second: Any) -> Floats:
    seconds = hour * 3600 + minute * 60 + second
    return np.where((minute < 60) & (second < 60) & (seconds <= DAY), seconds, np.nan)
