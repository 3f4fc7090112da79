"""The structures whose contrast a network is asked to keep: one for each probed patch."""

import numpy as np
from scipy import fft

from ..core.types import Image
from ..models.units import HU_PER_UNIT
from ..simulation.structures import disc, log_uniform, speck

PROBED_SHARE = 1 / 3
"""Of each batch. A probed patch passes the network twice."""
_FAINTEST_DISC, _FAINTEST_SPECK = 2.7, 3.7
"""A probe's least height, in units of the noise that is left after averaging under its shape.

So it is as hard to see at any size, kernel and pixel size. For scale, at a quarter dose in 3 mm
slices a 4 mm, 30 HU disc is near 3, and a 1.6 mm, 130 HU speck near 5.
"""
_RANGE = 1.9
_QUIETEST = 0.2 / HU_PER_UNIT
_AIR_BELOW = -960 / HU_PER_UNIT


def random_probe(noisy: Image, target: Image, disc_share: float, rng: np.random.Generator) -> Image:
    """A faint disc or a speck for a square patch in network units. None goes into air."""
    noise, side = noisy - target, len(noisy)
    is_disc = rng.random() < disc_share
    shape = disc(side, rng, 2.2 * 3 ** rng.random() ** 2) if is_disc else _small(side, rng)
    averaged = fft.irfft2(fft.rfft2(noise) * fft.rfft2(shape), noise.shape) / np.sum(shape**2)
    left = averaged.std()
    if left < _QUIETEST or np.average(target, weights=shape) < _AIR_BELOW:
        return np.zeros_like(shape)
    # A shape no larger than the noise's own grain must stand out further to be told from it.
    faintest = np.interp(left / noise.std(), [0.55, 0.95], [_FAINTEST_DISC, _FAINTEST_SPECK])
    height = left * log_uniform(1, _RANGE, rng) * (faintest if is_disc else _FAINTEST_SPECK)
    return shape * height * rng.choice([-1, 1] if is_disc else [-1, 1, 1, 1])


def _small(side: int, rng: np.random.Generator) -> Image:
    return speck(side, rng) if rng.random() < 0.75 else disc(side, rng, rng.uniform(1, 1.8))
