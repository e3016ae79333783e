"""Each imager's spectral responses, with how far each may be out.

Only FY-4A's are measured. FY-4B's water vapour bands are trapezoids that end where satpy's table of its
channels says that they do. Its other bands are FY-4A's where the nominal band is the same, and otherwise
trapezoids on the nominal limits. AMI's are Himawari-8's, moved to the central wavenumbers of KMA's
calibration table.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opsd.imagers.ami import CALIBRATIONS
from scripts.pretraining.optics import Array, Optics

_WAVENUMBERS = np.arange(650, 1950, 0.25)
_HIMAWARI_BANDS = {
    "wv063": 8,
    "wv069": 9,
    "wv073": 10,
    "ir087": 11,
    "ir096": 12,
    "ir105": 13,
    "ir112": 14,
    "ir123": 15,
    "ir133": 16,
}
# Standard deviations of a response's position in 1/cm, and of the logarithm of its width.
# Even a measured one moves in orbit, as filters cool and gather ice.
_MEASURED = 2.5, 0.02
_BORROWED = 3.0, 0.05
_GUESSED = 5.0, 0.08


@dataclass(frozen=True)
class Response:
    # On `_WAVENUMBERS`.
    curve: Array
    position_error: float = 0
    width_error: float = 0

    @property
    def centre(self) -> float:
        return float(np.average(_WAVENUMBERS, weights=self.curve))

    def band_weights(self, optics: Optics, random: np.random.Generator | None = None) -> Array:
        """The share of the response in each band: as it is thought to be, or as it might be."""
        shift, stretch = random.normal(0, [self.position_error, self.width_error]) if random else (0, 0)
        edges = self.centre + (optics.band_edges - self.centre - shift) / np.exp(stretch)
        low, high = np.interp(edges, _WAVENUMBERS, np.cumsum(self.curve))
        return (high - low) / (high - low).sum()


def read_responses(data: Path, tables: Path) -> dict[str, dict[str, Response]]:
    """By satellite and channel, in the order of a scene's channels."""
    fy4a = {f"C{number:02}": _fy4a(data, number) for number in range(9, 15)}
    return {
        "FY-4A": {name: Response(curve, *_MEASURED) for name, curve in fy4a.items()},
        "FY-4B": {
            "C09": Response(trapezoid(5.80, 6.70, 0.11), *_GUESSED),
            "C10": Response(trapezoid(6.73, 7.15, 0.06), *_GUESSED),
            "C11": Response(trapezoid(7.25, 7.64, 0.06), *_GUESSED),
            "C12": Response(trapezoid(8.3, 8.8, 0.08), *_GUESSED),
            "C13": Response(fy4a["C12"], *_GUESSED),
            "C14": Response(fy4a["C13"], *_GUESSED),
            "C15": Response(trapezoid(13.0, 13.6, 0.1), *_GUESSED),
        },
        "GK2A": {
            name: Response(_moved(himawari(tables, band), CALIBRATIONS[name].wavenumber), *_BORROWED)
            for name, band in _HIMAWARI_BANDS.items()
        },
    }


def trapezoid(shortest: float, longest: float, flank: float) -> Array:
    """A response that is one half at these wavelengths in um, and falls to nothing `flank` beyond them."""
    corners = [shortest - flank, shortest + flank, longest - flank, longest + flank]
    return np.interp(1e4 / _WAVENUMBERS, corners, [0, 1, 1, 0])


def himawari(tables: Path, band: int) -> Array:
    table = np.loadtxt(tables / f"filter/himawari/himawari8_b{band:02}")
    nanometres, response = table[table[:, 0].argsort()].T
    return np.interp(1e7 / _WAVENUMBERS, nanometres, response, 0, 0)


def _fy4a(data: Path, number: int) -> Array:
    micrometres, response = np.loadtxt(data / f"reference/srf/fy4a_agri_c{number:02}.csv", delimiter=",").T
    return np.interp(1e4 / _WAVENUMBERS, micrometres, response.clip(min=0), 0, 0)


def _moved(curve: Array, centre: float) -> Array:
    return np.interp(_WAVENUMBERS, _WAVENUMBERS + centre - Response(curve).centre, curve)
