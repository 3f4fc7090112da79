"""A smooth map through scattered readings of log σ: a Gaussian process.

The readings choose how much the map may vary and how finely, so even noise gives a flat map.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ...core.types import Array
from .blocks import Blocks

EVEN, BROAD = (0.0, 1.0, 0.0), (0.4, 0.27, 0.0)
_SHAPES = (EVEN, (0.2, 0.5, 1.0), BROAD, (0.3, 0.12, 2.0))
"""The spread of log σ, its reach as a share of the image, and the evidence that this takes."""
_DARK_OFFSETS = ((0.0, 0), (0.7, 20))
"""How far the background's log σ may lie from the tissue's, and the evidence that this takes."""
_LEVEL_SPREAD = 2.0
_FEWEST_SLICES = 32
"""A thinner slab is taken for a part of a volume this deep."""


@dataclass(frozen=True, eq=False)
class Readings:
    """One row each. `position` is [reading, 3] in voxels of a volume of `shape`.

    `error` is each reading's own, whereas `texture` scales one error that they all share. Only
    if `may_differ` is the tissue plain enough to show that its σ is not the background's.
    """

    position: Array
    error: Array
    texture: Array
    is_dark: Array
    may_differ: bool
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Field:
    """A fitted map. `fitted` is its log σ at each reading, and `evidence` a log likelihood."""

    readings: Readings
    reach: float
    level: float
    weights: Array
    dark_offset: float
    fitted: Array
    evidence: float

    def on_grid(self, axes: tuple[Array, ...]) -> Array:
        """The tissue's σ [slice, row, column] at these voxel positions along each axis."""
        slices, rows, columns = (
            _kernel(self.readings, axis, at, self.reach).astype(np.float32)
            for axis, at in enumerate(axes)
        )
        weights = self.weights.astype(np.float32)
        varying = np.stack([(rows * (one * weights)) @ columns.T for one in slices])
        return np.exp(varying + np.float32(self.level))

    def at_blocks(self, blocks: Blocks) -> Array:
        return self.on_grid(blocks.centres)[*blocks.place[:, 1:].T]

    @property
    def of_floor(self) -> Array:
        """The background's log σ at each reading, which is that of the floor in tissue too."""
        return self.fitted + self.dark_offset * ~self.readings.is_dark

    @property
    def is_even(self) -> bool:
        return not self.weights.any()


class Smoother:
    """Fits maps to any values at one set of readings."""

    def __init__(self, readings: Readings, shapes: Sequence[tuple[float, ...]] = _SHAPES) -> None:
        self.readings, self.priors = readings, []
        fixed = _LEVEL_SPREAD**2 + np.outer(readings.texture, readings.texture)
        fixed += np.diag(readings.error**2)
        both_dark = np.outer(readings.is_dark, readings.is_dark)
        for spread, reach, shape_cost in shapes:
            kernels = [_kernel(readings, k, readings.position[:, k], reach) for k in range(3)]
            varying = spread**2 * np.prod(kernels, axis=0)
            for offset, offset_cost in _DARK_OFFSETS[: 1 + readings.may_differ]:
                factor = linalg.cho_factor(fixed + varying + offset**2 * both_dark)
                cost = shape_cost + offset_cost + np.log(np.diagonal(factor[0])).sum()
                self.priors.append((factor, cost, varying, spread, reach, offset))

    def fit(self, log_sigma: Array) -> Field:
        centre = np.median(log_sigma)
        fields = []
        for factor, cost, varying, spread, reach, offset in self.priors:
            pull = linalg.cho_solve(factor, log_sigma - centre, check_finite=False)
            level = centre + _LEVEL_SPREAD**2 * pull.sum()
            dark_offset = offset**2 * pull[self.readings.is_dark].sum()
            fitted = level + varying @ pull + dark_offset * self.readings.is_dark
            evidence = -pull @ (log_sigma - centre) / 2 - cost
            fields.append(
                Field(self.readings, reach, level, spread**2 * pull, dark_offset, fitted, evidence)
            )
        return max(fields, key=lambda field: field.evidence)


def _kernel(readings: Readings, axis: int, at: Array, reach: float) -> Array:
    extent = readings.shape[axis] if axis else max(readings.shape[0], _FEWEST_SLICES) * 2
    distance = (at[:, None] - readings.position[:, axis]) / (extent * reach)
    return np.exp(-(distance**2) / 2)
