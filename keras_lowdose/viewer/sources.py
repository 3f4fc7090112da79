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
from ..scans.discover import Found, as_volumes, find_series
from ..scans.formats.arrays import ArrayFile, Layout
from ..scans.geometry import Plane
from ..scans.in_memory import as_scan
from ..scans.series import Scan
from .stacks import Stack, stacks_of


def open_side(
    given: Any,
    spacing_mm: Sequence[float] | None,
    progress: Progress,
    *,
    is_result: bool,
    variable: str | None = None,
    mixed: bool = False,
) -> list[Stack]:
    """`spacing_mm` is an array's voxel size. With `mixed`, volume files count among DICOM."""
    if isinstance(given, str | os.PathLike):
        found = find_series(Path(given), mixed=mixed, variable=variable, progress=progress)
        if is_result and found.results:  # a study that holds scans and our results of them
            found = Found([*found.results], [])
        found = as_volumes(found)
        array, *others = found.series
        if (
            isinstance(array, ArrayFile)
            and not others
            and (spacing_mm is not None or not array.own_suffixes)
        ):
            return [_array_stack(array.whole(), array.name, spacing_mm)]
        return [stack for series in found.series for stack in stacks_of(series)]
    scan = as_scan(given)
    if isinstance(scan, Scan):
        return stacks_of(scan.source, list(scan.slices()))
    return [_array_stack(scan, f"`{'after' if is_result else 'before'}`", spacing_mm)]


def _array_stack(array: Array, name: str, spacing_mm: Sequence[float] | None) -> Stack:
    if array.ndim > 2 and array.shape[-1] == 1:  # a Keras model's channel
        array = array[..., 0]
    layout = Layout.of(array, name)
    volumes = layout.to_volumes(array)
    voxel_mm = _voxel_size(spacing_mm, min(array.ndim, 3))
    slice_mm = voxel_mm.pop(layout.slice_axis)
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
    return sizes + [min(sizes)] * (3 - axes)
