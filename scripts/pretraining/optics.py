"""What gases, cloud and dust absorb in the thermal infrared, read from libRadtran's tables.

Gases are REPTRAN's coarse bands (Gasteiger et al. 2014), ice is Fu et al. (1998) and liquid water is Hu and
Stamnes (1993). The tables are under the GPL: nothing tabulated from them may be shipped.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

Array = NDArray[np.floating]

# In 1/cm: 5.3 to 14.5 um, which holds every channel that the model takes.
_WAVENUMBERS = 690, 1890
# Generalised effective sizes of ice, and effective radii of drops, in um.
ICE_SIZES = np.geomspace(11, 129, 16)
DROP_RADII = np.array([4.0, 5, 6.5, 8, 10, 12.5])
DUST = DROP_RADII.size
# In m2/g, by um: a sketch of the silicates' band. It dims 11 um more than 12 um, as imagers see dust do.
# libRadtran's mineral aerosol does the opposite.
_DUST_ABSORPTION = {7.5: 0.03, 8.6: 0.12, 9.6: 0.27, 10.4: 0.2, 11.0: 0.17, 12.2: 0.11, 13.4: 0.08}
_UNIFORM_GASES = {"CO2": 410e-6, "O2": 0.209, "N2": 0.781}


class Optics(NamedTuple):
    """A band's radiance is a weighted sum over a few representative wavelengths, called points here."""

    # (2, band) in 1/cm, and (point, band).
    band_edges: Array
    band_weights: Array
    # The middle of each point's band, in 1/cm.
    wavenumbers: Array
    # The axes of the cross-sections: -ln(hPa), K from `reference_temperatures`, and vapour's mole fraction.
    log_pressures: Array
    reference_temperatures: Array
    temperature_offsets: Array
    vapour_fractions: Array
    # In 1e-20 m2 a molecule, as (pressure, temperature, point); vapour has its fractions before `point`.
    vapour: Array
    ozone: Array
    dry_air: Array
    # In m2/g, as (size, 2, point): what is taken out of a beam, and the part of it that is scattered back.
    ice: Array
    # The drops, then at `DUST` mineral dust.
    liquid: Array


def read_optics(tables: Path) -> Optics:
    """`tables` is libRadtran's data folder."""
    stem = tables / "correlated_k/reptran/reptran_thermal_coarse"
    bands = xr.load_dataset(f"{stem}.cdf", mask_and_scale=False)
    edges = 1e7 / np.stack([bands["wvlmax"], bands["wvlmin"]])
    wanted = np.flatnonzero((edges[1] > _WAVENUMBERS[0]) & (edges[0] < _WAVENUMBERS[1]))
    used = np.arange(bands.sizes["max_nwvl_in_band"])[:, None] < bands["nwvl_in_band"].values[wanted]
    points = bands["iwvl"].values[:, wanted][used]
    band_of_point = np.nonzero(used)[1]
    weights = np.eye(wanted.size)[band_of_point] * bands["iwvl_weight"].values[:, wanted][used][:, None]
    wavenumbers = edges[:, wanted].mean(axis=0)[band_of_point]

    def cross_sections(gas: str) -> Array:
        table = xr.load_dataset(f"{stem}.lookup.{gas}.cdf")
        by_point = table["xsec"].assign_coords(nwvl=table["wvl_index"].values)
        by_point = by_point.reindex(nwvl=points, fill_value=0)
        return by_point.transpose("n_pressure", "n_t_pert", "n_vmrs", "nwvl").values

    axes = xr.load_dataset(f"{stem}.lookup.H2O.cdf")
    pressures = axes["pressure"].values / 100
    fractions = _UNIFORM_GASES | {
        gas: _standard_fraction(tables, gas, pressures)[:, None, None] for gas in ("N2O", "CH4")
    }
    optics = Optics(
        band_edges=edges[:, wanted],
        band_weights=weights,
        wavenumbers=wavenumbers,
        log_pressures=-np.log(pressures),
        reference_temperatures=axes["t_ref"].values,
        temperature_offsets=axes["t_pert"].values,
        vapour_fractions=axes["vmrs"].values,
        vapour=cross_sections("H2O"),
        ozone=cross_sections("O3")[:, :, 0],
        dry_air=np.sum([cross_sections(gas)[:, :, 0] * share for gas, share in fractions.items()], axis=0),
        ice=_ice(tables, 1e4 / wavenumbers),
        liquid=np.concatenate([_liquid(tables, 1e4 / wavenumbers), _dust(1e4 / wavenumbers)]),
    )
    return Optics(*(np.ascontiguousarray(array, np.float32) for array in optics))


def standard_atmosphere(tables: Path, pressures: Array) -> tuple[Array, Array]:
    """The US Standard Atmosphere's temperature, and its mole fraction of ozone."""
    _, pressure, temperature, air, ozone, *_ = np.loadtxt(tables / "atmmod/afglus.dat").T
    at, known = np.log(pressures), np.log(pressure)
    return np.interp(at, known, temperature), np.interp(at, known, ozone / air)


def _standard_fraction(tables: Path, gas: str, pressures: Array) -> Array:
    height, pressure = np.loadtxt(tables / "atmmod/afglus.dat", usecols=(0, 1)).T
    heights, fractions = np.loadtxt(tables / f"atmmod/afglus_{gas.lower()}_vmr.dat")[::-1].T
    return np.interp(np.interp(np.log(pressures), np.log(pressure), height), heights, fractions)


def _ice(tables: Path, wavelengths: Array) -> Array:
    def polynomial(quantity: str, variable: Array) -> Array:
        table = np.loadtxt(tables / f"ic/fu98/fu98.{quantity}")
        by_size = np.polynomial.polynomial.polyval(variable, table[:, 1:].T).T
        return np.array([np.interp(wavelengths, table[:, 0], row) for row in by_size])

    absorption = polynomial("abs", ICE_SIZES) / ICE_SIZES[:, None]
    return _with_backscatter(polynomial("ext", 1 / ICE_SIZES), absorption, polynomial("asy", ICE_SIZES))


def _liquid(tables: Path, wavelengths: Array) -> Array:
    def power_law(quantity: str) -> Array:
        # The first of the file's three blocks is for radii up to 12.5 um.
        table = np.loadtxt(tables / f"wc/wc.{quantity}", skiprows=4, max_rows=74)[::-1]
        wavelength, factor, power, constant = table.T
        return np.array(
            [np.interp(wavelengths, wavelength, factor * r**power + constant) for r in DROP_RADII]
        )

    extinction = power_law("ext") / 1000
    # Despite its name, this file holds the share that is absorbed.
    return _with_backscatter(extinction, extinction * power_law("ssa"), power_law("asy"))


def _dust(wavelengths: Array) -> Array:
    absorption = np.interp(wavelengths, list(_DUST_ABSORPTION), list(_DUST_ABSORPTION.values()))
    return np.array([[absorption, np.zeros_like(absorption)]])


def _with_backscatter(extinction: Array, absorption: Array, asymmetry: Array) -> Array:
    """Chou et al. (1999): what is scattered backwards counts as absorbed, and the rest goes on."""
    forward = np.polynomial.polynomial.polyval(asymmetry, [0.5, 0.3738, 0.0076, 0.1186])
    backscatter = (extinction - absorption) * (1 - forward)
    return np.stack([absorption + backscatter, backscatter], axis=1)
