"""The level of the noise in groups of blocks, from their finest detail where nothing else is.

Anatomy that shows in a fine DCT coefficient shows more in the coarser ones of the same direction,
its parents. Noise in one coefficient is independent of that in another. So weighting coefficients
by how quiet their parents are shuts out anatomy without favouring low draws of the noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...core.types import Array
from .blocks import Blocks, dct_basis
from .model import Correlation

_FINEST, _OFF_AXIS = 0.97, 0.24
"""Coefficients count from this distance from the mean; the finest along one axis is at 1."""
_PARENT_AT, _PARENT_WIDTH = 0.65, 0.28
_QUIET = 0.8
"""Parents that exceed the noise's power by this share of it cut a weight to a quarter."""
NO_ANATOMY = 0.3
"""The activity below which blocks hold next to nothing but noise."""
UNEVEN_ACTIVITY = 1.3
"""What uneven noise alone may add to the activity of blocks that are pooled from everywhere."""
MOST_TEXTURE = 1.6
_ROUNDS = 6
_EDGE = 12.0
_ALL_QUIET = 0.85
"""The mean weight under noise alone."""
_WHITE, _MANY_BLOCKS = 0.12, 200
_LOWER_QUARTILE = 0.655
"""Of the mean power of nine coefficients of noise."""


@dataclass(frozen=True, eq=False)
class Levels:
    """Each has one value for each group, but for `weight`, which has one for each block.

    `deviation` is the standard deviation of a voxel's noise, and `error` the standard error of its
    logarithm. `activity` is 0 under noise alone, and 1 more for each e-fold by which anatomy has
    thinned out the quiet coefficients.
    """

    deviation: Array
    error: Array
    activity: Array
    weight: Array
    least_texture: Array | float = 0.0
    most_texture: float = MOST_TEXTURE

    @property
    def texture(self) -> Array:
        """How much of log `deviation` is anatomy all the same, as found on the tuning volumes."""
        return np.clip(
            0.02 * self.activity + 0.014 * self.activity**2, self.least_texture, self.most_texture
        )

    @property
    def without_texture(self) -> Array:
        return self.deviation * np.exp(-self.texture)


@dataclass(frozen=True, eq=False)
class Detail:
    """[block, fine coefficient]. Under noise alone, `power` and `parents` average its variance."""

    power: Array
    parents: Array
    share: Array
    """How much each fine coefficient counts: those in which the noise is weak count little."""
    bends: Array
    """[block, 1]: the power of the coarsest coefficients that shading does not reach."""
    evenness: Array
    overlap: float

    @classmethod
    def of(cls, blocks: Blocks, correlation: Correlation) -> "Detail":
        side, basis = blocks.side, dct_basis(blocks.side)
        gains = np.outer(*(correlation.variances(axis, basis) for axis in (1, 2))).ravel()
        gains = gains.clip(1e-3).astype(np.float32)
        frequency = np.indices((side, side)).reshape(2, -1).T / (side - 1 - blocks.ringing)
        # Ringing and streaks run along the axes, and have no parents.
        fine = np.flatnonzero(
            (np.hypot(*frequency.T) >= _FINEST)
            & (frequency.min(axis=1) > _OFF_AXIS)
            & (frequency.max(axis=1) <= 1)
        )
        distance = np.sum((_PARENT_AT * frequency[fine, None] - frequency) ** 2, axis=2)
        to_parents = np.exp(-distance / (2 * _PARENT_WIDTH**2))
        to_parents[:, 0] = to_parents[np.arange(len(fine)), fine] = 0
        to_parents = (to_parents / (to_parents @ gains)[:, None]).astype(np.float32)
        power = blocks.probe.reshape(len(blocks), -1) ** 2
        share = np.minimum(gains[fine] / np.quantile(gains[fine], 0.75), 1).astype(np.float32)
        is_bend = np.isin(np.indices((side, side)).sum(axis=0).ravel(), (2, 3))
        bends = power[:, is_bend].sum(axis=1, keepdims=True) / gains[is_bend].sum()
        across_slices = 1 + 2 * sum(lag**2 for lag in correlation.by_axis[0])
        overlap = blocks.overlap * across_slices
        return cls(
            power[:, fine] / gains[fine],
            power @ to_parents.T,
            share,
            bends,
            blocks.evenness[:, None],
            overlap,
        )

    def where(self, chosen: Array, other: "Detail") -> "Detail":
        """This in the `chosen` blocks, and `other` in the rest."""
        mixed = {
            name: np.where(chosen[:, None], getattr(self, name), getattr(other, name))
            for name in ("power", "parents", "bends")
        }
        return replace(self, **mixed)

    def over(self, variance: Array) -> "Detail":
        """Divided by one variance for each block."""
        column = variance[:, None].astype(np.float32)
        return replace(
            self,
            power=self.power / column,
            parents=self.parents / column,
            bends=self.bends / column,
        )

    def levels(self, group: Array, groups: int = 0) -> Levels:
        """`group` gives each block a number."""

        def total(values: Array) -> Array:
            return np.bincount(group, values @ self.share, groups) + 1e-30

        everything = total(np.ones_like(self.power))
        # The harmonic mean starts near the quiet blocks, however loud the others are.
        of_blocks = (self.power @ self.share / self.share.sum()).clip(1e-20)
        variance = (np.bincount(group, None, groups) + 1e-30) / (
            np.bincount(group, 1 / of_blocks, groups) + 1e-30
        )
        for _ in range(_ROUNDS):
            noise = variance[group, None].astype(np.float32).clip(1e-20)
            excess = self.parents / noise - 1
            # A sharp edge is nearly as strong in fine coefficients as in their parents.
            plainness = self.evenness / (1 + (self.bends / noise / _EDGE).clip(0, 1e3) ** 3)
            weights = plainness / (1 + (excess.clip(0, 1e4) / _QUIET) ** 2) ** 2
            weight = total(weights)
            variance = total(weights * self.power) / weight
        # Overlapping blocks repeat each other, but where few are quiet those few do not.
        count = weight**2 / total(weights**2)
        count /= np.clip(self.overlap * (weight / everything) ** 0.25, 1, None)
        activity = np.log(_ALL_QUIET / np.clip(weight / everything, 1e-9, _ALL_QUIET))
        error = (2 * count.clip(1e-3)) ** -0.5
        return Levels(np.sqrt(variance), error, activity, weights @ self.share / self.share.sum())


def most_texture(blocks: Blocks) -> float:
    """How much of a log reading can be anatomy at most.

    Where the finest detail is as strong in every block and no longer falls with frequency, it is
    white noise, however strong the smooth anatomy above it.
    """
    power = blocks.probe[:, -3:, -3:].astype(float) ** 2 + 1e-30
    if len(blocks) < _MANY_BLOCKS or blocks.side < 8:
        return MOST_TEXTURE
    of_blocks, corner = power.mean(axis=(1, 2)), power[:, 1:, 1:].mean()
    unevenness = np.log(of_blocks.mean() / np.quantile(of_blocks, 0.25) * _LOWER_QUARTILE)
    slope = np.log(of_blocks.mean() / corner)
    return _WHITE / 2 if max(unevenness, abs(slope)) < _WHITE else MOST_TEXTURE


def typical_activity(of_blocks: Array) -> float:
    """That of the quieter cells, from each block's cell. A few can look quiet by chance."""
    return float(np.quantile(of_blocks, 0.12)) if of_blocks.size else 0.0
