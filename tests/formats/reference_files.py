"""Small reference files, written from the producers' descriptions and without opsd's own writers."""

import numpy as np
import xarray as xr

LEVELS = [*range(100, 250, 25), *range(250, 750, 50), *range(750, 1001, 25)]
UNITS = {"t": "K", "q": "kg kg**-1", "sp": "Pa", "pv": "K m**2 kg**-1 s**-1"}


def era5(times, levels=LEVELS, box=(30, 32, 120, 122), old=False, **fields):
    """Each field is a number, or an array that broadcasts to (time, level, falling latitude, longitude)."""
    time, level = ("time", "level") if old else ("valid_time", "pressure_level")
    coords = {
        time: np.array(times, "datetime64[ns]"),
        level: (level, list(levels), {"units": "millibars" if old else "hPa"}),
        "latitude": np.arange(box[1], box[0] - 0.1, -0.25),
        "longitude": np.arange(box[2], box[3] + 0.1, 0.25),
    }
    dataset = xr.Dataset(coords=coords)
    for name, values in fields.items():
        axes = [axis for axis in coords if name != "sp" or axis != level]
        values = np.broadcast_to(values, [dataset.sizes[axis] for axis in axes]).astype(np.float32)
        dataset[name] = axes, values, {"units": UNITS[name]}
    return dataset


def merra2(day, pascals):
    """`pascals` broadcasts to (hour, lat, lon) on a box a little wider than the product's."""
    lat, lon = np.arange(25, 41.1, 0.5), np.arange(68.75, 105.1, 0.625)
    values = np.broadcast_to(pascals, (24, lat.size, lon.size)).astype(np.float32)
    time = ("time", np.arange(0, 1440, 60, np.int32), {"units": f"minutes since {day} 00:30:00"})
    troppv = (("time", "lat", "lon"), values, {"units": "Pa"}, {"_FillValue": np.float32(1e15)})
    return xr.Dataset({"TROPPV": troppv}, {"time": time, "lat": lat, "lon": lon}, {"ShortName": "M2T1NXSLV"})


def igra(levels, station="KSM00047122", when="2022 01 10 00", place=(31.0, 121.0), source="ncdc-gts"):
    """Levels are (role, Pa, tenths of degC, tenths of percent, tenths of dew-point depression)."""
    lat, lon = (round(degrees * 10_000) for degrees in place)
    lines = [f"#{station} {when} 2330 {len(levels):4} {source}          {lat:7} {lon:8}"]
    lines += [f"2{role} -9999 {p:6}B-9999 {t:5}B{rh:5} {d:5} -9999 -9999 " for role, p, t, rh, d in levels]
    return "\n".join(lines) + "\n"


def fsl(levels, missing=99999, place="  31.00N121.00E"):
    """Levels are (type, pressure, tenths of degC, tenths of dew point)."""
    lines = [
        "    254      0     10      JAN    2022",
        f"      1{missing:7}  47122{place}    52   2330",
        f"      2{missing:7}{missing:7}{missing:7}{len(levels) + 4:7}{missing:7}      3",
        f"      3          RKSO              {missing:7}     kt",
        *(f"{kind:7}{p:7}{missing:7}{t:7}{dew:7}{missing:7}{missing:7}" for kind, p, t, dew in levels),
    ]
    return "\n".join(lines) + "\n"
