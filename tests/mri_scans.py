"""A made-up MR volume [slice, row, column], and the noise that scanners give it."""

import numpy as np
from scipy import ndimage, signal

_DOWN, _ACROSS = np.broadcast_arrays(*np.ogrid[-1:1:96j, -1:1:96j])
_DISC = np.hypot(_DOWN, _ACROSS) < 0.75
_SHADES = (
    1
    - 0.75 * (np.hypot(_DOWN + 0.3, _ACROSS - 0.2) < 0.27)
    + 0.8 * (np.hypot(_DOWN - 0.3, _ACROSS + 0.1) < 0.25)
)
BODY = np.stack([_DISC] * 4)
CLEAN = ndimage.gaussian_filter(_SHADES, 0.6) * BODY
PHASE = np.exp(1j * (4 * _ACROSS + _DOWN**2))
CENTRE = 1 + 2 * np.exp(-(_DOWN**2 + _ACROSS**2) / 0.25)
"""A profile of σ that is three times higher in the centre."""


def white(seed=0, shape=CLEAN.shape):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary


def magnitude(amplitude, sigma, coils=1, seed=0):
    """The root sum of squares over coils."""
    rng = np.random.default_rng(seed)
    return sigma * np.sqrt(rng.noncentral_chisquare(2 * coils, (amplitude / sigma) ** 2))


def zero_filled(volume, factor):
    for axis in (1, 2):
        volume = signal.resample(volume, round(volume.shape[axis] * factor), axis=axis)
    return volume
