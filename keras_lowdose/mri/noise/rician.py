"""The noise floor of a magnitude image."""

import numpy as np
from scipy import special

from ...core.types import Array

_HIGHEST_SNR = 60.0


def remove_floor(mean_magnitude: Array, sigma: Array) -> Array:
    """The true amplitude whose Rician mean is `mean_magnitude`, which is what denoising finds."""
    snr = np.linspace(0, _HIGHEST_SNR, 1201)
    x = snr**2 / 4
    means = np.sqrt(np.pi / 2) * ((1 + 2 * x) * special.i0e(x) + 2 * x * special.i1e(x))
    excess = np.interp(mean_magnitude / sigma, means, means - snr, right=0)
    return np.maximum(mean_magnitude - sigma * excess.astype(np.float32), 0)
