"""NIfTI, as one file or a .hdr/.img pair, and the Analyze pairs that it grew from."""

import math
from pathlib import Path
from typing import Any, cast

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

from ....core.errors import InputError, first_line
from ....core.types import Array
from ...geometry import LPS_TO_RAS
from ..names import companions
from ..volume_file import VolumeFile, spans_a_volume, unoriented_affine

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_SECONDS_PER_UNIT_CODE = {8: 1.0, 16: 1e-3, 24: 1e-6}
_BEST_DEFLATE_RATIO = 1032


class NiftiSeries(VolumeFile):
    header: Any
    """A NIfTI-1 or NIfTI-2 header, also where the file's is Analyze."""

    def _read_header(self) -> None:
        self.files = [self.path, *companions(self.path)]
        if not self.files[-1].is_file():
            raise InputError(f"{self.path} has no {self.files[-1].name} beside it. Copy both.")
        try:
            image = cast(Any, nibabel.load(self.path))
            self.header = _nifti_header(image)
        except Exception as error:  # nibabel, gzip and zlib each have their own kinds
            raise InputError(
                f"{self.path} is not a readable NIfTI file ({first_line(error)}). Copy it again."
            ) from error
        if self.header is None:
            raise InputError(f"{self.name} holds colour or surface data, not a scan.")
        self.slope, self.intercept = image.dataobj.slope, image.dataobj.inter
        self._offset = image.dataobj.offset
        needed = self._set_voxels(image.shape, image.get_data_dtype())
        if _most_bytes_in(self.files[-1]) < needed + self._offset:
            raise self.cut_short(f"its header promises {needed:,} bytes of voxels")

        units = int(self.header["xyzt_units"])
        self.repetition_s = self.header["pixdim"][4] * _SECONDS_PER_UNIT_CODE.get(units & 56, 0)
        self.has_geometry = bool(self.header["sform_code"] or self.header["qform_code"])
        if self.has_geometry:
            self.affine_mm = LPS_TO_RAS @ self.header.get_best_affine()
        else:
            spacing = np.abs(self.header["pixdim"][1:4])
            self.affine_mm = unoriented_affine(np.where(spacing > 0, spacing, 1))
        self.affine_mm[:3] *= _MM_PER_UNIT_CODE.get(units & 7, 1.0)

    def _load(self) -> Array:
        """Read in chunks, to need no second copy, and to the end, so that gzip checks its CRC."""
        stored = np.empty(math.prod(self.stored_shape), self.dtype)
        buffer, chunk = memoryview(stored.view(np.uint8).data), 2**22
        with self.reading(), ImageOpener(str(self.files[-1])) as stream:
            stream.seek(self._offset)
            starts = range(0, len(buffer), chunk)
            filled = sum(stream.readinto(buffer[at : at + chunk]) or 0 for at in starts)
            if filled < len(buffer):
                raise EOFError("it ends before its last voxel")
            stream.read(chunk)
        return stored


def _most_bytes_in(path: Path) -> int:
    return path.stat().st_size * (_BEST_DEFLATE_RATIO if path.suffix.lower() == ".gz" else 1)


def _nifti_header(image: Any) -> Any:
    """The header with only such orientations as are usable; None for other content."""
    if not isinstance(image, nibabel.AnalyzeImage):
        return None
    header = cast(Any, image.header)
    if not isinstance(header, nibabel.Nifti1Header):
        header = nibabel.Nifti1Pair.header_class.from_header(header)
        if Path(cast(str, image.file_map["mat"].filename)).is_file():  # SPM's orientation
            header.set_sform(image.affine, "aligned")
    if header["sform_code"] and not spans_a_volume(header.get_sform()):
        header["sform_code"] = 0
    if not header["sform_code"]:
        header.get_qform(coded=True)  # raises for a quaternion that is no rotation
    return header
