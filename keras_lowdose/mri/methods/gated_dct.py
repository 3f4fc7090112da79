"""The default network: learned gains on the coefficients of sliding DCTs."""

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ...core.backend import keras, tf
from ..noise.model import Correlation

Tensor = Any

_HIDDEN = 24


class GatedDct(keras.layers.Layer):
    """Patches of `window` (slices, rows, columns) -> DCT -> a gain from 0 to 1 each -> back.

    Tensors are [channel, slice, row, column, tile], in units of σ. Inside, coefficients come
    before positions, which makes each transform and each dense layer one matrix product. Returns
    the weighted sum of the overlapping patches, and the sum of their weights.
    """

    def __init__(self, window: tuple[int, ...], stride: int, channels: int) -> None:
        super().__init__(name=f"dct_{'x'.join(map(str, window))}")
        self.window, self.stride = window, stride
        count = math.prod(window)

        def weight(name: str, *shape: int, trainable: bool = True) -> Any:
            return self.add_weight(shape, "zeros", name=name, trainable=trainable)

        self.analysis = weight("analysis", count, count, trainable=False)
        self.synthesis = weight("synthesis", count, count, trainable=False)
        self.own = weight("own", channels, count, 1)
        self.nearby = weight("nearby", channels, count, 1)
        self.threshold = weight("threshold", channels, count, 1)
        self.hidden = weight("hidden", channels, _HIDDEN, count)
        self.correction = weight("correction", channels, count, _HIDDEN)
        self.trust = weight("trust", channels, 1, _HIDDEN)
        self.built = True

    def restart(self, correlation: Correlation, rng: np.random.Generator) -> None:
        """Start as a soft threshold on power, from which a few dozen steps are enough."""
        bases = [fft.dct(np.eye(size), norm="ortho", axis=0) for size in self.window]
        variances = [correlation.variances(axis, basis) for axis, basis in enumerate(bases)]
        basis = reduce(np.kron, bases)
        deviation = np.sqrt(reduce(np.kron, variances).clip(0.01))[:, None]
        channels, count, _ = self.own.shape
        for weight, start in (
            (self.analysis, basis / deviation),
            (self.synthesis, (basis * deviation).T),
            (self.own, 1.5),
            (self.nearby, 1.5),
            (self.threshold, np.reshape([3.5, 5.0][:channels], (-1, 1, 1))),
            (self.hidden, rng.normal(0, count**-0.5, self.hidden.shape)),
            (self.correction, 0),
            (self.trust, 0),
        ):
            weight.assign(np.broadcast_to(start, weight.shape).astype(np.float32))

    def call(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        channels, *size, batch = tiles.shape
        voxels = np.arange(channels * np.prod(size), dtype=np.int32).reshape(channels, *size)
        patches = sliding_window_view(voxels, self.window, axis=(1, 2, 3))
        patches = patches[:, :, :: self.stride, :: self.stride]
        grid, count = patches.shape[2:4], math.prod(self.window)
        index = tf.constant(patches.transpose(0, 4, 5, 6, 1, 2, 3).ravel())

        pixels = tf.gather(tf.reshape(tiles, (-1, batch)), index)
        coefficients = tf.matmul(self.analysis, tf.reshape(pixels, (channels, count, -1)))
        power = tf.square(coefficients)
        nearby = tf.nn.avg_pool2d(tf.reshape(power, (-1, *grid, batch)), 3, 1, "SAME")
        evidence = self.own * tf.math.log(power + 0.3) - self.threshold
        evidence += self.nearby * tf.math.log(tf.reshape(nearby, power.shape) + 0.1)
        hidden = tf.nn.relu(tf.matmul(self.hidden, evidence))
        gains = tf.sigmoid(evidence + tf.matmul(self.correction, hidden))
        # A patch that keeps few coefficients keeps little noise, and so counts for more.
        weights = tf.exp(tf.clip_by_value(0.3 * tf.matmul(self.trust, hidden), -8, 8))
        weights /= 1 + tf.matmul(tf.ones((1, count)), gains)

        def overlap_add(values: Tensor) -> Tensor:
            rows = tf.reshape(values, (-1, batch))
            return tf.reshape(tf.math.unsorted_segment_sum(rows, index, voxels.size), tiles.shape)

        total = overlap_add(tf.matmul(self.synthesis, coefficients * gains * weights))
        return total, overlap_add(tf.matmul(tf.ones((count, 1)), weights))


class GatedDctNetwork(keras.Model):
    """A small 3D window for what neighbouring slices share, and a wide 2D one for the rest."""

    OVERLAP = (2, 6, 6)
    """Tiles that overlap by this much hold every patch."""

    def __init__(self, slices: int, channels: int) -> None:
        super().__init__(name="gated_dct")
        self.narrow = GatedDct((min(slices, 3), 4, 4), 1, channels)
        self.wide = GatedDct((1, 8, 8), 2, channels)
        self.built = True

    def restart(self, correlation: Correlation, rng: np.random.Generator) -> None:
        self.narrow.restart(correlation, rng)
        self.wide.restart(correlation, rng)

    def call(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        (total, weight), (wide_total, wide_weight) = self.narrow(tiles), self.wide(tiles)
        return total + 4 * wide_total, weight + 4 * wide_weight
