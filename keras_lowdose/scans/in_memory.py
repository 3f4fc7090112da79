"""A CT scan or array in memory, taken apart into slices and put together again."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import limits
from ..core.errors import InputError
from ..core.types import Array
from .array_series import ArraySeries
from .formats.nibabel_image import NibabelSeries, is_nibabel_image
from .hounsfield import check_hounsfield
from .io import read
from .series import Derivation, Scan, Series, Slice

_THINNEST_SLICE_PX = 16


def as_scan(given: Any, variable: str | None = None) -> Scan | Array:
    """A path is read, and a nibabel or SimpleITK image loaded. A `Scan` or an array stays."""
    if isinstance(given, str | os.PathLike):
        return read(given, variable=variable)
    if is_nibabel_image(given):
        return Scan.load(NibabelSeries(given))
    if hasattr(given, "GetPixelID"):
        from .formats.simpleitk_image import SimpleItkSeries

        return Scan.load(SimpleItkSeries(given))
    try:
        return given if isinstance(given, Scan) else np.asarray(given)
    except ValueError as error:
        raise InputError("The slices differ in size. Pass them one at a time.") from error


def ct_series(scan: Scan | Array, assume_hu: bool = False) -> Series:
    """`ct_slices` with their geometry."""
    slices = ct_slices(scan, assume_hu)
    return ArraySeries(slices, "The array", scan.source if isinstance(scan, Scan) else None)


def ct_slices(scan: Scan | Array, assume_hu: bool = False) -> list[Slice]:
    """The slices of a CT scan, or of an array [..., row, column] in HU."""
    if isinstance(scan, Scan) and scan.source.modality == "MR":
        raise InputError(f"{scan.source.name} is MR. Use `denoise_mri()`.")
    scan = as_scan(scan)
    values = scan.values if isinstance(scan, Scan) else scan
    if values.ndim < 2 or values.size == 0 or values.dtype.kind not in "iufc":
        raise InputError(f"Expected numbers [..., row, column]; got {values.dtype} {values.shape}.")
    if not isinstance(scan, Scan):
        _check_axis_order(values.shape)
    limits.check_matrix("The array", *values.shape[-2:])
    stack = values.reshape(-1, *values.shape[-2:])
    if not (assume_hu or (isinstance(scan, Scan) and scan.source.has_rescale)):
        check_hounsfield(stack[:: len(stack) // 9 + 1], "The scan")
    if isinstance(scan, Scan):
        return list(scan.slices())
    return [Slice(image, np.zeros(image.shape, bool)) for image in stack]


def gather(slices: Iterable[Array], like: Scan | Array, derivation: Derivation) -> Any:
    """New slices as the same kind of thing that `as_scan` was given, or a path's `Scan`."""
    values: Array = np.empty(np.shape(like.values if isinstance(like, Scan) else like), np.float32)
    for target, image in zip(values.reshape(-1, *values.shape[-2:]), slices, strict=True):
        target[:] = image
    if not isinstance(like, Scan):
        return values
    return as_given(replace(like, values=values, derivation=derivation))


def as_given(scan: Scan) -> Any:
    """A nibabel or SimpleITK image again, if `as_scan` made the scan's source from one."""
    return scan.source.image_of(scan.values) if hasattr(scan.source, "image_of") else scan


def _check_axis_order(shape: tuple[int, ...]) -> None:
    """Refuse a stack whose last two axes are almost surely not its slices' rows and columns."""
    *leading, rows, columns = shape
    if max(leading, default=0) < _THINNEST_SLICE_PX:
        return
    slivers = min(rows, columns) < _THINNEST_SLICE_PX or 4 * columns <= min(leading[-1], rows)
    square_comes_first = shape[0] == shape[1] >= 2 * _THINNEST_SLICE_PX and rows != columns
    if columns == 1:
        fix = "Drop the channel axis with `[..., 0]`"
    elif slivers or square_comes_first:
        fix = "If it is nibabel's [x, y, slice], pass the image itself, or the array's `.T`"
    else:
        return
    raise InputError(
        f"An array is [..., row, column], and {shape} looks like another order. {fix}. "
        f"If these really are slices of {rows} x {columns}, pass them one at a time."
    )
