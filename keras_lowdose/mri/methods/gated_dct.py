"""The default network: learned gains on the coefficients of sliding DCTs.

It is small enough to write out in NumPy, gradient included. Loading TensorFlow and tracing a
graph would take several times as long as learning from a small scan does.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core.types import Array
from ..noise.model import Correlation
from .patches import dct_of

Gradients = list[Array]

_HIDDEN = 24
_TRUST_RATE = 0.3
_SURE_LOG_POWER = math.log(10**2)
"""Noise makes no coefficient this strong, so a stronger one stays. Left to itself, the network
can erase a sharp edge that is stronger than any in its training."""


class GatedDct:
    """Patches of `window` (slices, rows, columns) -> DCT -> a gain from 0 to 1 each -> back.

    Tiles are real, [slice, row, column, tile], in units of σ. Inside, coefficients come before
    positions, which makes each transform and each dense layer one matrix product. It starts as a
    soft `threshold` on log power, from which a few dozen steps are enough.
    """

    def __init__(
        self,
        window: tuple[int, int, int],
        stride: int,
        share: float,
        threshold: float,
        correlation: Correlation,
        rng: np.random.Generator,
    ) -> None:
        self.window, self.stride, self.share = window, stride, share
        basis, deviation = dct_of(window), np.sqrt(correlation.dct_variances(window))[:, None]
        self.analysis = (basis / deviation).astype(np.float32)
        self.synthesis = (basis * deviation).T.astype(np.float32)
        count = math.prod(window)
        # Of a coefficient's own power, that nearby and that usual in its volume; and a bias.
        mix = np.broadcast_to(np.reshape([1.5, 1.5, 0.5, -threshold], (4, 1, 1)), (4, count, 1))
        hidden = rng.normal(0, count**-0.5, (_HIDDEN, count))
        correction, trust = np.zeros((count, _HIDDEN)), np.zeros((1, _HIDDEN))
        self.weights = [np.array(start, np.float32) for start in (mix, hidden, correction, trust)]

    def usual(self, tiles: Array) -> Array:
        """[coefficient, 1]: the mean log power in `tiles`, less that of noise alone."""
        power = (self.analysis @ self._patches(tiles).reshape(len(self.analysis), -1)) ** 2
        return np.log(power + 0.3).mean(axis=1, keepdims=True) + np.float32(0.15)

    def __call__(
        self, tiles: Array, usual: Array, *, learning: bool = True
    ) -> tuple[Array, Array, Callable[[Array, Array], Gradients]]:
        """The weighted sum of the overlapping patches, the sum of their weights, and a function
        from a loss's slopes in these two to its gradients. `usual` is [coefficient, tile]."""
        (of_own, of_nearby, of_usual, bias), to_hidden, correction, trust = self.weights
        patches = self._patches(tiles)
        shape, count = patches.shape, len(self.analysis)
        coefficients = self.analysis @ patches.reshape(count, -1)
        own = np.square(coefficients, out=patches.reshape(count, -1))
        nearby = _mean_of_neighbours(own.reshape(shape)).reshape(count, -1)
        for power, least in ((own, 0.3), (nearby, 0.1)):
            np.log(np.add(power, least, out=power), out=power)
        evidence = of_own * own
        evidence += of_nearby * nearby
        by_tile = evidence.reshape(count, -1, math.prod(shape[-2:]))
        by_tile += np.tile(of_usual * usual + bias, shape[-2])[:, None]
        hidden = np.maximum(to_hidden @ evidence, 0)
        gains = correction @ hidden
        gains += evidence
        if not learning:
            np.maximum(gains, 3 * own - 3 * _SURE_LOG_POWER, out=gains)
        _sigmoid_in_place(gains)
        # A patch that keeps few coefficients keeps little noise, and so counts for more.
        kept = 1 + gains.sum(axis=0)
        weight = self.share * np.exp((_TRUST_RATE * trust @ hidden)[0].clip(-8, 8)) / kept

        def gradients(by_total: Array, by_weights: Array) -> Gradients:
            slope = self.synthesis.T @ self._patches(by_total).reshape(count, -1)
            slope *= coefficients
            by_weight = self._patches(by_weights).reshape(count, -1).sum(axis=0)
            by_weight += np.einsum("kn,kn->n", slope, gains)
            by_log_weight = by_weight * weight
            slope *= weight
            slope -= by_log_weight / kept
            slope *= gains
            slope *= 1 - gains
            by_trust = _TRUST_RATE * by_log_weight[None]
            by_correction = slope @ hidden.T
            by_hidden = (correction.T @ slope + trust.T * by_trust) * (hidden > 0)
            slope += to_hidden.T @ by_hidden
            by_bias = slope.reshape(by_tile.shape).sum(axis=1).reshape(count, *shape[-2:]).sum(1)
            by_mix = [np.einsum("kn,kn->k", slope, power) for power in (own, nearby)]
            by_mix += [np.sum(by_bias * usual, axis=1), by_bias.sum(axis=1)]
            by_mixes = np.array(by_mix)[..., None]
            return [by_mixes, by_hidden @ evidence.T, by_correction, by_trust @ hidden.T]

        denoised = coefficients * gains
        denoised *= weight
        total = self._overlap_add((self.synthesis @ denoised).reshape(shape), tiles.shape)
        weights = self._overlap_add([weight.reshape(shape[1:])] * count, tiles.shape)
        return total, weights, gradients

    def _places(self, shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
        """For each voxel of a window, where it lies in all the patches."""
        steps = (1, self.stride, self.stride)
        along = [
            [slice(at, side - size + at + 1, step) for at in range(size)]
            for side, size, step in zip(shape, self.window, steps, strict=False)
        ]
        return list(product(*along))

    def _patches(self, tiles: Array) -> Array:
        """[voxel of the window, slice, row, column, tile]"""
        every = sliding_window_view(tiles, self.window, (0, 1, 2))
        patches = every[:, :: self.stride, :: self.stride].transpose(4, 5, 6, 0, 1, 2, 3)
        return patches.copy().reshape(-1, *patches.shape[3:])

    def _overlap_add(self, patches: Array | Sequence[Array], shape: tuple[int, ...]) -> Array:
        total = np.zeros(shape, patches[0].dtype)
        for place, values in zip(self._places(shape), patches, strict=True):
            total[place] += values
        return total


def branches(
    slices: int, threshold: float, correlation: Correlation, rng: np.random.Generator
) -> list[GatedDct]:
    """A small 3D window for what neighbouring slices share, and a wide 2D one for the rest."""
    return [
        GatedDct((min(slices, 3), 4, 4), 1, 1, threshold, correlation, rng),
        GatedDct((1, 8, 8), 2, 4, threshold, correlation, rng),
    ]


def _mean_of_neighbours(power: Array) -> Array:
    """Over 3 x 3 patches in plane, with the edge repeated."""
    for axis in (2, 3):
        total = np.empty_like(power)
        old, new = np.moveaxis(power, axis, 0), np.moveaxis(total, axis, 0)
        np.add(old[:-2], old[2:], out=new[1:-1])
        new[0], new[-1] = old[0] + old[1], old[-1] + old[-2]
        total += power
        power = total
    power *= 1 / 9
    return power


def _sigmoid_in_place(values: Array) -> None:
    """Several times as fast as SciPy's, and it cannot overflow."""
    values *= 0.5
    np.tanh(values, out=values)
    values *= 0.5
    values += 0.5
