"""What the user named or passed, opened as stacks."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import limits
from ..core.errors import InputError
from ..core.progress import Progress
from ..core.types import Array
from ..scans.discover import Found, as_volumes, find_series, series_among
from ..scans.files import list_files
from ..scans.formats.arrays import read_npy
from ..scans.geometry import Plane
from ..scans.in_memory import as_scan
from ..scans.series import Scan
from .stacks import Stack, stacks_of


def open_side(
    given: Any, spacing_mm: Sequence[float] | None, progress: Progress, *, is_result: bool
) -> list[Stack]:
    """`spacing_mm` is an array's voxel size."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if path.suffix.lower() == ".npy" and path.is_file():
            return [_array_stack(read_npy(path), str(path), spacing_mm)]
        found = find_series(path, progress=progress)
        found = as_volumes(_results_among(found, path) if is_result else found)
        return [stack for series in found.series for stack in stacks_of(series)]
    scan = as_scan(given)
    if isinstance(scan, Scan):
        return stacks_of(scan.source, list(scan.slices()))
    return [_array_stack(scan, f"`{'after' if is_result else 'before'}`", spacing_mm)]


def _results_among(found: Found, root: Path) -> Found:
    """Of a study that holds scans and our results of them, the results."""
    names = {name for name, reason in found.skipped if reason == "denoised already"}
    if not names:
        return found
    return series_among([file for file in list_files(root) if file.name in names], root, None)


def _array_stack(array: Array, name: str, spacing_mm: Sequence[float] | None) -> Stack:
    if array.ndim > 2 and array.shape[-1] == 1:  # a Keras model's channel
        array = array[..., 0]
    if not 2 <= array.ndim <= 4 or array.size == 0 or array.dtype.kind not in "iufc":
        raise InputError(f"{name} must be numbers on 2 to 4 axes; got {array.dtype} {array.shape}.")
    if array.ndim == 4 and _volumes_come_last(array.shape):
        array = np.moveaxis(array, -1, 0)
    volumes = array.reshape((1,) * (4 - array.ndim) + array.shape)
    voxel_mm = _voxel_size(spacing_mm, min(array.ndim, 3))

    across = _slice_axis(volumes.shape[1:])
    volumes = np.moveaxis(volumes, 1 + across, 1)
    slice_mm = voxel_mm.pop(across)
    _, count, rows, columns = volumes.shape
    limits.check_matrix(name, rows, columns)
    limits.check_count(name, "slices", len(volumes) * count, limits.MAX_SLICES)

    x, y, z = np.eye(3)
    first = Plane(np.zeros(3), voxel_mm[0] * y, voxel_mm[1] * x, (rows, columns), slice_mm)
    planes = [first.moved(index * slice_mm * z) for index in range(count)]
    dtype = np.result_type(array.dtype, np.float64)

    def read(volume: int, index: int) -> Array:
        return np.asarray(volumes[volume, index], dtype)

    return Stack(name, planes, len(volumes), read, False, has_spacing=spacing_mm is not None)


def _volumes_come_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] != shape[-2] and (shape[0] == shape[1] > shape[2] or shape[-1] <= shape[0])


def _slice_axis(shape: tuple[int, ...]) -> int:
    """The first axis, unless another lies beside a square pair or is much shorter."""
    if shape[1] == shape[2]:
        return 0
    if shape[0] == shape[1] > shape[2]:
        return 2
    return int(np.argmin(shape)) if 2 * min(shape) < shape[0] else 0


def _voxel_size(spacing_mm: Sequence[float] | None, axes: int) -> list[float]:
    """Three sizes, of which a single slice's thickness is made up."""
    if spacing_mm is None:
        return [1.0, 1.0, 1.0]
    sizes = np.ravel(spacing_mm).tolist()
    if len(sizes) != axes or not all(
        type(mm) in (int, float) and 0 < mm < math.inf for mm in sizes
    ):
        raise InputError(
            f"`spacing_mm=` takes {axes} sizes above 0, in the order of the array's axes; "
            f"got {spacing_mm}."
        )
    return [min(sizes)] * (3 - axes) + sizes
