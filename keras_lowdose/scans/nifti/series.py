"""A NIfTI file as a series of slices in its plane of acquisition."""

import math
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, cast

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

from ...core import limits
from ...core.errors import InputError, first_line
from ...core.types import Array
from ..geometry import LPS_TO_RAS, Plane, Turn
from ..series import Series, Slice

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_BEST_DEFLATE_RATIO = 1032


class NiftiSeries(Series):
    """Only the header is read until a slice is asked for."""

    def __init__(self, path: Path, root: Path, relative: PurePosixPath) -> None:
        self.name, self.root, self.path = str(path), root, path
        self.relative = relative.with_name(nifti_stem(relative.name))
        try:
            self.image = cast(Any, nibabel.load(path))
            affine = LPS_TO_RAS @ self.image.affine
        except Exception as error:  # nibabel, gzip and zlib each have their own kinds
            raise InputError(
                f"{path} is not a readable NIfTI file ({first_line(error)}). Copy it again."
            ) from error
        self._check_header(affine)
        self.slope, self.intercept = self.image.dataobj.slope, self.image.dataobj.inter
        affine[:3] *= _MM_PER_UNIT_CODE.get(int(self.image.header["xyzt_units"]) & 7, 1.0)

        self._grid = (*self.image.shape, 1)[:3]
        self.volumes = math.prod(self.image.shape[3:])
        across = slice_axis(affine[:3, :3], self._grid)
        column, row = (axis for axis in range(3) if axis != across)
        self._axes = (3, across, row, column)
        count, step = self._grid[across], affine[:3, across]
        limits.check_matrix(self.name, self._grid[row], self._grid[column])
        limits.check_count(self.name, "slices", count * self.volumes, limits.MAX_SLICES)

        shape = (self._grid[row], self._grid[column])
        stored = Plane(
            affine[:3, 3], affine[:3, row], affine[:3, column], shape, float(np.linalg.norm(step))
        )
        self._turn = Turn.of(stored)
        first = self._turn.apply_to_plane(stored)
        self._direction = 1 if step @ first.normal > 0 else -1
        stack = [first.moved(k * step) for k in range(count)]
        self.planes = stack[:: self._direction] * self.volumes
        self._stored: Array | None = None

    def as_slices(self, stored: Array) -> Array:
        """A view [volume, slice, row, column] of a Fortran-ordered array in the file's layout."""
        grid = stored.reshape((*self._grid, -1), order="F")
        return self._turn.apply(grid.transpose(self._axes))[:, :: self._direction]

    def stored(self, index: int) -> Array:
        """One slice before scl_slope and scl_inter."""
        if self._stored is None:
            self._stored = self.as_slices(self._load())
        return self._stored[divmod(index, self._stored.shape[1])]

    def read(self, index: int) -> Slice:
        stored = self.stored(index)
        values = stored.astype(np.complex128 if stored.dtype.kind == "c" else np.float64)
        return Slice(values * self.slope + self.intercept, np.zeros(values.shape, bool))

    def release(self) -> None:
        self._stored = None

    def _check_header(self, affine: Array) -> None:
        shape, dtype = self.image.shape, self.image.get_data_dtype()
        if not issubclass(type(self.image), nibabel.Nifti1Image) or dtype.kind not in "iufc":
            raise InputError(f"{self.name} holds colour or surface data, not a scan.")
        if len(shape) < 2 or min(shape) < 1:
            raise InputError(f"{self.name} has the shape {shape}, which is not an image.")
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError(f"{self.name} has an affine that spans no volume. Repair its header.")
        needed = math.prod(shape) * dtype.itemsize
        limits.check_count(self.name, "bytes of voxels", needed, limits.MAX_VOLUME_BYTES)
        ratio = _BEST_DEFLATE_RATIO if self.path.suffix.lower() == ".gz" else 1
        if self.path.stat().st_size * ratio < needed + self.image.dataobj.offset:
            raise InputError(
                f"{self.name} is cut short (its header promises {needed:,} bytes of voxels). "
                "Copy it again."
            )

    def _load(self) -> Array:
        """Read in chunks, to need no second copy, and to the end, so that gzip checks its CRC."""
        stored = np.empty(math.prod(self.image.shape), self.image.get_data_dtype())
        buffer, chunk = memoryview(stored.view(np.uint8).data), 2**22
        try:
            with ImageOpener(str(self.path)) as stream:
                stream.seek(self.image.dataobj.offset)
                starts = range(0, len(buffer), chunk)
                if sum(stream.readinto(buffer[at : at + chunk]) or 0 for at in starts) < len(
                    buffer
                ):
                    raise EOFError("it ends before its last voxel")
                stream.read(chunk)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"{self.name} is damaged or cut short ({first_line(error)}). Copy it again."
            ) from error
        return stored


def nifti_stem(name: str) -> str:
    return name[: name.lower().rindex(".nii")] or name


def slice_axis(axes_mm: Array, shape: tuple[int, ...]) -> int:
    """The voxel axis that runs across the acquired slices; `axes_mm` has one column an axis.

    It depends on the geometry alone, so every way of storing one scan gives the same answer.
    """
    spacing = np.linalg.norm(axes_mm, axis=0)
    axial_first = [int(axis) for axis in np.argsort(-np.abs(axes_mm[2]) / spacing, kind="stable")]
    others = {axis: np.delete(spacing, axis) for axis in axial_first}
    flat = [axis for axis in axial_first if shape[axis] == 1]
    thick = [axis for axis in axial_first if spacing[axis] > 1.5 * others[axis].max()]
    square_pixels = [axis for axis in axial_first if np.ptp(np.log(others[axis])) < 1e-4]
    return (flat or thick or square_pixels or axial_first)[0]
