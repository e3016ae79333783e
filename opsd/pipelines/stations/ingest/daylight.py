"""What a file's rows say about its clock: when the sun is highest, and when the air is warmest."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from opsd.formats.tables.reader import LONGEST_STEP
from opsd.formats.tables.stamps import DAY
from opsd.pipelines.stations.ingest.clock import HOUR, WHOLE, file_offset, stamp_kind, steps_of, utc_stamps
from opsd.pipelines.stations.ingest.columns import choose_columns
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.ingest.samples import read_samples
from opsd.pipelines.stations.settings import StationSettings
from opsd.science.sun import hour_angle, top_of_atmosphere

# For each witness: the hours after solar noon at which it peaks, how far mountains and clouds can move
# that, the least daily amplitude in its own unit, and the fewest days.
_WITNESSES = {"SW": (0, 2, 40, 1), "Ta": (2.5, 5, 1.5, 3)}
# In W/m2.
_SUNSHINE = 100


def clock_notes(rows: Rows, settings: StationSettings) -> Iterator[str]:
    stated, steps = file_offset(rows.layout), steps_of(rows, settings)
    own = None if stated is None or settings.ignore_file_offset else format_offset(stated)
    if own and settings.utc_offset and own != settings.utc_offset:
        yield f"its clock is {own} by the file itself, which is used in place of {settings.utc_offset}"
    if daily := int((steps == DAY).sum()):
        yield f"{daily} rows are a day apart; they are taken for daily means, and are not used"
    if synoptic := int(((steps * WHOLE > HOUR) & (steps <= LONGEST_STEP)).sum()):
        yield f"{synoptic} rows are hours apart; their readings count for one hour, and their sums for none"
    hours_with_rows = len(np.unique(rows.stamps // HOUR))
    if (
        hours_with_rows > 12
        and np.nansum(np.fmin(steps, HOUR)) < settings.min_coverage * HOUR * hours_with_rows
    ):
        yield "its rows cover less of their hours than min_coverage, so most hours are gaps; check its stamps"
    witness, hours = hours_late(rows, settings) or ("", 0)
    if witness and abs(hours) > _WITNESSES[witness][1]:
        cause = f"{witness} peaks {abs(hours):.1f} hours too {'late' if hours > 0 else 'early'} for the sun"
        remedy = "; if the file's own offset is false, set ignore_file_offset = true" if own else ""
        yield f"{cause}; check the longitude and the clock{remedy}"
    elif len(night := _sunshine_at_night(rows, settings)) and np.ptp(night) > DAY / 2:
        first, last = (stamp.astype("datetime64[s]") for stamp in (night.min(), night.max()))
        yield f"SW shines at night in {len(night)} rows from {first} to {last}; check clock and sensor"


def _sunshine_at_night(rows: Rows, settings: StationSettings) -> NDArray[np.int64]:
    """The stamps of bright rows that lie over an hour from any sun."""
    if not (choice := choose_columns(rows.layout, settings).get("SW")):
        return rows.stamps[:0]
    is_bright = read_samples(rows, choice, settings).values > _SUNSHINE
    times = utc_stamps(rows, settings)[is_bright]
    sun = [top_of_atmosphere(times + step, settings.latitude, settings.longitude) for step in (-HOUR, HOUR)]
    return rows.stamps[is_bright][np.maximum(*sun) == 0]


def hours_late(rows: Rows, settings: StationSettings) -> tuple[str, float] | None:
    """The best witness, and how much later than it should its daily course peaks."""
    chosen = choose_columns(rows.layout, settings)
    to_middle = {"end": -0.5, "both": -0.5, "start": 0.5}.get(stamp_kind(rows, settings), 0)
    times = utc_stamps(rows, settings) + to_middle * np.fmin(steps_of(rows, settings), HOUR)
    for name, (usual, _, amplitude, days) in _WITNESSES.items():
        if name not in chosen or (samples := read_samples(rows, chosen[name], settings)).verdict.doubt:
            continue
        is_sound = np.abs(samples.values) < (2000 if name == "SW" else 80)
        hours = (times[is_sound] // HOUR).astype(int)
        if len(np.unique(hours)) < 23 * days or len(np.unique(hours % 24)) < 24:
            continue
        angle = hour_angle(times[is_sound], settings.longitude)
        waves = np.column_stack([np.cos(angle), np.sin(angle), np.ones(len(angle))])
        cosine, sine, _ = np.linalg.lstsq(waves, samples.values[is_sound])[0]
        if np.hypot(cosine, sine) > amplitude:
            return name, float((np.arctan2(sine, cosine) * 12 / np.pi - usual + 12) % 24 - 12)
    return None


def format_offset(seconds: int) -> str:
    return f"{'-' if seconds < 0 else '+'}{abs(seconds) // HOUR:02}:{abs(seconds) // 60 % 60:02}"
