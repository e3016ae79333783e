"""The same rows in every dialect and spelling give the same hours."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.errors import BadInputError, Refusal
from opsd.formats.tables import containers, reader
from opsd.pipelines.stations.variables import Flag
from tests.pipelines.stations.station import Station, assert_hours, hourly, weather

ROWS = weather()
CLEAN = ROWS.to_csv()
BODY = CLEAN.partition("\n")[2]
TIMES = ROWS.index


def stamped(**columns):
    return pd.DataFrame(columns, TIMES).join(ROWS).to_csv(index=False)


def dated(spelling):
    return ROWS.to_csv(date_format=spelling)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return buffer.getvalue()


def workbook(frame):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as book:
        pd.DataFrame({"About": ["this file"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    return buffer.getvalue()


TOA5 = (
    '"TOA5","Site","CR1000","1","OS","CPU:a.CR1","2","Table30"\r\n'
    '"TIMESTAMP","AirTC_Avg","RH","WS_ms_S_WVT","VWC_Avg","SoilT_Avg","NetRad_Avg"\r\n'
    '"TS","Deg C","%","meters/second","%","oC","W/m^2"\r\n"","Avg","Smp","WVc","Avg","Avg","Avg"\r\n'
)
HALF = pd.Timedelta("30min")
CLOSING = TIMES - pd.Timedelta("1s")
EDDYPRO = ROWS.assign(Ta=ROWS.Ta + 273.15).set_axis(TIMES.strftime("a.ghg,%Y-%m-%d,%H:%M"))
SAME = {
    "toa5": TOA5 + BODY,
    "toa5 joined": TOA5 + BODY[: BODY.index("2024-01-21")] + TOA5 + BODY[BODY.index("2024-01-21") :],
    "joined with new columns": ROWS[:41].to_csv() + ROWS[41:].iloc[:, ::-1].assign(battery=12).to_csv(),
    "ameriflux": "# Site: X,,\n# Version: 1\n\n"
    + stamped(
        TIMESTAMP_START=(TIMES - HALF).strftime("%Y%m%d%H%M"), TIMESTAMP_END=TIMES.strftime("%Y%m%d%H%M")
    ),
    "start stamps": stamped(TIMESTAMP_START=(TIMES - HALF).strftime("%Y%m%d%H%M")),
    "icos": stamped(TIMESTAMP=TIMES.strftime("%Y%m%d%H%M%S")),
    "eddypro": "file_info,,,air_properties,,wind,biomet,,\n"
    "filename,date,time,air_temperature,RH,wind_speed,SWC_1_1_1,Ts_1_1_1,Rn_1_1_1\n"
    ",[yyyy-mm-dd],[HH:MM],[K],[%],[m+1s-1],[%],[C],[W+1m-2]\n"
    + EDDYPRO.to_csv(header=False, float_format="%.6E").replace('"', ""),
    "heihe workbook": workbook(ROWS.set_axis(["Ta_5m", "RH_5m", "WS_10m", "Ms_4cm", "Ts_0cm", "Rn"], axis=1)),
    "units in names": ROWS.assign(Ta=ROWS.Ta * 1.8 + 32, WS=ROWS.WS * 3.6, SWC=ROWS.SWC / 100)
    .rename(columns={"Ta": "Air Temp\n(°F)", "WS": "WS [km/h]", "SWC": "SWC (m³/m³)"})
    .to_csv(),
    "latin-1": CLEAN.replace("Ta", "Ta (°C)").encode("latin-1"),
    "utf-16": CLEAN.replace("Ta", "Ta (°C)").encode("utf-16"),
    "windows-1252": ROWS.assign(Ta=ROWS.Ta * 1.8 + 32)
    .rename(columns={"Ta": "Ta (°F)"})
    .to_csv()
    .encode("cp1252"),
    "gbk in one sign": CLEAN.replace("Ta", "Ta(℃)").encode("gbk"),
    "degree signs side by side": CLEAN.replace("\n", "\nTS,°C,,,,°C,\n", 1).encode("cp1252"),
    "decimal hours": stamped(year=2024, DOY=TIMES.day_of_year, time=TIMES.hour + TIMES.minute / 60),
    "shares of the day": stamped(date=TIMES.date, time=(TIMES.hour + TIMES.minute / 60) / 24),
    "hours as hhmm": stamped(Year=2024, DOY=TIMES.day_of_year, Hour=TIMES.hour * 100 + TIMES.minute),
    "letters for names": stamped(
        **{"#YY": 2024, "MM": 1, "DD": TIMES.day, "hh": TIMES.hour, "mm": TIMES.minute}
    ),
    "a zone in the title": "Timezone: GMT+01:00\n" + ROWS.shift(1, freq="h").to_csv(),
    "tenths": ROWS.assign(Ta=ROWS.Ta * 10).rename(columns={"Ta": "Ta (0.1 C)"}).to_csv(),
    "gbk": CLEAN.replace("time,Ta,RH,WS", "时间,气温(℃),相对湿度(%),风速(m/s)").encode("gbk"),
    "cp949": CLEAN.replace("time,Ta,RH,WS", "일시,기온(°C),습도(%),풍속(m/s)").encode("cp949"),
    "kelvin without a word": ROWS.assign(Ta=ROWS.Ta + 273.15).to_csv(),
    "stamps under any name": CLEAN.replace("time", "when"),
    "time of day under any name": stamped(DATE=TIMES.strftime("%m/%d/%Y"), X=TIMES.strftime("%H:%M")),
    "middle stamps": stamped(TIMESTAMP_MIDDLE=TIMES - HALF / 2),
    "00:00 for 24:00": stamped(time=CLOSING.strftime("%Y-%m-%d ") + TIMES.strftime("%H:%M")),
    "a column of zones": stamped(time=TIMES + 4 * HALF, **{"Time zone": "UTC+2"}),
    "a zone's letters": stamped(**{"Date-Time (EDT)": TIMES - 8 * HALF}),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip of two kinds": zipped(
        GRAD_csv=ROWS.iloc[:, :3].to_csv(), SOIL_xlsx=workbook(ROWS.iloc[:, 3:]), README_txt="Hello"
    ),
    "semicolons and decimal commas": ROWS.to_csv(sep=";", decimal=","),
    "quoted decimal commas": ROWS.to_csv(decimal=","),
    "tabs": ROWS.to_csv(sep="\t"),
    "blanks": stamped(date=TIMES.strftime("%Y-%m-%d"), time=TIMES.strftime("%H:%M")).replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "title rows": '\ufeffSite report, 5" gauge\nDate,2024-02-01\n2 m mast,north\n,,,\n'
    + CLEAN
    + "Total,1,2,3,4,5,6\n",
    "capitals": CLEAN.upper(),
    "bare CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("Rn,", "Rn"),
    "minus signs": ROWS.to_csv().replace(",-", ",\N{MINUS SIGN}"),
    "newest first": ROWS[::-1].to_csv(),
    "unnamed index": ROWS.rename_axis(None).to_csv(),
    "day first": dated("%d/%m/%Y %H:%M"),
    "day first, short year": dated("%d.%m.%y %H:%M"),
    "year first, short year": dated("%y/%m/%d %H:%M"),
    "month first": dated("%m/%d/%Y %I:%M:%S %p"),
    "month name": dated("%d-%b-%Y %H:%M"),
    "month name first": dated("%a %B %d, %Y %H:%M"),
    "slashes": dated("%Y/%-m/%-d %-H:%M"),
    "chinese": dated("%Y年%m月%d日 %H:%M"),
    "basic ISO": dated("%Y%m%dT%H%M%S"),
    "midnight without a time": CLEAN.replace(" 00:00:00", ""),
    "24:00": stamped(
        time=[
            f"{c:%Y-%m-%d} {t:%H:%M}".replace("00:00", "24:00") for c, t in zip(CLOSING, TIMES, strict=True)
        ]
    ),
    "day of year and hhmm": stamped(
        Year=CLOSING.year, DOY=CLOSING.day_of_year, hhmm=(TIMES.hour * 100 + TIMES.minute - 1) % 2400 + 1
    ),
    "parts": stamped(Year=TIMES.year, Month=TIMES.month, Day=TIMES.day, Hour=TIMES.hour + TIMES.minute / 60),
    "spreadsheet days": stamped(
        time=((TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).values.round(5)
    ),
    "unix time": stamped(time=(TIMES - pd.Timestamp(0)) // pd.Timedelta("1s")),
    "own offset": ROWS.tz_localize("UTC").tz_convert("Asia/Kathmandu").to_csv(),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_clean_hours(tmp_path, name):
    assert_hours(Station(tmp_path).write(SAME[name]).hours(), hourly(ROWS))


REFUSED = {
    "empty": (b"", Refusal.EMPTY, "is empty"),
    "header only": (TOA5, Refusal.EMPTY, "no whole row"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", Refusal.FOREIGN, "not a text table"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(99), Refusal.FOREIGN, "xlsx"),
    "no time": (BODY, Refusal.FOREIGN, "time_column"),
    "no variable": ("time,a,b,c,d,e,f\n" + BODY, Refusal.FOREIGN, "stations.Test.columns"),
    "cut gzip": (SAME["gzip"][:-40], Refusal.DAMAGED, "cut short"),
    "cut zip": (SAME["zip of two kinds"][:-40], Refusal.DAMAGED, "cut short"),
    "date order": (
        weather("2024-02-03").to_csv(date_format="%d/%m/%Y %H:%M"),
        Refusal.AMBIGUOUS,
        "date_order",
    ),
    "comma": ('time,Rn\n2024-01-01 01:00,"1,013"\n', Refusal.AMBIGUOUS, "decimals or thousands"),
    "bare decimal commas": (CLEAN.replace(".", ","), Refusal.DAMAGED, "decimal marks"),
    "rounded stamps": (stamped(TIMESTAMP_END="2.02401E+11"), Refusal.DAMAGED, "spreadsheet"),
    "daily": (weather(step="1D").to_csv(), Refusal.COVERAGE, "24 hours apart"),
    "columns": ("time" + ",Ta" * 2001 + "\n", Refusal.TOO_LARGE, "2,000 columns"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause(tmp_path, name):
    content, reason, words = REFUSED[name]
    with pytest.raises(BadInputError, match=words) as refusal:
        Station(tmp_path).write(content)
    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("module", "limit", "value", "spelling"),
    [
        (containers, "MAX_BYTES", 1000, "tabs"),
        (containers, "MAX_BYTES", len(CLEAN) - 1, "gzip"),
        # Its size varies with the time that it holds, and every worker must find the same names.
        pytest.param(containers, "MAX_BYTES", len(SAME["zip of two kinds"]), "zip of two kinds", id="zip"),
        (containers, "MAX_MEMBERS", 2, "zip of two kinds"),
        (containers, "MAX_SHEET_CELLS", 100, "heihe workbook"),
        (reader, "MAX_ROWS", 50, "tabs"),
        (reader, "MAX_CELLS", 500, "tabs"),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit, value, spelling):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(BadInputError) as refusal:
        Station(tmp_path).write(SAME[spelling])
    assert refusal.value.reason == Refusal.TOO_LARGE


@given(
    st.sampled_from(sorted(SAME)),
    st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=4)), max_size=4),
    st.floats(0, 1.5),
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, damage, kept):
    content = bytearray(SAME[name].encode() if isinstance(SAME[name], str) else SAME[name])
    for place, junk in damage:
        position = int(place**3 * len(content))
        content[position : position + 2] = junk
    try:
        station = Station(tmp_path_factory.mktemp("damaged")).write(content[: int(kept * len(content))])
    except BadInputError as error:
        assert str(error)
    else:
        station.products()


def test_settings_settle_what_a_file_leaves_open(tmp_path):
    rows = weather("2024-02-03 00:30")
    text = rows.shift(-1, freq=HALF).rename_axis("when").to_csv(date_format="%d/%m/%Y %H:%M")
    station = Station(tmp_path, date_order="dmy", time_column="When", stamps="start").write(text)
    assert_hours(station.hours(), hourly(rows))


@pytest.mark.parametrize(
    ("variable", "written", "units"),
    [
        ("RH", ROWS.RH / 100, "fraction"),
        ("SWC", ROWS.SWC / 100, "fraction"),
        ("Ta", ROWS.Ta * 1.8 + 32, "degF"),
    ],
)
def test_a_wrong_unit_is_named_and_mended_without_the_file(tmp_path, variable, written, units):
    station = Station(tmp_path).write(ROWS.assign(**{variable: written}).to_csv())
    assert f'units = "{units}"' in station.notes[0]
    hours = station.hours()
    assert hours[variable].isna().all()
    assert (hours[f"{variable}_flag"] == int(Flag.GAP | Flag.WRONG_UNIT)).all()
    (tmp_path / "log.csv").unlink()
    assert_hours(station.configure(columns={variable: {"units": units}}).hours(), hourly(ROWS))


def test_one_file_of_fractions_does_not_hide_among_percentages(tmp_path):
    station = Station(tmp_path).write(ROWS[:80].to_csv(), "a.csv")
    hours = station.write(ROWS[80:].assign(SWC=ROWS.SWC / 100).to_csv(), "b.csv").hours()
    assert list(hours.SWC.isna()) == [False] * 40 + [True] * 8


def test_what_a_network_filled_is_no_observation(tmp_path):
    measured = np.arange(96) < 40
    frame = pd.DataFrame(
        {"TA_F": ROWS.Ta, "TA_F_QC": 2 * ~measured, "TA_ERA": 1.0, "WS_PI_F": ROWS.WS, "RH": ROWS.RH}
    )
    hours = Station(tmp_path).write(frame.to_csv()).hours()
    assert "WS" not in hours
    assert_hours(hours, hourly(ROWS.assign(Ta=ROWS.Ta.where(measured))[["Ta", "RH"]]))


@pytest.mark.parametrize(
    ("names", "variable", "chosen"),
    [
        ("TS_2_1_1 TS_1_10_1 TS_1_2_1", "Ts", "TS_1_2_1"),
        ("Ts_20cm Ts_4cm Ts_0.1m", "Ts", "Ts_4cm"),
        ("Ta_20m Ta_1.5m Ta_0.5m", "Ta", "Ta_1.5m"),
        ("WS_MAX WS_SIGMA WS_1_2_1", "WS", "WS_1_2_1"),
        ("Ts Ux Tsoil", "Ts", "Tsoil"),
        ("P PA Ta", "Prec", "P"),
        ("P Prec Ta", "P", "P"),
        ("H_SSITC_TEST H_PI_1_1_1 H_1_1_1", "H", "H_1_1_1"),
    ],
)
def test_the_choice_among_sensors_is_fixed_and_shown(tmp_path, names, variable, chosen):
    for order in (1, -1):
        frame = pd.DataFrame(dict.fromkeys(names.split()[::order], ROWS.WS))
        (product,) = Station(tmp_path).write(frame.to_csv()).products().values()
        assert product[variable].attrs["source_column"] == chosen


def test_net_radiation_comes_from_components_in_another_file(tmp_path):
    sky = 300 + ROWS.Ta
    components = pd.DataFrame(
        {"DR": 20, "UR": 10, "DLR_Cor": sky + ROWS.Rn / 2, "ULR_Cor": sky + 10 - ROWS.Rn / 2}
    )
    station = Station(tmp_path).write(ROWS.drop(columns="Rn").to_csv(), "GRAD.csv")
    assert_hours(station.write(components.to_csv(), "RADM.csv").hours(), hourly(ROWS))


def test_a_mapped_column_that_is_nowhere_is_reported(tmp_path):
    station = Station(tmp_path, columns={"Ta": "Tair_2"}).write(CLEAN)
    assert "'Tair_2'" in station.notes[0]
    assert "Ta" not in station.hours()


def test_a_renamed_column_carries_on(tmp_path):
    station = Station(tmp_path, columns={"Ta": ["T107", "T109"]})
    station.write(ROWS[:40].rename(columns={"Ta": "T107"}).to_csv(), "a.csv")
    assert_hours(
        station.write(ROWS[40:].rename(columns={"Ta": "T109"}).to_csv(), "b.csv").hours(), hourly(ROWS)
    )
