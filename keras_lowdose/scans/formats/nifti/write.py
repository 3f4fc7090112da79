"""Write voxels as NIfTI: under a NIfTI source's own header, or under a new one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ...geometry import LPS_TO_RAS
from ...series import Series
from ..names import companions
from ..voxels import Voxels
from .series import NiftiSeries

_MOST_AXES = 7
_CLASSES: dict[tuple[bool, bool], Any] = {
    (False, False): nibabel.Nifti1Image,
    (False, True): nibabel.Nifti1Pair,
    (True, False): nibabel.Nifti2Image,
    (True, True): nibabel.Nifti2Pair,
}
"""By whether the header is NIfTI-2, and whether it has a file of its own."""


def write_nifti(voxels: Voxels, source: Series, path: Path, description: str) -> None:
    if voxels.stored.ndim > _MOST_AXES:
        voxels = replace(
            voxels, stored=voxels.stored.reshape((*voxels.stored.shape[:3], -1), order="F")
        )
    header = source.header if isinstance(source, NiftiSeries) else _new_header(voxels, source)
    kind = _CLASSES[isinstance(header, nibabel.Nifti2Header), bool(companions(path))]
    # Without an affine of its own the image leaves the header's qform, sform and codes alone.
    image = kind(voxels.stored, None, header, dtype=voxels.stored.dtype)
    image.header["pixdim"] = header["pixdim"]
    image.header.set_slope_inter(voxels.slope, voxels.intercept)
    image.header["descrip"] = description.encode()[:79]
    # By name, because nibabel would change the case of a suffix such as .Nii.
    files = sorted([path, *companions(path)], key=lambda file: file.name.lower())
    names = {"header": str(files[0]), "image": str(files[-1])}
    image.to_file_map(kind.make_file_map(names))


def _new_header(voxels: Voxels, source: Series) -> Any:
    header: Any = nibabel.Nifti1Header()
    affine = LPS_TO_RAS @ voxels.affine_mm
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    # A qform cannot hold the shear of a tilted gantry, and a wrong one is worse than none.
    is_sheared = np.abs(axes.T @ axes - np.eye(3)).max() > 1e-4
    header.set_sform(affine, "scanner" if source.has_geometry else "unknown")
    header.set_qform(affine, "scanner" if source.has_geometry and not is_sheared else "unknown")
    has_time = voxels.stored.ndim > 3 and voxels.repetition_s > 0
    header.set_xyzt_units("mm" if source.has_spacing else None, "sec" if has_time else None)
    header["pixdim"][4] = voxels.repetition_s if has_time else 1
    return header
