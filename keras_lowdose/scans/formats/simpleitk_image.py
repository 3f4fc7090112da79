"""A SimpleITK image in memory as a series, laid out as its file would be."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...core.types import Array
from .itk import image_of_voxels, itk_affine, shape_and_type, voxels_of
from .volume_file import VolumeFile


class SimpleItkSeries(VolumeFile):
    def __init__(self, image: Any) -> None:
        self._image = image
        super().__init__(Path("The image"), Path("The image"), PurePosixPath("image.nrrd"))

    def image_of(self, values: Array) -> Any:
        """A scan's `values`, or one volume's, with the source's origin, spacing and direction."""
        source, voxels = self._image, self.as_stored(values)
        rank = (
            source.GetDimension() if values.shape == self.shape else min(source.GetDimension(), 3)
        )
        voxels = voxels.reshape((*source.GetSize()[:rank], -1), order="F")
        image = image_of_voxels(voxels, is_vector=voxels.shape[-1] > 1)
        image.SetOrigin(source.GetOrigin()[:rank])
        image.SetSpacing(source.GetSpacing()[:rank])
        direction = np.reshape(source.GetDirection(), (source.GetDimension(), -1))
        image.SetDirection(direction[:rank, :rank].ravel().tolist())
        return image

    def _read_header(self) -> None:
        self.files = []
        self._set_voxels(*shape_and_type(self._image, self._image.GetNumberOfComponentsPerPixel()))
        self.affine_mm = itk_affine(self._image)

    def _load(self) -> Array:
        return voxels_of(self._image)
