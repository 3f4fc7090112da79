"""A bare array's axes: which holds the repeats, and which the slices."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError
from ..core.types import Array


@dataclass(frozen=True)
class Layout:
    """Repeats lie on the first or last of four axes, whichever is shorter, and slices on the
    shortest of the others."""

    shape: tuple[int, ...]
    axes: tuple[int, int]
    """Of the repeats and the slices, once the array has been given four axes."""

    @classmethod
    def of(cls, array: Array, name: str) -> "Layout":
        if not 2 <= array.ndim <= 4 or array.dtype.kind not in "iufc":
            raise InputError(
                f"{name} must be numbers on 2 to 4 axes; got {array.dtype} {array.shape}."
            )
        grid = (*array.shape, 1, 1)[:4]
        repeats = 0 if array.ndim == 4 and grid[0] < grid[3] else 3
        slices = min((axis for axis in (3, 2, 1, 0) if axis != repeats), key=grid.__getitem__)
        return cls(array.shape, (repeats, slices))

    def to_volumes(self, array: Array) -> Array:
        """[volume, slice, row, column]."""
        return np.moveaxis(array.reshape((*self.shape, 1, 1)[:4]), self.axes, (0, 1))

    def from_volumes(self, volumes: Array, averaged: bool) -> Array:
        """The axes as they came; an average has none for the repeats."""
        grid = np.moveaxis(volumes, (0, 1), self.axes)
        if averaged and len(self.shape) == 4:
            return grid.squeeze(self.axes[0])
        return grid.reshape(self.shape)
