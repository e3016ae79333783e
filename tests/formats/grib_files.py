"""GRIB files for tests: small made-up ones, and the real GFS file under other dates."""

from datetime import timedelta
from functools import cache

import eccodes
import numpy as np

GFS_FILE = "forecast/gfs.t00z.pgrb2.1p00.f024"
GFS_LEVELS = [*range(100, 901, 50), 925, 950, 975, 1000]
_NCEP_NAMES = {"t": "TMP", "q": "SPFH", "sp": "PRES", "pres": "PRES"}
_NCEP_NAMES |= {"2t": "TMP", "2r": "RH", "10u": "UGRD", "10v": "VGRD"}


def message(name, level, run, step, values, lat=(40, 30), lon=(120, 130), edition=2, **keys):
    """`values` is a number or an array of rows, on whole degrees from the first bounds to the second."""
    shape = abs(lat[1] - lat[0]) + 1, (lon[1] - lon[0]) % 360 + 1
    surface = {"sp": "surface", "pres": "potentialVorticity"}.get(name, "isobaricInhPa")
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_pl_grib{edition}")
    header = {
        "typeOfLevel": surface,
        "shortName": name,
        "level": level,
        "dataDate": int(f"{run:%Y%m%d}"),
        "dataTime": run.hour * 100,
        "step": step,
        "Nj": shape[0],
        "Ni": shape[1],
        "jScansPositively": int(lat[1] > lat[0]),
        "latitudeOfFirstGridPointInDegrees": lat[0],
        "latitudeOfLastGridPointInDegrees": lat[1],
        "longitudeOfFirstGridPointInDegrees": lon[0],
        "longitudeOfLastGridPointInDegrees": lon[1],
        "iDirectionIncrementInDegrees": 1,
        "jDirectionIncrementInDegrees": 1,
        "bitsPerValue": 24,
        "bitmapPresent": 1,
        "missingValue": -1e20,
    }
    for key, value in (header | keys).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.nan_to_num(np.broadcast_to(values, shape), nan=-1e20).ravel())
    return eccodes.GRIBMessage(handle).get_buffer()


def forecast(run, step, warming=0.0, tropopause=20_000.0, levels=GFS_LEVELS, **grid):
    """The messages of a calm atmosphere: 288 K at 1000 hPa, plus `warming`."""
    messages = [message("pres", 2000, run, step, tropopause, **grid)]
    for level in levels:
        temperature = max(288 * (level / 1000) ** 0.19, 215) + warming
        messages.append(message("t", level, run, step, temperature, **grid))
        messages.append(message("q", level, run, step, 0.006 * (level / 1000) ** 3.5, **grid))
    return [*messages, message("sp", 0, run, step, 100_800.0, **grid)]


@cache
def _real_messages(real_data):
    with eccodes.FileReader(real_data / GFS_FILE) as reader:
        return [grib.get_buffer() for grib in reader]


def real_gfs(real_data, run, step):
    """All its messages, with only the dates changed."""
    messages = []
    for data in _real_messages(real_data):
        grib = eccodes.GRIBMessage(eccodes.codes_new_from_message(data))
        grib.set({"dataDate": int(f"{run:%Y%m%d}"), "dataTime": run.hour * 100})
        if grib["productDefinitionTemplateNumber"] == 0:
            grib.set("forecastTime", step)
        messages.append(grib.get_buffer())
    return messages


def real_field(real_data, name, surface, level=0):
    """Rows from 90S northwards, and columns from Greenwich, as ecCodes alone gives them."""
    for data in _real_messages(real_data):
        grib = eccodes.GRIBMessage(eccodes.codes_new_from_message(data))
        if (grib["shortName"], grib["typeOfLevel"], grib["level"]) == (name, surface, level):
            values = (
                np.where(grib.get_array("bitmap"), grib["values"], np.nan)
                if grib["bitmapPresent"]
                else grib["values"]
            )
            return values.reshape(181, 360)[::-1]
    raise KeyError(name)


def index_of(messages, run, step):
    """As NCEP's wgrib2 writes it."""
    lines, offset = [], 0
    for number, data in enumerate(messages, 1):
        grib = eccodes.GRIBMessage(eccodes.codes_new_from_message(data))
        name, surface, level = grib["shortName"], grib["typeOfLevel"], grib["level"]
        where = {
            "isobaricInhPa": f"{level} mb",
            "surface": "surface",
            "heightAboveGround": f"{level} m above ground",
            "potentialVorticity": f"PV={'' if level == 2000 else '-'}2e-06 (Km^2/kg/s) surface",
        }.get(surface, f"{level} {surface}")
        lead = f"{step} hour fcst" if step else "anl"
        lines.append(f"{number}:{offset}:d={run:%Y%m%d%H}:{_NCEP_NAMES.get(name, name)}:{where}:{lead}:\n")
        offset += len(data)
    return "".join(lines).encode()


def gfs_objects(messages, run, step):
    """A step's file and index by their keys in NOAA's bucket, and when GFS usually has them out."""
    key = f"gfs.{run:%Y%m%d}/{run:%H}/atmos/gfs.t{run:%H}z.pgrb2.0p25.f{step:03}"
    objects = {key: b"".join(messages), f"{key}.idx": index_of(messages, run, step)}
    return objects, run + timedelta(hours=3, minutes=40)
