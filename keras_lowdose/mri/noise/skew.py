"""The skewness of the noise in flat blocks, which only a magnitude near its floor has."""

from dataclasses import dataclass

import numpy as np

from ...core.types import Array
from .blocks import Blocks, dct_basis, is_slope, without_slopes
from .cells import Cells
from .model import Correlation

_MOST_TEXTURE = 0.15
_STEEP = 3.0
"""A block whose slopes have this many times the noise's power counts half."""
_SEEN = 0.9
"""The share of the true skewness that is left in blocks chosen for being flat."""


@dataclass(frozen=True, eq=False)
class Skew:
    """The mean over blocks, which count by `weight`, and its standard error."""

    measured: float
    error: float
    weight: Array

    @classmethod
    def of(cls, blocks: Blocks, cells: Cells, correlation: Correlation, chosen: Array) -> "Skew":
        side, basis = blocks.side, dct_basis(blocks.side)
        coarse = is_slope(side)
        gains = np.outer(*(correlation.variances(axis, basis) for axis in (1, 2)))
        coefficients = basis @ blocks.pixels @ basis.T
        coefficients /= cells.levels.deviation[cells.group, None, None].astype(np.float32)
        slopes = (coefficients[:, coarse] ** 2 / gains[coarse].clip(0.01))[:, 1:].mean(axis=1)
        is_plain = cells.levels.texture[cells.group] < _MOST_TEXTURE
        weight = (chosen & is_plain & (blocks.evenness > 0.05)) / (1 + (slopes / _STEEP) ** 4)
        if weight.sum() < 4 * blocks.overlap:
            return cls(0.0, np.inf, weight)

        weight /= weight.sum()
        rest = without_slopes(coefficients)
        squares = rest * rest
        second, third = (weight @ x.mean(axis=(1, 2)) for x in (squares, squares * rest))
        kept = gains[~coarse].sum() / gains.sum()
        alike = np.prod([1 + 2 * np.sum(np.abs(lags) ** 3) for lags in correlation.by_axis])
        voxels = side**2 / np.sum(weight**2) / blocks.overlap / alike
        anatomy = max(second / kept - 1, 0)  # it has a skewness of its own, of about 1
        error = np.sqrt(6 / voxels / kept**3 + anatomy**3 + 0.01**2)
        return cls(float(third / (second * kept) ** 1.5), float(error), weight)

    def evidence(self, skew_of_blocks: Array | float) -> float:
        """The log likelihood of blocks that are truly so skewed."""
        expected = _SEEN * np.sum(self.weight * skew_of_blocks)
        error = np.hypot(self.error, 0.1 * self.measured)
        return float(-(((self.measured - expected) / error) ** 2) / 2)
