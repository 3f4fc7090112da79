"""A bare array: its file, and which of its axes hold the repeats and the slices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import InputError, first_line
from ...core.types import Array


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


def read_npy(path: Path) -> Array:
    """Mapped, so that an array past the limits is refused before it is read."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a whole .npy array of numbers ({first_line(error)}). Save it again."
        ) from error
