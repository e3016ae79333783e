"""Whether a column's values bear out its name, and which unit they are in where nobody says."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opsd.pipelines.stations.ingest.clock import Floats
from opsd.pipelines.stations.ingest.columns import Choice, choose_columns
from opsd.pipelines.stations.ingest.gauges import scheduled_resets
from opsd.pipelines.stations.ingest.layouts import known_layout, labels
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.units import QUANTITIES, UNITS, conversion
from opsd.pipelines.stations.variables import VARIABLES
from opsd.science.thermodynamics import saturation_vapour_pressure, surface_pressure_from_elevation

MARKERS = (-9999, 9999, -99999, 99999, -7999, 7999, -6999, 6999, -999, -999.9, -9999.9, 9999.9)
_DEW_POINT = re.compile(r"(dewp(oin)?t?|dwpt|td|tdew|pt)(temp(erature)?)?(avg|mean|2m)?")
# The fewest rows, and the shortest time in seconds, from which a daily course is expected.
_ROWS_OF_A_DAY, _ALMOST_A_DAY = 8, 20 * 3600


class Verdict(NamedTuple):
    unit: str
    # Why this unit, if nobody states it.
    assumption: str = ""
    # Why the values cannot be what they are taken for, and the setting that would mend it, if any.
    doubt: str = ""
    remedy: dict[str, Any] = {}  # noqa: RUF012

    @property
    def is_mendable(self) -> bool:
        """Whether the remedy makes the values fit, and does not merely overrule the doubt."""
        return self.remedy.get("accumulated") or self.remedy.get("units", "...") not in ("...", self.unit)


def written_values(rows: Rows, choice: Choice, settings: StationSettings) -> Floats:
    """A column as the file has it, with NaN for its markers."""
    raw = rows.values[choice.index]
    markers = MARKERS + known_layout(rows.layout).missing + choice.meaning.missing + settings.missing_values
    missing = ~np.isfinite(raw) | np.isin(raw, np.array(markers, np.float32))
    if choice.measured is not None:
        missing |= rows.values[choice.measured] != 0
    values = np.where(missing, np.nan, raw.astype(np.float64))
    for marker in choice.meaning.nothing:
        values[np.isnan(raw) if np.isnan(marker) else raw == marker] = 0
    return values


def judge(rows: Rows, choice: Choice, settings: StationSettings) -> Verdict:
    variable = choice.meaning.variable
    column = _Column(rows, choice, settings, written_values(rows, choice, settings))
    if choice.unit and conversion(QUANTITIES[variable], choice.unit) is None:
        known = ", ".join(UNITS[QUANTITIES[variable]])
        return Verdict(
            "", doubt=f"is in {choice.unit!r}, and opsd knows only {known}", remedy={"units": "..."}
        )
    verdict = Verdict(choice.unit) if choice.unit else column.usual_unit()
    if not len(column.present):
        return verdict
    if not choice.unit:
        verdict = _UNIT_TESTS.get(variable, _Column.usual_unit)(column)
    if not verdict.doubt and variable in _NAME_TESTS:
        return _NAME_TESTS[variable](column, verdict) or verdict
    return verdict


class _Column:
    """A column's values, and the tests that they can be put to."""

    def __init__(self, rows: Rows, choice: Choice, settings: StationSettings, values: Floats) -> None:
        self.rows, self.choice, self.settings, self.values = rows, choice, settings, values
        self.variable = choice.meaning.variable
        self.present = values[np.isfinite(values)]
        stamps = rows.stamps[np.isfinite(values)]
        self.spans_a_day = len(stamps) >= _ROWS_OF_A_DAY and np.ptp(stamps) >= _ALMOST_A_DAY

    def usual_unit(self) -> Verdict:
        unit = next(iter(UNITS[QUANTITIES[self.variable]]))
        is_standard = known_layout(self.rows.layout).standard_units
        return Verdict(unit, "" if is_standard else "no unit is stated, and the values fit the usual one")

    def doubted(self, doubt: str, unit: str = "") -> Verdict:
        low, high = np.percentile(self.present, [1, 99])
        doubt = f"has no unit, and {doubt} ({low:g} to {high:g})"
        return self.usual_unit()._replace(doubt=doubt, remedy={"units": unit or "..."})

    def temperature(self) -> Verdict:
        middle = np.median(self.present)
        if 180 < middle < 340:
            return Verdict("K", "only kelvin fits the values")
        if self.variable == "Ts":
            return self.beside_fahrenheit("degF")
        if unit := self._unit_by_dew_point():
            return Verdict(unit, "only in this unit do temperature, dew point and humidity agree")
        if self.choice.basis != "own name" and middle > self._warmest_climate():
            return self.doubted("is too warm for degC at this place and season", "degF")
        return self.usual_unit()

    def _warmest_climate(self) -> float:
        """Well over any mean air temperature this far from the latitude that the sun has just warmed."""
        days = np.median(self.rows.stamps) / 86400
        warmed = 25 * np.sin(2 * np.pi * (days - 110) / 365.2425)
        return 46 - 0.45 * float(np.fmax(abs(self.settings.latitude - warmed) - 15, 0))

    def _unit_by_dew_point(self) -> str:
        names = ["".join(label.words) for label in labels(self.rows.layout)]
        dew = next((self.rows.values[i] for i, name in enumerate(names) if _DEW_POINT.fullmatch(name)), None)
        humidity = choose_columns(self.rows.layout, self.settings).get("RH")
        if dew is None or humidity is None:
            return ""
        percent = written_values(self.rows, humidity, self.settings)
        # In moist air every unit gives the same answer.
        usable = (np.abs(self.values) < 140) & (np.abs(dew) < 140) & (percent > 2) & (percent < 95)
        errors = {}
        for name in ("degC", "degF") if usable.any() else ():
            unit = UNITS["temperature"][name]
            air, wet = (own[usable] * unit.scale + unit.offset + 273.15 for own in (self.values, dew))
            implied = saturation_vapour_pressure(wet) / saturation_vapour_pressure(air)
            errors[name] = np.median(
                np.abs(np.log(implied * 100 / percent[usable]) / np.log(percent[usable] / 100))
            )
        return next((name for name, error in errors.items() if error < 0.15), "")

    def beside_fahrenheit(self, unit: str) -> Verdict:
        """A table in Fahrenheit is unlikely to be metric in its other columns."""
        air = choose_columns(self.rows.layout, self.settings).get("Ta")
        if air and self.choice.basis != "own name" and self.present.any():
            verdict = judge(self.rows, air, self.settings)
            own = verdict.remedy.get("units", verdict.unit)
            if conversion("temperature", own) == UNITS["temperature"]["degF"]:
                return self.doubted("its table is in Fahrenheit", unit)
        return self.usual_unit()

    def wind_speed(self) -> Verdict:
        if self.choice.meaning.steps == "whole mph" and self.present.any():
            for name in ("mph", "km/h", "m/s", "knots"):
                step = UNITS["speed"]["mph"].scale / UNITS["speed"][name].scale
                if (np.abs(self.present - step * np.rint(self.present / step)) < 0.051).mean() > 0.95:
                    return Verdict(
                        name, "the values are whole miles an hour in this unit, as the logger counts"
                    )
        if self.choice.basis == "name" and self.spans_a_day and np.median(self.present) > 18:
            return self.doubted("is a lasting gale if in m/s", "km/h")
        return self.beside_fahrenheit("mph")

    def direction(self) -> Verdict:
        turns_about = len(np.unique(self.present)) > 8 and self.present.min() < self.present.max() / 4
        if self.spans_a_day and turns_about and (highest := np.percentile(self.present, 99)) <= 36:
            return self.doubted("never passes 36 degrees", "radians" if highest < 6.3 else "10 degrees")
        return self.usual_unit()

    def pressure(self) -> Verdict:
        if np.median(self.present) < 9:
            return Verdict("hPa", doubt="is mostly near zero, which is no pressure in any unit")
        # The ranges of these units do not overlap on the ground.
        unit = ("inHg", "kPa", "hPa", "Pa")[np.searchsorted([32, 200, 20000], np.median(self.present))]
        return Verdict(
            unit, "" if known_layout(self.rows.layout).standard_units else "told by the values' size"
        )

    def precipitation(self) -> Verdict:
        if self.choice.meaning.steps == "bucket" and self.present.any():
            is_inches = self.present[self.present != 0].min() < 0.09
            return Verdict(
                "in" if is_inches else "mm", "the smallest value is one tip of the bucket in this unit"
            )
        return self.beside_fahrenheit("in")

    def radiation(self) -> Verdict:
        if (self.present > VARIABLES[self.variable].accepted[1]).mean() > 0.2:
            return self.doubted("is too large for W/m2")
        has_nights = (
            not abs(self.settings.latitude) > 60 and len(np.unique(self.rows.stamps // 3600 % 24)) > 20
        )
        is_sunlight = self.variable in ("SW", "SW_OUT") and self.choice.basis == "name"
        if is_sunlight and has_nights and self.spans_a_day and (self.present < 10).mean() < 0.12:
            return self.doubted("does not go dark at night", "W/m2")
        has_sun = self.variable == "SW" and self.spans_a_day and not abs(self.settings.latitude) > 60
        if has_sun and 0.1 < self.present.max() < 5 and (self.present > 0.1).mean() > 0.2:
            return self.doubted("is too small for W/m2", "kW/m2" if self.present.max() < 1.4 else "MJ/m2")
        return self.usual_unit()

    def snow_depth(self) -> Verdict:
        is_whole = self.present.any() and (self.present == np.rint(self.present)).all()
        if is_whole or np.percentile(self.present, 95) > VARIABLES["snow_depth"].high:
            return self.doubted("does not look like metres", "cm")
        return self.usual_unit()

    def fits_elevation(self, verdict: Verdict) -> Verdict | None:
        """Weather moves the median by less than this. Warm and cold air add to it with height."""
        height = self.settings.elevation / 1000
        usual = surface_pressure_from_elevation(self.settings.elevation)
        unit = conversion("pressure", verdict.unit)
        middle = np.median(self.present) * (unit.scale if unit else 1)
        is_pressure = VARIABLES["P"].low <= middle <= VARIABLES["P"].high
        if is_pressure and (
            middle > usual * (1.04 + 0.008 * height) or middle < usual * (0.92 - 0.005 * height)
        ):
            likely = "reduced to sea level" if 980 < middle < 1050 else "in another unit"
            doubt = f"is about {middle:.0f} hPa, where {self.settings.elevation:g} m has {usual:.0f}"
            return verdict._replace(doubt=f"{doubt}: it is {likely}, or the elevation is wrong")
        return None

    def is_flux(self, verdict: Verdict) -> Verdict | None:
        """RN may be rain, H a humidity or a height, and G a gust. Fluxes vary, and change their sign."""
        if self.choice.basis == "layout" or self.choice.configured_unit or not self.spans_a_day:
            return None
        if self._falls_as_the_sun_rises():
            doubt = "falls as the radiation rises, so its sign is the other way round"
            return verdict._replace(doubt=doubt, remedy={"units": "reversed W/m2"})
        if self.choice.basis == "settings" or self.choice.unit or self.variable == "LE":
            return None
        rests = np.unique(self.present, return_counts=True)[1].max() > 0.5 * len(self.present)
        is_small_and_positive = self.present.min() >= 0 and (
            self.variable != "Rn" or self.present.max() < 100
        )
        if rests or is_small_and_positive:
            return verdict._replace(
                doubt="has no daily course between gain and loss", remedy={"units": "W/m2"}
            )
        return None

    def _falls_as_the_sun_rises(self) -> bool:
        chosen = choose_columns(self.rows.layout, self.settings)
        if not (driver := chosen.get("SW") or chosen.get("Rn")):
            return False
        radiation = written_values(self.rows, driver, self.settings)
        both = np.isfinite(radiation) & np.isfinite(self.values)
        varies = (
            both.sum() >= _ROWS_OF_A_DAY and np.ptp(radiation[both]) > 200 and np.ptp(self.values[both]) > 100
        )
        return bool(varies and np.corrcoef(radiation[both], self.values[both])[0, 1] < -0.7)

    def is_increments(self, verdict: Verdict) -> Verdict | None:
        """Every shower ends, but a running total hardly ever falls."""
        configured = self.settings.columns.get("Prec")
        if (configured and configured.accumulated is not None) or self.choice.statistic == "sum":
            return None
        unit = conversion("depth", verdict.unit)
        millimetres = self.present * (unit.scale if unit else 1)
        is_wet = millimetres[:-1] > 0
        wet, following = millimetres[:-1][is_wet], millimetres[1:][is_wet]
        is_enough = len(wet) >= 18 or (len(wet) >= 2 and np.median(wet) >= 30)
        never_falls = is_enough and np.percentile(wet, 90) > 2 and (following < 0.9 * wet).mean() < 0.1
        restarts = scheduled_resets(millimetres, self.rows.stamps[np.isfinite(self.values)])
        if never_falls or (
            restarts.any() and ((following >= wet) & ~restarts[1:][is_wet]).sum() >= len(wet) / 2
        ):
            return verdict._replace(
                doubt="falls only when reset, like a running total", remedy={"accumulated": True}
            )
        if (is_heavy := wet >= 2).sum() >= 12 and (following == wet)[is_heavy].mean() > 0.4:
            doubt = "holds one amount for hours, like a sum over the last day"
            return verdict._replace(doubt=doubt, remedy={"accumulated": False})
        return None


_UNIT_TESTS: dict[str, Callable[[_Column], Verdict]] = {
    "Ta": _Column.temperature,
    "Ts": _Column.temperature,
    "WS": _Column.wind_speed,
    "WD": _Column.direction,
    "P": _Column.pressure,
    "Prec": _Column.precipitation,
    "snow_depth": _Column.snow_depth,
    **dict.fromkeys(("Rn", "SW", "SW_OUT", "LW_IN", "LW_OUT"), _Column.radiation),
}
_NAME_TESTS: dict[str, Callable[[_Column, Verdict], Verdict | None]] = {
    "P": _Column.fits_elevation,
    "Prec": _Column.is_increments,
    **dict.fromkeys(("Rn", "H", "LE", "G0"), _Column.is_flux),
}
