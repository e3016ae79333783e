"""`opsd demo`: the real daemon, on simulated granules and a real station's file."""

import multiprocessing
import shlex
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from opsd.config import Config, load_config
from opsd.daemon.instance import SYSTEM_CLOCK
from opsd.daemon.service import run_once, serve
from opsd.daemon.worker.pool import die_with_parent
from opsd.errors import UsageError
from opsd.processing.archive import Archive
from opsd.series import Series
from opsd.storage.atomic import write_atomically
from opsd.times import HOUR, floor_hour

_STATION_FILE = "US-Tw3_hourly.csv.gz"
_SATELLITES = ("tropopause", "profiles")


def run_demo(folder: Path, once: bool) -> None:
    path = _set_up(folder)
    config, hour = load_config(path), floor_hour(SYSTEM_CLOCK.now())
    # The arrays stay out of this process, as they do in the daemon.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), _start_helper) as helpers:
        print("Simulating granules ...", file=sys.stderr)
        made = [
            helpers.submit(_simulate, folder, name, hour - age * HOUR)
            for name in _SATELLITES
            for age in range(config.catch_up_hours + 1)
        ]
        for future in made:
            future.result()
        if once:
            run_once(config)
            helpers.submit(_show, folder, config).result()
            return
        shown = False

        def when_idle() -> None:
            nonlocal hour, shown
            if not shown:
                shown = True
                helpers.submit(_show, folder, config)
                print(f"Status page: http://{config.listen}/ (Ctrl-C stops the daemon)", flush=True)
            if hour != (hour := floor_hour(SYSTEM_CLOCK.now())):
                for name in _SATELLITES:
                    helpers.submit(_simulate, folder, name, hour)

        serve(path, when_idle=when_idle)


def _set_up(folder: Path) -> Path:
    path, text = folder / "opsd.toml", Path(__file__).with_name("demo.toml").read_bytes()
    if not path.exists():
        write_atomically(path, text)
    elif path.read_bytes().partition(b"\n")[0] != text.partition(b"\n")[0]:
        raise UsageError(f"{path} is not the demo's; choose another --dir")
    station = folder / "inputs" / "stations" / _STATION_FILE
    if not station.exists():
        write_atomically(station, (files("opsd") / "simulate" / "data" / _STATION_FILE).read_bytes())
    return path


def _start_helper() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _simulate(folder: Path, pipeline: str, hour: datetime) -> None:
    from opsd.simulate.files import simulate

    simulate(pipeline, hour, hour + HOUR, folder / "inputs" / pipeline, references=False)


def _show(folder: Path, config: Config) -> None:
    from opsd.processing.make import draw

    archive, lines = Archive(config.store_location), []
    for pipeline, station in config.series():
        published = archive.product_slots(Series(pipeline, station))
        if published:
            picture = folder / "pictures" / f"{pipeline}.png"
            # The station's last month is cut short.
            slot = published[len(published) // 2 if station else -1]
            product = archive.product(pipeline, station, slot)
            write_atomically(picture, draw(product))
            lines.append(
                f"  {len(published)} products in {folder / 'store' / pipeline}, pictured in {picture}"
            )
            if product.attrs.get("refinement") == "none":
                lines.append("    These profiles are unrefined: a site trains that model on its own archive.")
    print(
        "The satellite products are from simulated input; the station's are from real data.", *lines, sep="\n"
    )
    command = Path(sys.executable).with_name("opsd"), "status", "--config", folder / "opsd.toml"
    print("Try:", shlex.join(map(str, command)), flush=True)
