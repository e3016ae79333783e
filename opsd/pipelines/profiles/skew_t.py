"""A skew-T log-p diagram on ordinary axes. The x of a point is its temperature in degC, plus a shift."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from numpy.typing import ArrayLike, NDArray

from opsd.science.convection import lifted_temperature, pseudo_adiabats
from opsd.science.thermodynamics import FREEZING_POINT, saturation_mixing_ratio

BOTTOM, TOP = 1050, 100
# The degrees by which an isotherm moves to the right while the pressure falls by a factor e.
SKEW = 35
_PRESSURES = np.geomspace(BOTTOM, TOP, 40)


def pressure_axis(ax: Axes) -> None:
    ticks = [1000, 850, 700, 500, 400, 300, 200, 100]
    ax.set(yscale="log", ylim=(BOTTOM, TOP), ylabel="Pressure (hPa)")
    ax.set_yticks(ticks, map(str, ticks))
    ax.yaxis.set_minor_locator(NullLocator())


def draw_chart(ax: Axes) -> None:
    """Isobars, isotherms, and the dry and saturated adiabats."""
    for celsius in range(-130, 51, 10):
        style = (
            {"color": "tab:cyan", "linewidth": 1.2} if celsius == 0 else {"color": "0.8", "linewidth": 0.6}
        )
        draw_curve(ax, [BOTTOM, TOP], FREEZING_POINT + celsius, **style)
    for celsius in range(-40, 181, 20):
        dry = ascent(_PRESSURES, FREEZING_POINT + celsius, 0)
        draw_curve(ax, _PRESSURES, dry, color="tan", linewidth=0.6)
    for kelvin in FREEZING_POINT + np.arange(0, 36, 8):
        saturated = ascent(_PRESSURES, kelvin, saturation_mixing_ratio(BOTTOM, kelvin))
        draw_curve(ax, _PRESSURES, saturated, color="darkseagreen", linewidth=0.6, linestyle="--")
    pressure_axis(ax)
    ax.set(xlim=(-45, 50), xticks=range(-40, 51, 10), xlabel="Temperature (°C)")
    ax.grid(axis="y", color="0.8", linewidth=0.6)


def draw_curve(ax: Axes, pressure: ArrayLike, kelvin: ArrayLike, **style: Any) -> None:
    ax.plot(
        np.subtract(kelvin, FREEZING_POINT) + SKEW * np.log(np.divide(BOTTOM, pressure)), pressure, **style
    )


def ascent(pressure: NDArray[Any], kelvin: float, mixing_ratio: float) -> list[float]:
    """The temperatures of a parcel that starts at the first pressure."""
    start = float(pressure[0]), float(kelvin), float(mixing_ratio)
    return [lifted_temperature(*start, float(top), pseudo_adiabats()) for top in pressure]
