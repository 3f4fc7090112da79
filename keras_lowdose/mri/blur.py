"""A Gaussian filter as matrix products, which on slices is many times as fast as SciPy's."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from ..core.types import Array


@lru_cache(maxsize=16)
def blur_matrix(size: int, width_px: float) -> Array:
    """Past the ends there is taken to be nothing."""
    return ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), width_px, mode="constant")


def blurred(images: Array, width_px: float, width_in_slices: float = 0) -> Array:
    """`images` are [..., slice, row, column]."""
    slices, rows, columns = images.shape[-3:]
    result = blur_matrix(rows, width_px) @ images @ blur_matrix(columns, width_px)
    if width_in_slices:
        result = blur_matrix(slices, width_in_slices) @ result.reshape(*images.shape[:-2], -1)
    return result.reshape(images.shape)
