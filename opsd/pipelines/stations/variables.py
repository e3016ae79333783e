"""The station variables: units, physical limits and flags."""

from dataclasses import dataclass
from enum import IntFlag


@dataclass(frozen=True)
class Variable:
    long_name: str
    standard_name: str
    units: str
    # A filled value stays within these.
    low: float
    high: float
    # What a sound sensor reads, where that is something else: a wet hygrometer, a pyranometer at night.
    readings: tuple[float, float] | None = None

    @property
    def accepted(self) -> tuple[float, float]:
        return self.readings or (self.low, self.high)


VARIABLES = {
    "Ta": Variable("air temperature", "air_temperature", "degC", -80, 60),
    # An unpowered probe reads 0, and a fraction up to 1.05. Air is never that dry.
    "RH": Variable("relative humidity", "relative_humidity", "%", 1.125, 100, (1.125, 105)),
    "WS": Variable("wind speed", "wind_speed", "m s-1", 0, 75),
    "SWC": Variable("soil water content", "volume_fraction_of_condensed_water_in_soil", "%", 0, 100),
    "Ts": Variable("soil temperature", "soil_temperature", "degC", -70, 85),
    "Rn": Variable("net radiation", "surface_net_downward_radiative_flux", "W m-2", -300, 1200),
    "WD": Variable("wind direction", "wind_from_direction", "degree", 0, 360),
    "P": Variable("air pressure", "surface_air_pressure", "hPa", 300, 1100),
    "Prec": Variable("precipitation", "lwe_thickness_of_precipitation_amount", "mm", 0, 300),
    "G0": Variable("soil heat flux", "downward_heat_flux_in_soil", "W m-2", -400, 600),
    "H": Variable("sensible heat flux", "surface_upward_sensible_heat_flux", "W m-2", -500, 1000),
    "LE": Variable("latent heat flux", "surface_upward_latent_heat_flux", "W m-2", -500, 1200),
    "SW": Variable(
        "incoming shortwave", "surface_downwelling_shortwave_flux_in_air", "W m-2", 0, 1600, (-50, 1600)
    ),
    "SW_OUT": Variable(
        "outgoing shortwave", "surface_upwelling_shortwave_flux_in_air", "W m-2", 0, 1400, (-50, 1400)
    ),
    "LW_IN": Variable("incoming longwave", "surface_downwelling_longwave_flux_in_air", "W m-2", 40, 700),
    "LW_OUT": Variable("outgoing longwave", "surface_upwelling_longwave_flux_in_air", "W m-2", 40, 950),
    "snow_depth": Variable("snow depth", "surface_snow_thickness", "m", 0, 15, (-0.1, 15)),
}
# In the order of the paper's cascade.
TARGETS = ("Ta", "RH", "WS", "SWC", "Ts", "Rn")
# What else the filler draws on.
COVARIATES = ("WD", "P", "Prec", "G0", "H", "LE", "SW")
# The signs with which the four components add up to Rn.
RADIATION = {"SW": 1, "SW_OUT": -1, "LW_IN": 1, "LW_OUT": -1}


class Flag(IntFlag):
    """The bits of `X_flag`. With neither FILLED nor GAP, the value is the measurement."""

    FILLED = 1
    GAP = 2
    PROVISIONAL = 4
    DRIFT = 8
    CONFLICT = 16
    TOO_FEW_SAMPLES = 32
    OUT_OF_RANGE = 64
    WRONG_UNIT = 128
    STUCK = 256
    SPIKE = 512
    OUTLIER = 1024
    PROBE_FAULT = 2048
    EXCLUDED = 4096
    OUTSIDE_RECORD = 8192
    IMPLAUSIBLE = 2**14
    ICED = 2**15
    COVERED = 2**16
    AGAINST_SUN = 2**17
    AGAINST_TWIN = 2**18
    CALM = 2**19
    STAND_IN = 2**20
    LUMPED = 2**21
    CLOCK_SUSPECT = 2**22
    ADJUSTED = 2**23
    ACCEPTED = 2**24


# The bits that take a measurement out of the product, unless it is ACCEPTED.
REJECTIONS = (
    Flag.TOO_FEW_SAMPLES
    | Flag.OUT_OF_RANGE
    | Flag.WRONG_UNIT
    | Flag.STUCK
    | Flag.SPIKE
    | Flag.OUTLIER
    | Flag.PROBE_FAULT
    | Flag.EXCLUDED
    | Flag.IMPLAUSIBLE
    | Flag.ICED
    | Flag.COVERED
    | Flag.AGAINST_SUN
    | Flag.AGAINST_TWIN
    | Flag.CALM
)
