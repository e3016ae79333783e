"""Where the sun is, to a quarter of a degree. Times are seconds since 1970 UTC."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SOLAR_CONSTANT = 1361.0  # W/m2
_DAY = 86400
_DAYS_TO_2000 = 10957.5
_OBLIQUITY = np.radians(23.439)


def hour_angle(seconds: NDArray[Any], longitude: float) -> NDArray[np.float64]:
    """In radians: 0 at true solar noon, and growing with the day."""
    mean_longitude, _, ecliptic = _orbit(seconds)
    right_ascension = np.arctan2(np.cos(_OBLIQUITY) * np.sin(ecliptic), np.cos(ecliptic))
    return (
        2 * np.pi * (seconds % _DAY / _DAY - 0.5) + np.radians(longitude) + mean_longitude - right_ascension
    )


def top_of_atmosphere(seconds: NDArray[Any], latitude: float, longitude: float) -> NDArray[np.float64]:
    """The sunlight on a level surface above the air, in W/m2; 0 at night."""
    _, anomaly, ecliptic = _orbit(seconds)
    declination, north = np.arcsin(np.sin(_OBLIQUITY) * np.sin(ecliptic)), np.radians(latitude)
    height = np.sin(north) * np.sin(declination)
    height += np.cos(north) * np.cos(declination) * np.cos(hour_angle(seconds, longitude))
    return SOLAR_CONSTANT * (1 + 0.0334 * np.cos(anomaly)) * height.clip(0)


def _orbit(seconds: NDArray[Any]) -> tuple[NDArray[np.float64], ...]:
    """The sun's mean longitude, mean anomaly and ecliptic longitude, in radians."""
    days = seconds / _DAY - _DAYS_TO_2000
    mean_longitude, anomaly = np.radians(280.460 + 0.9856474 * days), np.radians(357.528 + 0.9856003 * days)
    return mean_longitude, anomaly, mean_longitude + np.radians(1.915) * np.sin(anomaly)
