"""A CT scan or array in memory, taken apart into slices and put together again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..core import limits
from ..core.errors import InputError
from ..core.types import Array
from .hounsfield import check_hounsfield
from .series import Derivation, Scan, Slice

ScanOrArray = TypeVar("ScanOrArray", Scan, Array)


def ct_slices(scan: Scan | Array, assume_hu: bool = False) -> list[Slice]:
    """The slices of a CT scan, or of an array [..., row, column] in HU."""
    if isinstance(scan, Scan) and scan.source.modality == "MR":
        raise InputError(f"{scan.source.name} is MR. Use `denoise_mri`.")
    values = scan.values if isinstance(scan, Scan) else np.asarray(scan)
    if values.ndim < 2 or values.size == 0 or values.dtype.kind not in "iufc":
        raise InputError(f"Expected numbers [..., row, column]; got {values.dtype} {values.shape}.")
    limits.check_matrix("The array", *values.shape[-2:])
    stack = values.reshape(-1, *values.shape[-2:])
    if not (assume_hu or (isinstance(scan, Scan) and scan.source.has_rescale)):
        check_hounsfield(stack[:: len(stack) // 9 + 1], "The scan")
    if isinstance(scan, Scan):
        return list(scan.slices())
    return [Slice(image, np.zeros(image.shape, bool)) for image in stack]


def gather(slices: Iterable[Array], like: ScanOrArray, derivation: Derivation) -> ScanOrArray:
    """New slices as the same kind of thing that `ct_slices` took apart."""
    values: Array = np.empty(np.shape(like.values if isinstance(like, Scan) else like), np.float32)
    for target, image in zip(values.reshape(-1, *values.shape[-2:]), slices, strict=True):
        target[:] = image
    return replace(like, values=values, derivation=derivation) if isinstance(like, Scan) else values
