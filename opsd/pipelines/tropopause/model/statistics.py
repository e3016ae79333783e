"""All that is measured on the training period before a model is fitted, and the inputs made with it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.tropopause.fields import TERRAIN, Floats, Mask, terrain_fields
from opsd.pipelines.tropopause.model.interface import YEAR_DAYS, Imagery, Times, batches, turns
from opsd.pipelines.tropopause.model.options import Options
from opsd.pipelines.tropopause.model.samples import Stack

CONTEXT = ("latitude", "longitude", "season_sin", "season_cos", "hour_sin", "hour_cos")
_FIRST_GUESS = ("first_guess", "first_guess_uncertainty")
_USUAL_ERROR = 30  # hPa
_SEASON_NODES = 24
_SEASON_WINDOW_DAYS = 15
_DRIFT_MARGIN = 0.15
_COVARIANCE_SCENES = 1000
# Combinations of channels that vary less than this, in K², are instrument noise.
_NOISE_VARIANCE = 0.04
# Positions that run from minus this to this have a variance of about 1.
_EDGE = 1.7


@dataclass(frozen=True)
class Statistics:
    # Mean and standard deviation: (2, channel, 1, 1) and (2,).
    brightness_scale: Floats
    pressure_scale: Floats
    # Q1 - 1.5 IQR, Q3 + 1.5 IQR and the mean of each cell: (3, channel, lat, lon).
    fences: Floats
    # The mean pressure at each half month: (24, lat, lon).
    seasons: Floats
    # The channels and their principal components, (axis, channel), and the usual range on each, (2, axis, 1).
    drift_axes: Floats
    drift_range: Floats
    # Turns the channels' departures from each cell's mean into uncorrelated ones of variance 1.
    whitener: Floats
    # As z-scores: (4, lat, lon).
    terrain: Floats

    @classmethod
    def of(cls, train: Stack) -> Self:
        brightness = train.imagery.brightness
        scales, fences = zip(*map(_channel_statistics, brightness.swapaxes(0, 1)), strict=True)
        pressure_scale = np.nanmean(train.pressure, dtype=float), np.nanstd(train.pressure, dtype=float) or 1
        ground = terrain_fields(train.imagery.grid)
        # A box of open sea has no relief to scale.
        relief = np.maximum(ground.std(axis=(1, 2), keepdims=True), 1e-3)
        some = brightness[:: 1 + len(train) // _COVARIANCE_SCENES]
        arrays = (
            np.transpose(scales)[..., None, None],
            pressure_scale,
            np.stack(fences, axis=1),
            _seasons(train, pressure_scale[0]),
            *_drift_limits(some),
            _whitener(some - some.mean(axis=0)),
            (ground - ground.mean(axis=(1, 2), keepdims=True)) / relief,
        )
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def climatology(self, times: Times) -> Floats:
        """The training period's mean pressure at these times of year."""
        node, share = np.divmod(turns(times, YEAR_DAYS) * _SEASON_NODES, 1)
        before, after = (self.seasons[(node.astype(int) + step) % _SEASON_NODES] for step in (0, 1))
        return before + (after - before) * share.astype(np.float32)[:, None, None]

    def outliers(self, brightness: Floats) -> Mask:
        """The values that screening replaces."""
        return (brightness < self.fences[0]) | (brightness > self.fences[1])

    def drifted(self, brightness: Floats) -> Mask:
        """The cells whose channels, alone or in combination, are far from all in training."""
        scenes, channels, *shape = brightness.shape
        along = self.drift_axes @ brightness.reshape(scenes, channels, -1)
        is_beyond = (along < self.drift_range[0]) | (along > self.drift_range[1])
        return is_beyond.any(axis=1).reshape(scenes, *shape)

    def targets(self, pressure: Floats, first_guess: Floats | None) -> Floats:
        """What an estimator learns: the scaled departure from the first guess, or else from the mean."""
        mean, deviation = self.pressure_scale
        return (pressure - (mean if first_guess is None else first_guess[0])) / deviation

    def pressure(self, targets: Floats, first_guess: Floats | None) -> Floats:
        mean, deviation = self.pressure_scale
        return (mean if first_guess is None else first_guess[0]) + targets * deviation

    def features(self, imagery: Imagery, first_guess: Floats | None, options: Options) -> Floats:
        """A model's inputs as (scene, feature, lat, lon), in the order of `feature_names`."""
        brightness, shape = imagery.brightness, imagery.grid.shape
        if options.screening:
            brightness = np.where(self.outliers(brightness), self.fences[2], brightness)
        if options.whitening:
            channels = self.whitener @ (brightness - self.fences[2]).reshape(*brightness.shape[:2], -1)
        else:
            channels = (brightness - self.brightness_scale[0]) / self.brightness_scale[1]
        ground = self.terrain[[TERRAIN.index(name) for name in terrain_names(options)]]
        parts = [channels.reshape(brightness.shape), ground]
        if options.context:
            position = np.meshgrid(*(np.linspace(-_EDGE, _EDGE, size) for size in shape), indexing="ij")
            angles = [2 * np.pi * turns(imagery.times, days) for days in (YEAR_DAYS, 1)]
            clock = np.stack([wave(angle) for angle in angles for wave in (np.sin, np.cos)], axis=1)
            parts += [np.stack(position), clock[..., None, None]]
        if first_guess is not None:
            pressure, uncertainty = first_guess
            parts.append(np.stack([self.targets(pressure, None), np.log(uncertainty / _USUAL_ERROR)], axis=1))
        whole = [np.broadcast_to(part, (len(imagery), part.shape[-3], *shape)) for part in parts]
        return np.concatenate(whole, axis=1, dtype=np.float32)


