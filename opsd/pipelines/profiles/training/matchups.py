"""Columns of a scene beside the reference: ERA5 at random nodes, and radiosondes at their nearest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.training import Sample
from opsd.errors import OpsdError
from opsd.pipelines.profiles.columns import (
    PRESSURE,
    SHAPE,
    VARIABLES,
    Columns,
    Floats,
    at_nodes,
    scene_columns,
)
from opsd.pipelines.profiles.product import diagnostics

# As in the paper, CAPE is scored only where the reference has more than this, in J/kg.
MIN_CAPE = 100
# Radiosondes come at two hours of the 24, so those hours may bring more than their share of columns.
_SOUNDINGS_PER_POINT = 12


@dataclass(frozen=True)
class Matchups(Columns):
    # ERA5's profiles, NaN below the ground; and its surface pressure or, failing that, the estimate.
    reference: Floats
    reference_surface_pressure: Floats
    # The radiosonde's profiles and station; NaN and "" for a random node.
    sounding: Floats
    station: NDArray[np.str_]
    node: NDArray[np.int64]
    time: NDArray[np.datetime64]

    @property
    def is_sounding(self) -> NDArray[np.bool_]:
        return self.station != ""

    def reference_diagnostics(self) -> dict[str, Floats]:
        """ERA5's TPW, and its CAPE where that exceeds MIN_CAPE, from its own surface pressure."""
        derived = diagnostics(self.reference, self.reference_surface_pressure)
        return {"tpw": derived["tpw"], "cape": np.where(derived["cape"] > MIN_CAPE, derived["cape"], np.nan)}


def match(sample: Sample, points: int, seed: int = 0, soundings: int = 0) -> Matchups:
    """Up to so many random nodes, then soundings, that have a profile. The draw depends on the slot."""
    scene, reference = sample.scene(), sample.reference()
    if not all(np.array_equal(scene[axis], reference[axis]) for axis in ("lat", "lon")):
        raise OpsdError(
            f"the scene of {sample.slot:%Y-%m-%d %H:%M} is on another grid; reprocess it from raw files"
        )
    random = np.random.default_rng([seed, int(sample.slot.timestamp())])
    retrieved, analysed = (_has_profile(dataset) for dataset in (scene, reference))
    nodes = random.permutation(np.flatnonzero(retrieved & analysed))[:points]
    sounding, station = np.full((*SHAPE, nodes.size), np.nan, np.float32), np.full(nodes.size, "")

    if soundings and "sonde_id" in reference.variables:
        nearest = _nearest_nodes(reference)
        chosen = random.permutation(np.flatnonzero((nearest >= 0) & retrieved[nearest]))[:soundings]
        observed = [reference[f"sonde_{name}"].transpose("pressure", "sonde").values for name in VARIABLES]
        nodes = np.r_[nodes, nearest[chosen]]
        sounding = np.concatenate([sounding, np.array(observed, np.float32)[..., chosen]], axis=-1)
        station = np.r_[station, reference["sonde_id"].values.astype(str)[chosen]]

    columns = scene_columns(scene, nodes)
    ground = columns.surface_pressure
    if "surface_pressure" in reference:
        known = at_nodes(reference["surface_pressure"], nodes)
        ground = np.where(np.isnan(known), ground, known)
    profiles = np.stack([at_nodes(reference[name], nodes) for name in VARIABLES])
    return Matchups(
        **columns.arrays(),
        reference=np.where((ground >= PRESSURE) & np.isfinite(profiles).all(axis=0), profiles, np.nan),
        reference_surface_pressure=ground,
        sounding=sounding,
        station=station,
        node=nodes,
        time=np.full(nodes.size, np.datetime64(int(sample.slot.timestamp()), "s")),
    )


def gather(
    samples: Sequence[Sample], limit: int, per_hour: int, seed: int, progress: Callable[[int, int], Any]
) -> Matchups:
    """About `limit` random nodes at most, spread evenly over the hours, and at most as many soundings."""
    points = min(per_hour, max(limit // len(samples), 1))
    parts = []
    for sample in samples:
        parts.append(match(sample, points, seed, _SOUNDINGS_PER_POINT * points))
        progress(len(parts), len(samples))
    return Matchups.join(parts)


def _has_profile(dataset: xr.Dataset) -> NDArray[np.bool_]:
    return np.any(np.isfinite(at_nodes(dataset["air_temperature"], slice(None))), axis=0)


def _nearest_nodes(reference: xr.Dataset) -> NDArray[np.int64]:
    """-1 for a station outside the grid."""
    row, column = (
        reference.indexes[axis].get_indexer(
            reference[f"sonde_{axis}"].values, method="nearest", tolerance=0.25
        )
        for axis in ("lat", "lon")
    )
    return np.where((row < 0) | (column < 0), -1, row * reference.sizes["lon"] + column)
