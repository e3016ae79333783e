"""Trend tests."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opsd.cli.console import ConfigOption, JsonOption, load, print_json, print_table, time_range
from opsd.errors import OpsdError
from opsd.times import months

if TYPE_CHECKING:
    from opsd.science.trends import Trend

app = typer.Typer()


@app.command()
def trends(
    station: Annotated[str, typer.Argument(metavar="STATION")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="From the month that holds it.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The months that start before it.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test a station's published series for trends."""
    from opsd.pipelines.stations.trends import MIN_YEARS, station_trends
    from opsd.processing.archive import Archive

    site = load(config)
    series = site.one_series("stations", station)
    archive = Archive(site.store_location)
    wanted = set(months(*time_range(start or "1900-01-01", end or "2200-01-01")))
    slots = [slot for slot in archive.product_slots(series) if slot in wanted]
    results = station_trends(archive.product("stations", station, slot) for slot in slots)
    if not results:
        raise OpsdError(f"{station} has no published values in that time; `opsd slots` shows what there is")
    if as_json:
        span = {"first_month": f"{slots[0]:%Y-%m}", "last_month": f"{slots[-1]:%Y-%m}"}
        print_json({"station": station, **span, "variables": [asdict(result) for result in results]})
        return
    print(f"{station}, {slots[0]:%Y-%m} to {slots[-1]:%Y-%m}")
    print_table(
        ("variable", "units", "filled", "test", "values", "slope/year", "Z", "p", "trend"),
        (
            (r.variable, r.units, f"{r.filled_share:.1%}", test, count, *_cells(trend))
            for r in results
            for test, count, trend in (("paper", r.hours, r.paper), ("corrected", r.months, r.corrected))
        ),
        keys=4,
    )
    print("paper: every hour taken as independent, so seasons and weather pass for trends.")
    print(f"corrected: monthly means, allowing for season and autocorrelation. Needs {MIN_YEARS} years.")


def _cells(trend: "Trend | None") -> tuple[Any, ...]:
    if trend is None:
        return None, None, None, "too short"
    verdict = "none" if trend.p >= 0.05 else "increasing" if trend.z > 0 else "decreasing"
    return trend.slope, trend.z, trend.p, verdict
