"""Find by how much a scan was enlarged, and bring it back to the grid that was measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ...core.types import Array

_LINE = 32
_FEWEST_LINES, _MANY_LINES, _MOST_LINES = 20, 300, 4000
_STEP = 3
"""The bins of a line's spectrum over which its taper spreads the edge of k-space."""
_CLIFF, _LEDGE = 5.0, 1.8
"""At the edge of k-space, power falls within a step by `_CLIFF` more than the slope before it
explains. A noisy magnitude spreads power past the edge, which leaves only a `_LEDGE`."""
_WIDEST_BAND, _NARROWEST_LEDGE = 0.86, 0.42
_RANK_LINES, _RANK_CLIFF = (64, 40, 24), 6.0
_SAMPLES_BEYOND = 1.5
"""A piece of a line also draws on the samples just past its ends."""
_CLEARLY_MORE = 1.15
"""Where both see an enlargement, the edge of k-space gives it more exactly."""
_FEWEST_SAMPLES = 12
_LOBES = 4


@dataclass(frozen=True)
class Sampling:
    """Along one axis, the scan is read at every `factor`-th pixel from `start`.

    Only zero filling `rings`.
    """

    factor: float
    start: float = 0.0
    rings: bool = False

    def matrix(self, size: int) -> Array:
        """[sample, pixel], by Lanczos' kernel."""
        distance = np.arange(self.start, size - 0.999, self.factor)[:, None] - np.arange(size)
        weights = np.sinc(distance) * np.sinc(distance / _LOBES) * (np.abs(distance) < _LOBES)
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def find_sampling(images: Array, areas: list[Array], axis: int, is_magnitude: bool) -> Sampling:
    """How real `images` were enlarged along `axis` (2 or 3). Of the `areas`, the first is all."""
    filled = max(_by_zero_filling(images, area, axis, is_magnitude) for area in areas)
    interpolated = _by_interpolation(images, areas[0], axis)
    is_interpolated = interpolated > _CLEARLY_MORE * filled
    factor = min(interpolated if is_interpolated else filled, images.shape[axis] / _FEWEST_SAMPLES)
    factor = float(round(factor) if abs(factor / round(factor) - 1) < 0.08 else factor)
    if not is_interpolated:
        return Sampling(factor, rings=factor > 1)
    # The noise is weakest halfway between the samples, so it is read where it is as on average.
    options = [Sampling(factor, start) for start in np.arange(0, factor, 0.25).tolist()]
    lines = np.moveaxis(images[0], axis - 1, 2)
    roughness = [np.abs(np.diff(lines @ one.matrix(lines.shape[2]).T, 3)).mean() for one in options]
    return options[np.abs(roughness - np.mean(roughness)).argmin()]


def _by_interpolation(images: Array, chosen: Array, axis: int) -> float:
    """Whatever the kernel, lines made of fewer samples than pixels span only as many dimensions.

    So the eigenvalues of their covariance fall off a cliff, where smooth anatomy's only slope.
    """
    images, chosen = (np.moveaxis(x, axis, 3).reshape(-1, x.shape[axis]) for x in (images, chosen))
    for length in _RANK_LINES:
        if length > images.shape[1]:
            continue
        whole = np.min(sliding_window_view(chosen, length, axis=1)[:, ::4], axis=2)
        counts = whole.sum(axis=0)
        best = np.flatnonzero(counts >= 0.9 * counts.max())
        place = best[len(best) // 2]
        lines = images[whole[:, place], 4 * place : 4 * place + length].astype(float)
        if len(lines) < 3 * length:
            continue
        logs = np.log(np.linalg.eigvalsh(lines.T @ lines)[::-1].clip(1e-12 * np.sum(lines**2)))
        falls = logs[:-2] - logs[2:]
        ranks = np.arange(length // 8 + 2, round(_WIDEST_BAND * length))
        rank = ranks[falls[ranks - 1].argmax()]
        usual = np.median(falls[rank // 2 : rank - 1])
        if falls[rank - 1] - 2 * usual < np.log(_RANK_CLIFF):
            return 1.0
        samples = np.sum(logs > logs[rank - 1] - falls[rank - 1] / 2) - _SAMPLES_BEYOND
        return float(length / samples)
    return 1.0


def _by_zero_filling(images: Array, chosen: Array, axis: int, is_magnitude: bool) -> float:
    """The edge of k-space shows in the spectrum, even of a noisy magnitude."""
    power, lines = _line_spectrum(np.moveaxis(images, axis, 3), np.moveaxis(chosen, axis, 3))
    if lines < _FEWEST_LINES:
        return 1.0
    power[-2:] = np.minimum(power[-2:], power[-3])  # a magnitude doubles its ringing's frequency
    beyond = np.maximum.accumulate(power[::-1])[::-1].clip(1e-30)
    falls = np.log(power[:-_STEP].clip(1e-30) / beyond[_STEP:])
    beside = np.pad(falls, _STEP).clip(0)
    before, after = beside[: -2 * _STEP], beside[2 * _STEP :]
    is_edge = falls - 2 * before > np.log(_CLIFF)
    is_edge[:2] = is_edge[round(_WIDEST_BAND * _LINE / 2) - 1 :] = False
    # Smooth anatomy can make a cliff of its own, but only below that of k-space.
    is_edge[: max(np.flatnonzero(is_edge & ~np.roll(is_edge, 1)), default=0)] = False
    if is_magnitude and lines > _MANY_LINES and not is_edge.any():
        is_edge = falls - np.maximum(1.5 * before, after) > np.log(_LEDGE)
        is_edge[: round(_NARROWEST_LEDGE * _LINE / 2) - 1] = False
    if not is_edge.any():
        return 1.0
    top = is_edge.argmax()
    halfway = (max(power[top - 1 : top + 1]) + beyond[top + _STEP]) / 2.15
    band = np.interp(-halfway, -beyond[top - 1 :], np.arange(top - 1, len(power))) / (_LINE / 2)
    return float(1 / band) if band < _WIDEST_BAND else 1.0


def _line_spectrum(images: Array, chosen: Array) -> tuple[Array, int]:
    """The mean power spectrum of short pieces of rows, which count alike, and their number."""
    if images.shape[3] < _LINE:
        return np.zeros(0), 0
    whole = sliding_window_view(chosen, (3, _LINE), (2, 3))[:, :, :, ::8].all(axis=(4, 5))
    places = np.argwhere(whole)
    places = places[:: len(places) // _MOST_LINES + 1]
    strips = sliding_window_view(images, (3, _LINE), (2, 3))[:, :, :, ::8][*places.T]
    # A difference across the rows flattens the anatomy's spectrum along them.
    pieces = np.diff(strips, 2, axis=1)[:, 0] * np.hanning(_LINE + 2)[1:-1]
    power = np.abs(fft.rfft(pieces)) ** 2
    return np.sum(power / power.sum(axis=1, keepdims=True).clip(1e-30), axis=0), len(places)


def as_measured(images: Array, by_axis: Sequence[Sampling]) -> Array:
    """One pixel for each sample along rows and columns."""
    if all(one.factor == 1 for one in by_axis):
        return images
    down, across = map(Sampling.matrix, by_axis, images.shape[2:])
    return down @ images @ across.T


def usable_as_measured(usable: Array, by_axis: Sequence[Sampling]) -> Array:
    """Where `as_measured` draws on usable pixels alone."""
    if all(one.factor == 1 for one in by_axis):
        return usable
    down, across = map(np.abs, map(Sampling.matrix, by_axis, usable.shape[2:]))
    return down @ (~usable).astype(np.float32) @ across.T < 0.02
