"""Month scenes joined into one record for each station, without their margins."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from opsd.contract.training import Sample
from opsd.pipelines.stations.filling.record import NAMES, Record
from opsd.times import next_month


@dataclass(frozen=True)
class History:
    # The training months alone.
    training: Record
    # The same hours with the validation months put in, and which hours those are.
    known: Record
    validating: NDArray[np.bool_]


def month_hours(record: Record, month: datetime) -> slice:
    """The positions of the hours that start in a month."""
    start, stop = (
        int(time.timestamp()) // 3600 + 1 - record.first_hour for time in (month, next_month(month))
    )
    return slice(start, stop)


def histories(train: Sequence[Sample], validation: Sequence[Sample]) -> list[History]:
    """A margin repeats hours of the next month, which may be held out, so only a scene's own are kept."""
    stations = defaultdict(list)
    for validating, samples in enumerate((train, validation)):
        for sample in samples:
            scene = sample.scene()
            record = Record.from_scene(scene)
            own = month_hours(record, sample.slot)
            stations[scene.attrs["station"]].append((record.part(own.start, own.stop), validating))
    return [_join(stations[name]) for name in sorted(stations)]


def _join(months: list[tuple[Record, int]]) -> History:
    first = min(month.first_hour for month, _ in months)
    length = max(month.first_hour + len(month) for month, _ in months) - first
    values, validating = np.full((len(NAMES), length), np.nan, np.float32), np.zeros(length, bool)
    for month, is_validation in months:
        place = slice(month.first_hour - first, month.first_hour - first + len(month))
        values[:, place], validating[place] = month.values, is_validation
    known = replace(months[0][0], values=values, first_hour=first)
    return History(replace(known, values=np.where(validating, np.nan, values)), known, validating)


def ranges_of(records: Iterable[Record], names: Iterable[str]) -> dict[str, list[float]]:
    """The lowest and highest value of each named variable that varies."""
    values = np.hstack([record.values for record in records])
    lows, highs = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    rows = {name: NAMES.index(name) for name in names}
    return {name: [float(lows[k]), float(highs[k])] for name, k in rows.items() if lows[k] < highs[k]}
