"""Tell k-space from an image, since denoising it as one would blur the image that it stands for."""

import numpy as np
from scipy import fft

from ..core.errors import InputError
from ..core.types import Array

_MORE_CONCENTRATED = 10.0
_FEW_PIXELS, _PEAKED = 12, 1.6
"""The image of a small vial is concentrated too, but it has a flat top."""
_MOST_SLICES = 32


def refuse_kspace(volumes: Array, name: str) -> None:
    """An image spreads its power over many pixels, and its spectrum gathers it in a few.

    In k-space it is the other way round, and the few lie about the middle or, unshifted, the
    corners. `volumes` are finite, [volume, slice, row, column].
    """
    if not np.iscomplexobj(volumes):
        return
    slices = volumes.reshape(-1, *volumes.shape[2:])
    slices = slices[np.argsort(np.abs(slices).max(axis=(1, 2)))[-_MOST_SLICES:]]
    power, spectrum = (
        np.sum(np.abs(x) ** 2, axis=0, dtype=float) for x in (slices, fft.fft2(slices))
    )
    peak = np.divide(np.unravel_index(power.argmax(), power.shape), power.shape)
    # Partial Fourier moves the middle along one axis.
    is_at_origin = np.abs(peak - np.round(2 * peak) / 2).min() < 0.06
    is_peaked = _area(power) < _FEW_PIXELS or power.max() * _area(power) > _PEAKED * power.sum()
    if is_at_origin and is_peaked and _area(spectrum) > _MORE_CONCENTRATED * _area(power):
        raise InputError(
            f"{name} is k-space, not an image. Reconstruct it first, as with "
            "numpy.fft.ifftn, and denoise the complex image."
        )


def _area(power: Array) -> float:
    """The number of pixels that would hold the same power, spread evenly."""
    return float(power.sum() ** 2 / np.sum(power**2))
