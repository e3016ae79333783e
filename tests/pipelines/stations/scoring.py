"""What quality control makes of a mountain record, as it is and with faults put in."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from opsd.pipelines.stations.variables import REJECTIONS, VARIABLES, Flag
from tests.pipelines.stations.mountains import episodes
from tests.pipelines.stations.station import Station

# A calm has no direction, and a reading beyond physical limits is not sound.
JUDGED = REJECTIONS & ~(Flag.CALM | Flag.OUT_OF_RANGE | Flag.TOO_FEW_SAMPLES)
TOUCHED = {"iced": ("WS", "WD"), "covered": ("SW",)}


def flags_of(hours, place):
    with tempfile.TemporaryDirectory() as folder:
        product = Station(Path(folder), **place).write(hours.rename_axis("time").to_csv()).hours()
    flags = product.reindex(hours.index).filter(like="_flag").fillna(0).astype(int)
    return flags.rename(columns=lambda name: name.removesuffix("_flag"))


def scores(mountain):
    hours, result = mountain.hours, {}
    rejected = flags_of(hours, mountain.place) & JUDGED.value > 0
    sound = hours.filter(VARIABLES).notna()
    for kind, names in TOUCHED.items():
        faulty = mountain.faulty[kind]
        result[f"{kind} episodes"], result[f"{kind} hours"] = len(episodes(faulty)), int(faulty.sum())
        result[f"{kind} rejected"] = int(rejected[names[0]][faulty].sum()) if faulty.any() else 0
        sound.loc[faulty | mountain.doubtful[kind], sound.columns.intersection(names)] = False
    spoilt, faults = with_faults(mountain, sound)
    caught = flags_of(spoilt, mountain.place) & JUDGED.value > 0
    for kind, faulty in faults.items():
        result[f"{kind} put in"] = int(faulty.sum())
        result[f"{kind} caught"] = int(caught[TOUCHED[kind][0]][faulty].sum()) if faulty.any() else 0
    result["sound"], result["sound rejected"] = int(sound.sum().sum()), int((sound & rejected).sum().sum())
    winds = sound.filter(["WS"])
    result["sound WS"] = int(winds.sum().sum())
    result["WS rejected"] = int((winds & rejected.filter(["WS"])).sum().sum())
    peaks = storms(hours)
    result["storms"] = len(peaks)
    result["storms hit"] = sum(
        bool((rejected.WS & (hours.WS[peak] / 2 < hours.WS))[around(peak)].any()) for peak in peaks
    )
    return result


def around(peak):
    return slice(peak - pd.Timedelta("12h"), peak + pd.Timedelta("12h"))


def storms(hours, count=20):
    """The strongest three-hour winds, at least three days apart."""
    wind, peaks = hours.WS.rolling(3, center=True).median().dropna() if "WS" in hours else pd.Series(), []
    while len(peaks) < count and len(wind):
        peaks.append(wind.idxmax())
        wind = wind[abs(wind.index - peaks[-1]) > pd.Timedelta("3D")]
    return peaks


def with_faults(mountain, sound):
    """On every tenth day of frost, cups stop for 3 to 48 hours, and snow takes 60 to 95 % of the light."""
    hours, rng = mountain.hours.copy(), np.random.default_rng(0)
    faults = {kind: np.zeros(len(hours), bool) for kind in TOUCHED}
    for first in range(0, len(hours) - 72, 240):
        iced = slice(start := first + rng.integers(24), start + rng.integers(3, 49))
        if "WS" in hours and hours.Ta.iloc[iced].max() < 0 and sound.WS.iloc[iced].all():
            hours.loc[hours.index[iced], "WS"] = 0
            faults["iced"][iced] = True
        day = slice(first + 120, first + 144)
        if "SW" in hours and hours.Ta.iloc[day].max() < 0 and not mountain.faulty["covered"][day].any():
            faults["covered"][day] = hours.SW.iloc[day] > 100
            hours.loc[hours.index[day], "SW"] *= rng.uniform(0.05, 0.4)
    return hours, faults
