"""Real mountain and ice-sheet records, and their model-labelled hours of icing and covered pyranometers.

The labels rest on a witness: a twin sensor or the neighbouring stations. Nothing here uses opsd.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

EVEREST = {
    "T_HMP": "Ta",
    "RH": "RH",
    "WS_AVG": "WS",
    "WDIR": "WD",
    "SW_IN_AVG": "SW",
    "SW_OUT_AVG": "SW_OUT",
    "LW_IN_AVG": "LW_IN",
    "LW_OUT_AVG": "LW_OUT",
    "PRESS": "P",
}
LADAKH = {
    "AirTC_Avg": "Ta",
    "RH": "RH",
    "WS": "WS",
    "WindDir": "WD",
    "Incoming_SW_Avg": "SW",
    "Outgoing_SW_Avg": "SW_OUT",
}
GCNET = {3: "SW", 4: "SW_OUT", 6: "Ta", 7: "Ta_2", 10: "RH", 12: "WS", 13: "WS_2", 14: "WD", 16: "P"}
# The file, latitude, longitude, elevation, and the clock's hours ahead of UTC.
PLACES = {
    "Camp 2": ("everest/c2.csv.gz", 27.981, 86.9023, 6464, 0),
    "Phortse": ("everest/kcc_log.csv.gz", 27.8456, 86.7472, 3810, 0),
    "Bella Vista": ("rofental/bellavista.csv.gz", 46.7826, 10.7925, 2805, 1),
    "Latschbloder": ("rofental/latschbloder.csv.gz", 46.8011, 10.8066, 2919, 1),
    "Proviantdepot": ("rofental/proviantdepot.csv.gz", 46.8285, 10.8275, 2659, 1),
    "Matsch 4": ("matsch/WG1_meteo0004.txt.gz", 46.7016, 10.616, 1823, 2),
    "Matsch 10": ("matsch/WG1_meteo0010.txt.gz", 46.7668, 10.7012, 2332, 1),
    "Matsch 11": ("matsch/WG1_meteo0011.txt.gz", 46.7847, 10.7647, 3035, 1),
    "Dolomites 1": ("dolomites/meteo0001.txt.gz", 46.4205, 11.4269, 1470, 1),
    "Dolomites 3": ("dolomites/meteo0003.txt.gz", 46.3636, 11.5467, 2125, 1),
    "Swiss Camp": ("gcnet/01_*", 69.5556, -49.3647, 1138, 0),
    "JAR1": ("gcnet/09_*", 69.4933, -49.7142, 900, 0),
    "JAR2": ("gcnet/17_*", 69.42, -50.0575, 568, 0),
    "JAR3": ("gcnet/19_*", 69.3944, -50.31, 323, 0),
    "Gangles": ("ladakh/Gangles_Table15Min.dat.gz", 34.2166, 77.6069, 4009, 5.5),
    "HIAL": ("ladakh/HIAL_CR1000_Table15min.dat.gz", 34.1606, 77.4356, 3400, 5.5),
}


@dataclass
class Mountain:
    network: str
    place: dict
    # In UTC, under opsd's names and in its units.
    hours: pd.DataFrame
    # Hours by kind of fault, and hours that the witness can neither clear nor convict.
    faulty: dict = None
    doubtful: dict = None


def load(real_data):
    mountains = {}
    for name, (pattern, latitude, longitude, elevation, ahead) in PLACES.items():
        network = pattern.partition("/")[0]
        rows = READERS[network](sorted((real_data / "stations/networks").glob(pattern)))
        rows = rows[~rows.index.duplicated(keep="last")].sort_index().dropna(axis=1, how="all")
        rows.index -= pd.Timedelta(hours=ahead)
        grouped = rows.astype(float).resample("1h", closed="right", label="right")
        hours = grouped.mean().assign(**grouped.last().filter(["WD"]))
        place = {"latitude": latitude, "longitude": longitude, "elevation": elevation}
        mountains[name] = Mountain(network, place, hours)
    for own in mountains.values():
        others = [m.hours for m in mountains.values() if m.network == own.network and m is not own]
        labels = {"iced": _icing(own.hours, others), "covered": _cover(own.hours, others)}
        own.faulty, own.doubtful = ({kind: pair[i] for kind, pair in labels.items()} for i in (0, 1))
    return mountains


def episodes(hours):
    """Each run of True, as a slice."""
    edges = np.flatnonzero(np.diff(np.r_[False, hours, False]))
    return [slice(first, end) for first, end in edges.reshape(-1, 2)]


def _witness(hours, others, name):
    columns = [other[name].reindex(hours.index) for other in others if name in other]
    return pd.concat(columns or [hours.Ta * np.nan], axis=1)


def _icing(hours, others):
    """Three hours at rest in frost, while the witness has 3 m/s. Under 1.5 m/s it shows a true calm."""
    faulty, doubtful = np.zeros((2, len(hours)), bool)
    if "WS" in hours:
        wind = hours.WS_2 if "WS_2" in hours else _witness(hours, others, "WS").mean(axis=1)
        for episode in episodes(hours.WS <= 0.2):
            blowing = wind.iloc[episode].mean()
            is_frost = hours.Ta.iloc[episode].mean() < 0
            faulty[episode] = is_frost and blowing >= 3 and episode.stop - episode.start >= 3
            doubtful[episode] = not blowing < 1.5
    return faulty, doubtful & ~faulty


def _cover(hours, others):
    """The sensor that faces down reads a fifth more, or for three hours all neighbours read four times it."""
    faulty, doubtful = np.zeros((2, len(hours)), bool)
    if "SW_OUT" in hours:
        faulty |= (hours.SW_OUT > 50) & (hours.SW_OUT > 1.2 * hours.SW)
        doubtful |= (hours.SW_OUT > 10) & (hours.SW_OUT > hours.SW)
    elif "SW" in hours:
        around = _witness(hours, others, "SW").min(axis=1)
        for episode in episodes((around > 200) & (around / 4 > hours.SW) & (hours.Ta < 0)):
            faulty[episode] = episode.stop - episode.start >= 3
        doubtful |= (hours.Ta < 2) & ~(around / 2 <= hours.SW) & ~(hours.SW > 100) & (around != 0)
    return faulty, doubtful & ~faulty


def _everest(paths):
    return pd.read_csv(paths[0], index_col=0, parse_dates=True, na_values=["NAN"])[list(EVEREST)].rename(
        columns=EVEREST
    )


def _rofental(paths):
    rows = pd.read_csv(paths[0], index_col=0, parse_dates=True)
    rows.columns = ["Ta", "Prec", "SW", "RH", "WS", "WD"]
    return rows.assign(Ta=rows.Ta - 273.15)


def _geotop(paths):
    rows = pd.read_csv(paths[0], index_col=0, na_values=[-9999]).iloc[:, 2:7]
    rows.index = pd.to_datetime(rows.index, format="%d/%m/%Y %H:%M")
    return rows.set_axis(["WS", "WD", "RH", "Ta", "SW"], axis=1)


def _ladakh(paths):
    rows = pd.read_csv(paths[0], skiprows=[0, 2, 3], index_col=0, parse_dates=True, na_values=["NAN"])
    return rows.sort_index()["2020":].filter(LADAKH).rename(columns=LADAKH)


def _gcnet(paths):
    """Only values that the network left unchanged, from the months in which its clocks agree."""
    table = pd.concat((pd.read_csv(path, sep=r"\s+", header=None) for path in paths), ignore_index=True)
    rows = pd.DataFrame()
    for field, name in GCNET.items():
        flag = table[36 + (field - 3) // 8] // 10 ** ((field - 3) % 8) % 10
        rows[name] = table[field].where((flag == 1) & (table[field] != 999))
    days = pd.to_timedelta(table[2] - 1, unit="D")
    rows.index = pd.DatetimeIndex(pd.to_datetime(table[1].astype(str)) + days).round("h")
    return rows.sort_index()["2001-06":"2003-04"]


READERS = {
    "everest": _everest,
    "rofental": _rofental,
    "matsch": _geotop,
    "dolomites": _geotop,
    "ladakh": _ladakh,
    "gcnet": _gcnet,
}
