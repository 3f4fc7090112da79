"""The noise floor of a magnitude: the non-central χ distribution, which for one coil is Rice's.

Everything here is in units of σ, the noise of one real channel of one coil.
"""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy import ndimage, special

from ...core.types import Array

MOST_COILS = 160
"""Resampling lowers the noise but not the floor, which makes 32 coils look like up to 128."""
_AMPLITUDES = np.concatenate([np.linspace(0, 4, 41), np.geomspace(4.2, 80, 40)])
_TERMS = 3600
_ERROR_OF_MEAN, _NEARBY_PX = 0.25, 9


@dataclass(frozen=True, eq=False)
class Floor:
    """The mean, variance and skewness of the magnitude at each of a range of true amplitudes."""

    means: Array
    variances: Array
    skews: Array

    @property
    def level(self) -> float:
        """The mean where there is no signal."""
        return float(self.means[0])

    def variance_at(self, mean: Array) -> Array:
        return np.interp(mean, self.means, self.variances)

    def skew_at(self, mean: Array) -> Array:
        return np.interp(mean, self.means, self.skews)

    def remove(self, mean: Array) -> Array:
        """The true amplitude under the mean magnitude [..., row, column] that denoising found.

        That mean is a little off, which near the floor would punch black holes into dark tissue.
        So where there is signal nearby, the amplitude bends towards zero and does not hit it.
        """
        excess = np.interp(mean, self.means, self.means**2 - _AMPLITUDES**2).astype(np.float32)
        power = mean.clip(0) ** 2 - excess
        nearby = ndimage.uniform_filter(power * (mean > self.level / 2), _NEARBY_PX, axes=(-2, -1))
        doubt = nearby.clip(0, 2 * self.level * _ERROR_OF_MEAN)
        return np.sqrt((power + np.hypot(power, doubt)) / 2)


@lru_cache(maxsize=64)
def floor_of(coils: float) -> Floor:
    """`coils` is from 1 up. Correlated coils and resampling make it a fraction."""
    coils_and_more = coils + np.arange(_TERMS)
    means, cubes = (_chances() @ _moment_at_floor(order, coils_and_more) for order in (1, 3))
    variances = _AMPLITUDES**2 + 2 * coils - means**2
    thirds = cubes - 3 * means * variances - means**3
    return Floor(means, variances, thirds / variances**1.5)


@cache
def _chances() -> Array:
    """[amplitude, term]: a signal acts as a Poisson number of further coils without any."""
    terms, expected = np.arange(_TERMS), _AMPLITUDES[:, None] ** 2 / 2
    return special.softmax(special.xlogy(terms, expected) - special.gammaln(terms + 1), axis=1)


def _moment_at_floor(order: int, coils: Array) -> Array:
    return 2 ** (order / 2) * special.poch(coils, order / 2)


def coils_with_level(level: float) -> float:
    """The number of coils whose floor lies at `level`, kept within the range that is believed."""
    coils = np.geomspace(1, MOST_COILS, 200)
    return float(np.interp(level, _moment_at_floor(1, coils), coils))


def coils_with_ratio(ratio: float) -> float:
    """The number of coils whose floor has this mean over standard deviation."""
    coils = np.geomspace(1, MOST_COILS, 200)
    means = _moment_at_floor(1, coils)
    return float(np.interp(ratio, means / np.sqrt(2 * coils - means**2), coils))
