"""A bare array as a series: which axes hold its volumes and slices, and its .npy file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import InputError, first_line
from ...core.types import Array
from .volume_file import VolumeFile
from .voxels import Voxels

_LEAST_SIDE_PX = 16
"""Shorter axes that are equal are so by chance, and are no square image."""


@dataclass(frozen=True)
class Layout:
    """A square pair of axes at either end is the rows and columns, as in (100, 64, 64).

    Where that leaves a choice, volumes lie on the first or last of four axes, whichever is
    shorter, and slices on the shortest of the others.
    """

    shape: tuple[int, ...]
    axes: tuple[int, int]
    """Of the volumes and the slices, once the array has been given four axes."""

    @classmethod
    def of(cls, array: Array, name: str) -> "Layout":
        if not 2 <= array.ndim <= 4 or array.size == 0 or array.dtype.kind not in "iufc":
            raise InputError(
                f"{name} must be numbers on 2 to 4 axes; got {array.dtype} {array.shape}."
            )
        grid = (*array.shape, 1, 1)[:4]
        if array.ndim == 4 and _volumes_come_first(grid):
            return cls(array.shape, (0, 1 + _slice_axis(grid[1:])))
        return cls(array.shape, (3, _slice_axis(grid[:3])))

    @property
    def slice_axis(self) -> int:
        """Among the three axes of one volume."""
        volumes, slices = self.axes
        return slices - (volumes < slices)

    def to_volumes(self, array: Array) -> Array:
        """[volume, slice, row, column]."""
        return np.moveaxis(array.reshape((*self.shape, 1, 1)[:4]), self.axes, (0, 1))

    def from_volumes(self, volumes: Array, averaged: bool) -> Array:
        """The axes as they came; an average has none for the volumes."""
        grid = np.moveaxis(volumes, (0, 1), self.axes)
        if averaged and len(self.shape) == 4:
            return grid.squeeze(self.axes[0])
        return grid.reshape(self.shape)


def _volumes_come_first(shape: tuple[int, ...]) -> bool:
    starts_square = shape[0] == shape[1] > min(shape[2:])
    ends_square = shape[2] == shape[3] > min(shape[:2])
    return ends_square if starts_square != ends_square else shape[0] < shape[3]


def _slice_axis(shape: tuple[int, ...]) -> int:
    if shape[0] == shape[1] >= _LEAST_SIDE_PX:
        return 2
    if shape[1] == shape[2] >= _LEAST_SIDE_PX:
        return 0
    return min((2, 1, 0), key=shape.__getitem__)


class ArrayFile(VolumeFile):
    """Its voxels are cubes of 1 mm, and lie nowhere. Another kind of file overrides `whole`."""

    has_geometry = False
    layout: Layout

    def whole(self) -> Array:
        return read_npy(self.path)

    def _read_header(self) -> None:
        array = self.whole()
        self.files, self.layout = [self.path], Layout.of(array, self.name)
        self._set_voxels(self._volumes_last(array).shape, array.dtype)
        row, column, across = np.eye(4)[[1, 0, 2]]
        steps = [row, column]
        steps.insert(self.layout.slice_axis, across)
        self.affine_mm = np.column_stack([*steps, np.eye(4)[3]])

    def _load(self) -> Array:
        return self._volumes_last(self.whole())

    def _volumes_last(self, array: Array) -> Array:
        return np.moveaxis(array, self.layout.axes[0], -1) if array.ndim == 4 else array

    def assume_voxel_mm(self, size_mm: float) -> None:
        self.affine_mm[:3, :3] = size_mm * (self.affine_mm[:3, :3] != 0)
        self._lay_out()

    def as_array(self, stored: Array) -> Array:
        """New voxels, with the axes of the file's own array."""
        if stored.ndim == 4:
            stored = np.moveaxis(stored, -1, self.layout.axes[0])
        return np.ascontiguousarray(stored)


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


def write_npy(voxels: Voxels, source: ArrayFile, path: Path) -> None:
    with path.open("wb") as stream:  # given a name, NumPy would add .npy to .NPY
        np.save(stream, source.as_array(voxels.stored))
