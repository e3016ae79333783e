"""The same weather in each known layout, and the ways in which people save such a file again."""

import csv
import io
import re

import numpy as np
import openpyxl
import pandas as pd

from tests.pipelines.stations.station import weather

# Hours in UTC, as coarse as the coarsest layout: whole miles an hour, and compass points.
HOURS = weather("2024-06-20 01:00", 48, "1h")[["Ta", "RH", "WS"]].round(1)
HOURS["WS"] = (HOURS.WS / 0.44704).round().clip(1) * 0.44704
HOURS["WD"] = np.tile([90.0, 180, 270], 16)
HOURS["P"] = 1005 + np.arange(48) / 10
HOURS["Prec"] = np.where(np.arange(48) % 7 == 3, 1.2, 0)
_KST, _CET = (HOURS.index + pd.Timedelta(hours=ahead) for ahead in (9, 1))


def _rows(*columns, delimiter=","):
    table = pd.DataFrame({i: getattr(column, "values", column) for i, column in enumerate(columns)})
    return table.to_csv(header=False, index=False, sep=delimiter, float_format="%.6g")


def _davis(delimiter):
    fahrenheit = HOURS.Ta * 1.8 + 32
    magnus = np.log(HOURS.RH / 100) + 17.62 * HOURS.Ta / (243.12 + HOURS.Ta)
    dew_point = (243.12 * magnus / (17.62 - magnus) * 1.8 + 32).round(1)
    points = HOURS.WD.map({90: "E", 180: "S", 270: "W"})
    clock = HOURS.index.strftime("%I:%M%p").str.lower().str[:-1]
    cells = (HOURS.index.strftime("%m/%d/%y"), clock, fahrenheit, fahrenheit + 2, HOURS.RH, dew_point)
    body = _rows(*cells, (HOURS.WS * 3.6).round(1), points, 29.9, HOURS.Prec, 70, 35)
    text = (
        ",,Temp,Hi,Out,Dew,Wind,Wind,,,In,In\nDate,Time,Out,Temp,Hum,Pt.,Speed,Dir,Bar,Rain,Temp,Hum\n" + body
    )
    lines = [line.split(",") for line in text.splitlines()]
    return "".join(
        delimiter.join(cell.rjust(8 * (delimiter == " ")) for cell in line) + "\n" for line in lines
    )


