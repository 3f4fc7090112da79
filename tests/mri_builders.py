"""Small MR scans with a known truth, [slice, row, column]."""

import numpy as np
from builders import phantom
from scipy import fft

TRUTH = 100 * np.pad((phantom(3, (40, 44)) + 1000) / 1040, ((0, 0), (8, 8), (8, 8)))
HEAD = TRUTH > 0
RAMP = np.linspace(-1, 1, TRUTH.shape[-1])
SIGMA = 10.0


def noise(count=None, seed=0, zero_filling=1):
    """Complex, with `SIGMA` in each channel."""
    shape = TRUTH.shape if count is None else (count, *TRUTH.shape)
    rng = np.random.default_rng(seed)
    spectrum = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    rows, columns = (np.abs(fft.fftfreq(side)) <= 0.5 / zero_filling for side in shape[-2:])
    values = fft.ifft2(spectrum * np.outer(rows, columns))
    return (SIGMA * values / values.real.std()).astype(np.complex64)


def error(image, truth=TRUTH):
    """RMS in the head."""
    return np.sqrt(np.mean(np.abs(image - truth)[..., HEAD] ** 2))
