"""The default method: the gated DCT network under the Recorrupted-to-Recorrupted loss.

With M fresh noise like the scan's own, the noise in Y + αM is independent of that in Y − M/α, so
learning one from the other is learning the clean image (Pang, Zheng, Quan and Ji, 2021).
"""

import math
import threading
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ...core.backend import keras, own_keras_settings, tf
from ...core.progress import Progress, tracked
from ...core.types import Array
from ..noise.model import Correlation
from .channels import from_channels, to_channels
from .gated_dct import GatedDctNetwork

_ALPHA = 0.75
_PEAK_RATE = 0.02
_CROP = (5, 16, 16)
_CROPS_PER_STEP = 8
_STEPS, _STEPS_AT_VOXELS = 80, 200_000
_TILE = (18, 40, 40)
_TILES_AT_ONCE = 8
"""Tiles lie on the last axis, so many small ones fill the processor's vectors and fit its cache."""


class _Learner:
    """A network, its optimiser, and their traced step and pass.

    Tracing takes as long as learning from a small scan, and TensorFlow never frees all of a
    graph, so one learner serves every scan of its kind, one at a time.
    """

    def __init__(self, slices: int, channels: int) -> None:
        self.network = GatedDctNetwork(slices, channels)
        self.optimizer = keras.optimizers.Adam(_PEAK_RATE, beta_1=0.8, beta_2=0.95)
        self.optimizer.build(self.network.trainable_variables)
        self.step = tf.function(self._step, autograph=False)
        self.apply = tf.function(self.network.call, autograph=False)
        self.in_use = threading.Lock()

    def restart(self, correlation: Correlation, rng: np.random.Generator) -> None:
        self.network.restart(correlation, rng)
        for variable in self.optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))

    def _step(self, noisier: Any, target: Any, counted: Any, rate: Any) -> None:
        with tf.GradientTape() as tape:
            total, weight = self.network(noisier)
            loss = tf.reduce_mean(counted * tf.square(total / weight - target))
        variables = self.network.trainable_variables
        self.optimizer.learning_rate = rate
        self.optimizer.apply(tape.gradient(loss, variables), variables)


_learner = cache(_Learner)


@own_keras_settings()
def denoise(
    volumes: Array, valid: Array, correlation: Correlation, seed: int, progress: Progress
) -> Array:
    """`volumes` are [volume, slice, row, column] in units of σ; all teach one network."""
    is_complex = np.iscomplexobj(volumes)
    learner, rng = _learner(min(volumes.shape[1], 3), 1 + is_complex), np.random.default_rng(seed)
    with learner.in_use:
        learner.restart(correlation, rng)
        _fit(learner, volumes, valid, correlation, rng, progress)
        each = tracked(volumes, len(volumes), "Denoising", progress)
        return np.stack([_apply(learner, volume) for volume in each])


def _fit(
    learner: _Learner,
    volumes: Array,
    valid: Array,
    correlation: Correlation,
    rng: np.random.Generator,
    progress: Progress,
) -> None:
    _, slices, rows, columns = volumes.shape
    crop = (min(slices, _CROP[0]), *_CROP[1:])
    batch = _CROPS_PER_STEP * (_CROP[0] // crop[0])
    steps = round(_STEPS * np.clip(volumes.size / _STEPS_AT_VOXELS, 0.6, 4) ** 0.5)
    # Crops are drawn where there is anatomy; background needs no learning.
    level = ndimage.uniform_filter(np.abs(volumes) * valid, (1, 1, 9, 9))
    middle = level[:, crop[0] // 2 :][:, : slices - crop[0] + 1, 8 : rows - 7, 8 : columns - 7]
    corners = np.flatnonzero(middle >= min(1.7, np.quantile(middle, 0.9)))
    interior = np.zeros(crop, np.float32)
    interior[:, 2:-2, 2:-2] = 1
    # The network is to be applied to noise of 1 σ, so it is trained on that too.
    scale = np.float32(1 / math.hypot(1, _ALPHA))
    for count in tracked(range(steps), steps, "Learning from the scan", progress):
        chosen = np.unravel_index(rng.choice(corners, batch), middle.shape)

        def crops(array: Array, chosen: Any = chosen) -> Array:
            return sliding_window_view(array, crop, axis=(1, 2, 3))[chosen]

        scan, inside = crops(volumes), crops(valid)
        noise = from_channels(correlation.draw((1 + np.iscomplexobj(volumes), batch, *crop), rng))
        noise = noise * inside
        images = (scan + _ALPHA * noise) * scale, (scan - noise / _ALPHA) * scale, inside * interior
        rate = np.array(_PEAK_RATE * min(1, 2 * (1 - count / steps)), np.float32)
        learner.step(*(np.moveaxis(to_channels(image), 1, -1) for image in images), rate)


def _apply(learner: _Learner, volume: Array) -> Array:
    """Denoise in tiles of one width, which keeps memory flat and the traces few."""
    margins = (int(len(volume) > 2), 4, 4)
    sizes, starts, padding = [], [], []
    for axis, (side, margin, most, overlap) in enumerate(
        zip(volume.shape, margins, _TILE, GatedDctNetwork.OVERLAP, strict=True)
    ):
        reach = side + 2 * margin - overlap
        count = max(math.ceil(reach / (most - overlap)), 1)
        advance = most - overlap if axis else math.ceil(reach / count)
        sizes.append(advance + overlap)
        starts.append([k * advance for k in range(count)])
        padding.append((margin, count * advance + overlap - side - margin))
    padded = to_channels(np.pad(volume, padding, "symmetric"))
    boxes = [
        (slice(None), *(slice(at, at + size) for at, size in zip(corner, sizes, strict=True)))
        for corner in product(*starts)
    ]
    sums = np.zeros((2, *padded.shape), np.float32)
    for first in range(0, len(boxes), _TILES_AT_ONCE):
        tiles = [padded[boxes[(first + k) % len(boxes)]] for k in range(_TILES_AT_ONCE)]
        results = np.array(learner.apply(np.stack(tiles, axis=-1)))
        for k, box in enumerate(boxes[first : first + _TILES_AT_ONCE]):
            sums[:, *box] += results[..., k]
    core = tuple(slice(m, m + side) for m, side in zip(margins, volume.shape, strict=True))
    return from_channels(sums[0] / sums[1])[core]
