"""Real files through the real daemon, against what pandas and scipy make of them."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from opsd.formats.netcdf import from_bytes
from opsd.times import HOUR
from tests.daemon.rig import STATION, TW3
from tests.servers import LIMIT_SECONDS, new_bucket, wait_until

BUSH = STATION.format("BushCabin", "BushCabin", 55.8623, -3.2058, 189, "+00:00")
TW3_COLUMNS = {"Ta": "TA", "RH": "RH", "WS": "WS", "SWC": "SWC_1_1_1", "Ts": "TS_1_1_1", "Rn": "NETRAD"}
BUSH_COLUMNS = {"Ta": "TA_BU_1_1_1_Avg", "RH": "RH_BU_1_1_1_Avg", "WS": "WS_BU_1_1_1_Avg"}
FILLED, GAP = 1, 2


def settled(rig):
    """Each station has observations, and nothing waits to be run or sent."""
    status = rig.json("status")
    view = status["pipelines"]["stations"]
    is_read = all(station["newest"] for station in view["stations"].values())
    return is_read and not view["backlog"] and not status["store"]["unsent"]


def published(rig, station):
    store = rig.store
    months = [from_bytes(store.get(key)) for key in store.list(f"stations/{station}/") if key.endswith(".nc")]
    names = [name for name in months[0].data_vars if months[0][name].dims == ("time",)]
    return pd.concat(month[names].to_pandas() for month in months)


def assert_measurements_kept_and_gaps_filled(product, rows, columns):
    hours = rows.resample("h", closed="right", label="right").mean().reindex(product.index)
    for name, column in columns.items():
        flags, values = product[f"{name}_flag"].astype(int), product[name]
        is_measured, is_filled = flags & (FILLED | GAP) == 0, flags & FILLED > 0
        np.testing.assert_allclose(values[is_measured], hours[column][is_measured], rtol=1e-6, atol=1e-5)
        assert values[is_measured].equals(product[f"{name}_observed"][is_measured])
        assert is_measured.sum() > 0.95 * hours[column].count()
        assert values[is_filled].notna().all()
        assert (product[f"{name}_uncertainty"][is_filled] > 0).all()
    assert (product.Ta_flag.astype(int) & FILLED > 0).sum() > 100


def test_station_files_become_gap_filled_products_in_a_bucket(live, real_data, s3_endpoint):
    twitchell = real_data / "stations/series/AMF_US-Tw3_BASE_HH_5-5.csv.gz"
    current, rotated = sorted((real_data / "stations/formats").glob("BushCabin*"))
    lines = gzip.decompress(current.read_bytes()).splitlines(keepends=True)
    growing = live.inbox / current.stem
    live.configure(TW3 + BUSH, store=new_bucket(s3_endpoint), poll_seconds=0.5, settle_seconds=30, workers=2)
    with live.daemon() as daemon:
        growing.write_bytes(b"".join(lines[:-48]))
        for path in (twitchell, rotated):
            shutil.copy(path, live.inbox)
        wait_until(lambda: len({event["key"] for event in live.logged("product_published")}) == 62 + 16)
        wait_until(lambda: settled(live))
        before = len(live.logged("product_published"))
        with growing.open("ab") as logger:
            logger.writelines(lines[-48:])
        wait_until(lambda: len(live.logged("product_published")) > before and settled(live))
        peak_kb = int(Path(f"/proc/{daemon.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        daemon.terminate()
        assert daemon.wait(LIMIT_SECONDS) == 0
    revised = [event["key"] for event in live.logged("product_published")[before:]]
    assert revised == ["stations/BushCabin/2026/BushCabin_202605.nc"]
    assert (live.logged("input_refused"), live.run().events("run_finished")) == ([], [])
    assert peak_kb < 200_000

    rows = pd.read_csv(twitchell, comment="#", na_values=[-9999])
    rows.index = pd.to_datetime(rows.TIMESTAMP_END.astype(str), format="%Y%m%d%H%M") + 8 * HOUR
    assert_measurements_kept_and_gaps_filled(published(live, "US-Tw3"), rows, TW3_COLUMNS)
    toa5 = {"skiprows": [0, 2, 3], "na_values": ["NAN", 7999], "index_col": 0, "parse_dates": True}
    rows = pd.concat(pd.read_csv(path, **toa5)[list(BUSH_COLUMNS.values())] for path in (rotated, current))
    assert_measurements_kept_and_gaps_filled(published(live, "BushCabin"), rows, BUSH_COLUMNS)
