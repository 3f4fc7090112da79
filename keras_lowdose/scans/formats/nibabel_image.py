"""A nibabel image in memory as a series, laid out as its file would be."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...core.types import Array
from ..geometry import LPS_TO_RAS
from .volume_file import VolumeFile, unoriented_affine

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def is_nibabel_image(given: Any) -> bool:
    return hasattr(given, "dataobj") and hasattr(given, "affine")


class NibabelSeries(VolumeFile):
    def __init__(self, image: Any) -> None:
        self._image = image
        path = Path(image.get_filename() or "The image")
        super().__init__(path, path, PurePosixPath("image.nii"))

    def image_of(self, values: Array) -> Any:
        """A scan's `values`, or one volume's, with the source's class, header and affine."""
        voxels = self.as_stored(values)
        image = type(self._image)(voxels, self._image.affine, self._image.header)
        image.set_data_dtype(voxels.dtype)
        return image

    def _read_header(self) -> None:
        header, affine = self._image.header, self._image.affine
        self.files = []
        self._set_voxels(tuple(map(int, self._image.shape)), self._image.get_data_dtype())
        is_nifti = hasattr(header, "get_sform")
        unoriented = is_nifti and not (header["sform_code"] or header["qform_code"])
        self.has_geometry = affine is not None and not unoriented
        if self.has_geometry:
            self.affine_mm = LPS_TO_RAS @ affine
        else:
            self.affine_mm = unoriented_affine(np.array([*header.get_zooms(), 1, 1]))
        if is_nifti:
            self.affine_mm[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)

    def _load(self) -> Array:
        return np.asfortranarray(self._image.dataobj)
