"""The smooth part of a scan's phase."""

import numpy as np
from scipy import fft, ndimage

from ..core.types import Array

_SMOOTHING_PX = 7.0


def smooth_phase(volume: Array) -> Array:
    """The slowly varying phase of each slice, as complex numbers of length 1.

    Dividing by it moves the anatomy into the real channel and leaves the other almost pure noise.
    """
    _, rows, columns = volume.shape
    spectrum = ndimage.uniform_filter(np.sum(np.abs(fft.fft2(volume)) ** 2, axis=0), 3, mode="wrap")
    down, across = np.unravel_index(spectrum.argmax(), spectrum.shape)
    ramp = np.add.outer(down * np.arange(rows) / rows, across * np.arange(columns) / columns)
    phase = np.exp(2j * np.pi * ramp).astype(np.complex64)
    for _ in range(2):  # the second pass takes up the curvature that the first one blurs
        rest = ndimage.gaussian_filter(
            volume * phase.conj(), _SMOOTHING_PX, axes=(1, 2), truncate=3
        )
        phase = phase * np.exp(1j * np.angle(rest))
    return phase
