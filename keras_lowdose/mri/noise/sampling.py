"""Find zero filling, and bring a scan back to the grid on which it was measured."""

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
_FEWEST_SAMPLES = 12
_LOBES = 4


def pixels_per_sample(images: Array, chosen: Array, axis: int, is_magnitude: bool) -> float:
    """By how much zero filling has enlarged real `images` along `axis` (2 or 3), from 1 up."""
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
    factor = min(1 / band, images.shape[axis] / _FEWEST_SAMPLES) if band < _WIDEST_BAND else 1.0
    return float(round(factor) if abs(factor / round(factor) - 1) < 0.08 else factor)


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


def as_measured(images: Array, factors: tuple[float, float]) -> Array:
    """Keep one pixel in every `factors` along rows and columns."""
    if factors == (1, 1):
        return images
    down, across = map(_lanczos, images.shape[2:], factors)
    return down @ images @ across.T


def usable_as_measured(usable: Array, factors: tuple[float, float]) -> Array:
    """Where `as_measured` draws on usable pixels alone."""
    if factors == (1, 1):
        return usable
    down, across = map(np.abs, map(_lanczos, usable.shape[2:], factors))
    return down @ (~usable).astype(np.float32) @ across.T < 0.02


def _lanczos(size: int, factor: float) -> Array:
    distance = np.arange(0, size - 0.999, factor)[:, None] - np.arange(size)
    weights = np.sinc(distance) * np.sinc(distance / _LOBES) * (np.abs(distance) < _LOBES)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