_STAMPS = HOURS.index.strftime("%Y-%m-%d %H:%M:%S")
_HOBO = HOURS.index - pd.Timedelta(hours=4)
_RAIN = HOURS.Prec.where(HOURS.Prec > 0)
ALL = tuple(HOURS)
# Each layout's name, its text, and the variables that it gives.
SAMPLES = {
    "smet": (
        "SMET",
        "SMET 1.1 ASCII\n[HEADER]\nnodata = -888\ntz = 1\nfields = timestamp TA RH VW DW P PSUM TS1 HS\n"
        "units_offset = 0 273.15 0 0 0 0 0 0 0\n"
        "units_multiplier = 1 1 0.01 1 1 100 1 1 1 # optional\n[DATA]\n"
        + _rows(_CET.strftime("%Y-%m-%dT%H:%M"), *(HOURS[name] for name in ALL), 270, -888, delimiter=" "),
        ALL,
    ),
    "nead": (
        "NEAD",
        "# NEAD 1.0 UTF-8\n# [METADATA]\n# nodata = \n# timezone = +01\n# field_delimiter = ,\n# [FIELDS]\n"
        "# fields = timestamp,TA1,RH1,VW1,DW1,P,HS1\n"
        "# units = time,DegreesC,%/100,m/s,Degrees,mbar,m\n# [DATA]\n# \n"
        + _rows(_CET.strftime("%Y-%m-%d %H:%M"), *(HOURS[name] for name in ALL[:5]), 3.2),
        ALL[:5],
    ),
    "kma text": (
        "KMA API",
        "#START7777\n# YYMMDDHHMI STN WD WS GST PA PS TA HM RN RN TS\n"
        "# KST ID 16 m/s WD hPa hPa C % mm DAY C\n"
        + _rows(
            *(
                _KST.strftime("%Y%m%d%H%M"),
                108,
                HOURS.WD / 10,
                HOURS.WS,
                -9,
                HOURS.P,
                1020,
                HOURS.Ta,
                HOURS.RH,
            ),
            *(_RAIN.fillna(-9), HOURS.Prec.cumsum(), HOURS.Ta + 5),
            delimiter=" ",
        )
        + "#7777END\n",
        ALL,
    ),
    "kma portal": (
        "KMA portal",
        "지점,지점명,일시,기온(°C),습도(%),풍속(m/s),풍향(16방위),현지기압(hPa),강수량(mm),해면기압(hPa)\n"
        + _rows(
            108, "서울", _KST.strftime("%Y-%m-%d %H:%M"), *(HOURS[name] for name in ALL[:5]), _RAIN, 1020
        ),
        ALL,
    ),
    "cma": (
        "CMA",
        "Station_Id_C Year Mon Day Hour TEM RHU WIN_S_Avg_2mi WIN_D_Avg_2mi PRS PRE_1h PRS_Sea TEM_Max\n"
        + _rows(
            *(55591, 2024, 6, HOURS.index.day, HOURS.index.hour, *(HOURS[name] for name in ALL[:5])),
            *(_RAIN.fillna(999990), 1020, 999999),
            delimiter=" ",
        ),
        ALL,
    ),
    "meteostat": (
        "Meteostat",
        "time,temp,rhum,prcp,wdir,wspd,pres\n"
        + _rows(_STAMPS, HOURS.Ta, HOURS.RH, HOURS.Prec, HOURS.WD, HOURS.WS * 3.6, HOURS.P),
        ("Ta", "RH", "WS", "WD", "Prec"),
    ),
    "meteoswiss": (
        "MeteoSwiss",
        "stn;time;tre200h0;ure200h0;fkl010h0;dkl010h0;prestah0;rre150h0\n"
        + _rows("PLF", HOURS.index.strftime("%Y%m%d%H"), *(HOURS[name] for name in ALL), delimiter=";"),
        ALL,
    ),
    "davis tabs": ("Davis WeatherLink", _davis("\t"), ("Ta", "RH", "WS", "WD", "Prec")),
    "davis columns": ("Davis WeatherLink", _davis(" "), ("Ta", "RH", "WS", "WD", "Prec")),
    "meter": (
        "METER",
        "z6-1,Port1,Port1,Port1,Port1,Port1,Port1,Port8\n# Records: 48" + ",ATMOS 41" * 6 + ",Barometer\n"
        "Timestamps, °C Air Temperature, RH Relative Humidity, m/s Wind Speed, ° Wind Direction,"
        " kPa Atmospheric Pressure, mm Precipitation, °C Logger Temperature\n"
        + _rows(
            HOURS.index.strftime("%m/%d/%Y %I:%M:%S %p"),
            *(HOURS.Ta, HOURS.RH / 100, HOURS.WS, HOURS.WD, HOURS.P / 10, HOURS.Prec, HOURS.Ta + 9),
        ),
        ALL,
    ),
    "hoboconnect": (
        "HOBO",
        "#,Date-Time (EDT),Ch: 1 - Temperature   (°F ),Ch: 2 - RH   (%),Dew Point   (°F )\n"
        + _rows(range(48), _HOBO.strftime("%m/%d/%Y %H:%M:%S"), HOURS.Ta * 1.8 + 32, HOURS.RH, 40),
        ("Ta", "RH"),
    ),
    "hoboware": (
        "HOBO",
        '"Plot Title: x"\n'
        '"#","Date Time, GMT-04:00","H08 Temp., °F (LGR S/N: 1)","GCap. RH, % (LGR S/N: 1)"\n'
        + _rows(range(48), _HOBO.strftime("%m/%d/%y %I:%M:%S %p"), HOURS.Ta * 1.8 + 32, HOURS.RH),
        ("Ta", "RH"),
    ),
    "toa5": (
        "Campbell TOA5",
        '"TOA5","S","CR1000","1","OS","CPU:a","2","T"\n'
        '"TIMESTAMP","AirTC","AirTC_Avg","RH_T1_2_1_Avg","WS_ms_S_WVT","WindDir","WindDir_D1_WVT"\n'
        '"TS","Deg C","Deg C","%","m/s","Deg","Deg"\n"","Smp","Avg","Avg","WVc","SMM","WVc"\n'
        + _rows(_STAMPS, HOURS.Ta + 0.5, HOURS.Ta, HOURS.RH, HOURS.WS, 10, HOURS.WD),
        ALL[:4],
    ),
    "ameriflux": (
        "AmeriFlux or FLUXNET",
        "# Site: X\nTIMESTAMP_START,TIMESTAMP_END,TA,RH,WS,WD,PA,P\n"
        + _rows(
            *((HOURS.index - pd.Timedelta(hours=back)).strftime("%Y%m%d%H%M") for back in (1, 0)),
            *(HOURS[name] / (10 if name == "P" else 1) for name in ALL),
        ),
        ALL,
    ),
    "icos": (
        "ICOS",
        "TIMESTAMP,TA_1_1_1,RH_1_1_1,P_1_1_1\n"
        + _rows(HOURS.index.strftime("%Y%m%d%H%M%S"), HOURS.Ta, HOURS.RH, HOURS.Prec),
        ("Ta", "RH", "Prec"),
    ),
    "eddypro": (
        "EddyPro",
        "file_info,,,air_properties,,custom\nfilename,date,time,air_temperature,RH,air_t_mean\n"
        ",[yyyy-mm-dd],[HH:MM],[K],[%],--\n"
        + _rows("a.ghg", _STAMPS.str[:10], _STAMPS.str[11:16], HOURS.Ta + 273.15, HOURS.RH, HOURS.Ta + 275),
        ("Ta", "RH"),
    ),
}


