"""Gaussian noise whose level varies smoothly and whose neighbours are correlated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import linalg

from ...core.types import Array

LAGS = (3, 7, 7)
"""How far correlation is followed along slices, rows and columns."""


@dataclass(frozen=True)
class Correlation:
    """Along slices, rows and columns, the correlation at lags 1, 2 and so on.

    It is separable because zero filling and k-space filters act on each axis in turn.
    """

    by_axis: tuple[tuple[float, ...], ...] = ((), (), ())

    @classmethod
    def mean(cls, several: Sequence["Correlation"]) -> "Correlation":
        padded = [
            [np.pad(r, (0, n - len(r))) for r, n in zip(c.by_axis, LAGS, strict=True)]
            for c in several
        ]
        return cls(
            tuple(tuple(np.mean(axis, axis=0).tolist()) for axis in zip(*padded, strict=True))
        )

    @property
    def neighbours(self) -> list[float]:
        return [lags[0] if lags else 0.0 for lags in self.by_axis]

    def root(self, axis: int, size: int) -> Array:
        """A matrix that turns white noise into this noise along one axis."""
        return _covariance_root(self.by_axis[axis], size)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Noise of unit variance, [..., slice, row, column]."""
        noise = rng.standard_normal(shape, np.float32)
        *_, slices, rows, columns = shape
        noise = self.root(1, rows) @ noise @ self.root(2, columns)
        return (self.root(0, slices) @ noise.reshape(*shape[:-2], -1)).reshape(shape)


@lru_cache(maxsize=32)
def _covariance_root(lags: tuple[float, ...], size: int) -> Array:
    values, vectors = linalg.eigh(linalg.toeplitz(np.pad([1, *lags], (0, size))[:size]))
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    return np.asarray(root / np.sqrt(np.mean(np.sum(root**2, axis=1))), np.float32)


@dataclass(frozen=True, eq=False)
class Noise:
    """One volume's noise. `sigma` [slice, row, column] is that of one real channel."""

    sigma: Array
    correlation: Correlation
    source: str
    """Where the level came from, for the user."""
