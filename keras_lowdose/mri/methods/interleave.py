"""A finely sampled scan <-> the coarse images that are interleaved in it."""

import numpy as np

from ...core.types import Array


def split(volumes: Array, stride: tuple[int, int]) -> Array:
    """[volume, slice, row, column] -> [volume, offset, slice, row, column]."""
    (count, slices, rows, columns), (down, across) = volumes.shape, stride
    if stride == (1, 1):
        return volumes[:, None]
    whole = np.pad(volumes, [(0, 0), (0, 0), (0, -rows % down), (0, -columns % across)], "edge")
    cells = whole.reshape(count, slices, -1, down, whole.shape[3] // across, across)
    parts = cells.transpose(0, 3, 5, 1, 2, 4)
    return parts.reshape(count, -1, *parts.shape[3:])


def join(parts: Array, stride: tuple[int, int], shape: tuple[int, ...]) -> Array:
    """The inverse of `split`, for volumes of `shape`."""
    cells = parts.reshape(-1, *stride, *parts.shape[2:]).transpose(0, 3, 4, 1, 5, 2)
    whole = cells.reshape(*shape[:2], parts.shape[3] * stride[0], -1)
    return whole[..., : shape[2], : shape[3]]