def _cells(text):
    """As a spreadsheet imports it: parted at the last row's separator, and padded to one width."""
    lines = text.removeprefix("\ufeff").splitlines()
    delimiter = next(mark for mark in "\t;, " if mark in lines[-2])
    rows = (
        [line.split() for line in lines] if delimiter == " " else list(csv.reader(lines, delimiter=delimiter))
    )
    width = max(map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _saved(text, change=str, **dialect):
    result = io.StringIO()
    csv.writer(result, **dialect).writerows([change(cell) for cell in row] for row in _cells(text))
    return result.getvalue()


def _typed(cell):
    return float(cell) if re.fullmatch(r"-?\d+(\.\d+)?", cell) else cell or None


def _workbook(text):
    book, result = openpyxl.Workbook(), io.BytesIO()
    for row in _cells(text):
        book.active.append([_typed(cell) for cell in row])
    book.save(result)
    return result.getvalue()


def _in_a_code_page(text):
    return text.removeprefix("\ufeff").encode("cp949" if "기온" in text else "cp1252")


SAVED_AGAIN = {
    "CRLF and a byte-order mark": lambda text: "\r\n".join(
        [*text.removeprefix("\ufeff").splitlines(), ""]
    ).encode("utf-8-sig"),
    "a code page": _in_a_code_page,
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "twice over": lambda text: text + text.removeprefix("\ufeff"),
    "CSV": _saved,
    "quoted CSV": lambda text: _saved(text, quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": lambda text: _saved(
        text, lambda cell: re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell), delimiter=";"
    ),
    "day first, without seconds": lambda text: _saved(
        text, lambda cell: re.sub(r"^(\d{4})-(\d\d)-(\d\d)( \d\d:\d\d)?(:00)?$", r"\3/\2/\1\4", cell)
    ),
    "Unicode text": lambda text: _saved(text, delimiter="\t").encode("utf-16"),
    "xlsx": _workbook,
}