def feature_names(channels: tuple[str, ...], options: Options) -> tuple[str, ...]:
    context = CONTEXT if options.context else ()
    first_guess = _FIRST_GUESS if options.pretrained else ()
    return channels + terrain_names(options) + context + first_guess


def terrain_names(options: Options) -> tuple[str, ...]:
    elevation = TERRAIN[:1] if options.model == "att_resunet_dem" else ()
    return elevation + (TERRAIN[1:] if options.relief else ())


def _channel_statistics(values: Floats) -> tuple[list[float], NDArray[np.floating]]:
    first, third = np.quantile(values, [0.25, 0.75], axis=0)
    reach = 1.5 * (third - first)
    fences = np.stack([first - reach, third + reach, values.mean(axis=0, dtype=float)])
    return [values.mean(dtype=float), values.std(dtype=float) or 1], fences


def _seasons(train: Stack, mean: float) -> NDArray[np.float64]:
    """Gaussian-weighted means round each half month; far from all data, those of the nearest days."""
    offsets = np.subtract.outer(
        np.arange(_SEASON_NODES) / _SEASON_NODES, turns(train.imagery.times, YEAR_DAYS)
    )
    days = ((offsets + 0.5) % 1 - 0.5) * YEAR_DAYS
    weights = np.exp(-0.5 * (days / _SEASON_WINDOW_DAYS) ** 2)
    totals, counts = np.zeros((2, _SEASON_NODES, *train.imagery.grid.shape))
    for part in batches(len(train), 512):
        known = ~np.isnan(train.pressure[part])
        totals += np.tensordot(weights[:, part], np.where(known, train.pressure[part], 0), 1)
        counts += np.tensordot(weights[:, part], known, 1)
    return np.divide(totals, counts, out=np.full_like(totals, mean), where=counts > 0)


def _drift_limits(scenes: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A miscalibrated channel stays within its own wide range, but leaves that of a minor component."""
    cells = _by_channel(scenes)
    axes = np.vstack([np.eye(len(cells)), np.linalg.eigh(np.cov(cells))[1].T])
    low, high = np.transpose([np.quantile(axis @ cells, [1e-4, 1 - 1e-4]) for axis in axes])
    margin = _DRIFT_MARGIN * (high - low)
    return axes, np.stack([low - margin, high + margin])[..., None]


def _whitener(departures: Floats) -> NDArray[np.float64]:
    """The channels are nearly collinear, and descent is slow to find the small differences that matter."""
    variances, vectors = np.linalg.eigh(np.cov(_by_channel(departures)))
    return vectors / np.sqrt(np.maximum(variances, _NOISE_VARIANCE)) @ vectors.T


def _by_channel(scenes: Floats) -> Floats:
    return scenes.swapaxes(0, 1).reshape(scenes.shape[1], -1)
