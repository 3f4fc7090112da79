"""Write slices as NIfTI: in a NIfTI source's own layout, or with an affine from DICOM geometry."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ...core import limits
from ...core.errors import InputError
from ...core.staging import STAMP
from ...core.types import Array
from ..dicom.series import DicomSeries
from ..geometry import LPS_TO_RAS, even_step_mm, unit
from ..series import Derivation, Series
from .series import NiftiSeries


def write_nifti(
    slices: Iterable[Array], source: Series, path: Path, derivation: Derivation
) -> None:
    if isinstance(source, NiftiSeries):
        image = _like_source(slices, source)
    else:
        assert isinstance(source, DicomSeries)
        image = _from_dicom(slices, source)
    image.header["descrip"] = f"{STAMP} {derivation.label}".encode()
    image.to_filename(path)


def _fits(stored: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind in "fc":
        return True
    return bool(np.iinfo(dtype).min <= stored.min() and stored.max() <= np.iinfo(dtype).max)


def _like_source(slices: Iterable[Array], source: NiftiSeries) -> Any:
    dtype = source.image.get_data_dtype()
    voxels: Array | None = None
    count = 0
    for index, values in enumerate(slices):
        if voxels is None:
            voxels = np.empty(source.image.shape, dtype, order="F")
        stored = (values.astype(np.result_type(values, float)) - source.intercept) / source.slope
        if dtype.kind in "iu":
            stored = np.rint(stored)
        elif (source.slope, source.intercept) != (1, 0):  # undoing the scale can cost a last bit
            stored = np.where(values == source.read(index).values, source.stored(index), stored)
        if not _fits(stored, voxels.dtype):
            voxels = voxels.astype(np.float32, order="F")
        view = source.as_slices(voxels)
        view[divmod(index, view.shape[1])] = stored
        count += 1
    assert voxels is not None
    if count < len(source):  # the volumes were averaged into the first
        voxels = voxels.reshape((*voxels.shape[:3], -1), order="F")[..., 0]
    # Without an affine of its own the image leaves the header's qform, sform and codes alone.
    image = type(source.image)(voxels, None, source.image.header, dtype=voxels.dtype)
    image.header["pixdim"] = source.image.header["pixdim"]
    image.header.set_slope_inter(source.slope, source.intercept)
    return image


def _from_dicom(slices: Iterable[Array], source: DicomSeries) -> Any:
    planes = source.planes[: len(source) // source.volumes]
    step = even_step_mm(planes) if source.has_geometry else None
    if step is None:
        raise InputError(
            f"{source.name} has slices that are unevenly spaced, unlike each other or without a "
            "position, which one NIfTI affine cannot describe. Write it as DICOM (OUT a folder)."
        )
    first = planes[0]
    size = 2 * len(source) * first.shape[0] * first.shape[1]
    limits.check_count(source.name, "bytes of voxels", size, limits.MAX_VOLUME_BYTES)
    whole = all(f.slope.is_integer() and f.intercept.is_integer() for f in source.frames)
    voxels: Array = np.empty((len(source), *first.shape), np.int16 if whole else np.float32)
    count = 0
    for count, values in enumerate(slices, start=1):
        stored = np.rint(values) if whole else values
        if not _fits(stored, voxels.dtype):
            voxels = voxels.astype(np.float32)
        voxels[count - 1] = stored
    voxels = voxels[:count].reshape(-1, len(planes), *first.shape).T

    lps = np.eye(4)
    lps[:3] = np.column_stack([first.column_step_mm, first.row_step_mm, step, first.origin_mm])
    affine = LPS_TO_RAS @ lps
    image: Any = nibabel.Nifti1Image(voxels if count > len(planes) else voxels[..., 0], affine)
    image.set_sform(affine, "scanner")
    # A qform cannot hold the shear of a tilted gantry, and a wrong one is worse than none.
    is_sheared = np.linalg.norm(np.cross(unit(step), first.normal)) > 1e-4
    image.set_qform(affine, "unknown" if is_sheared else "scanner")
    image.header.set_xyzt_units("mm")
    return image
