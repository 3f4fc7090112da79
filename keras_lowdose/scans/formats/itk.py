"""NRRD and MetaImage, in and out, through SimpleITK."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from ...core.errors import InputError, first_line
from ...core.types import Array
from ..series import Series
from .itk_header import inflated_bytes, read_text_header
from .names import NRRD_SUFFIXES, volume_suffix
from .nrrd_copy import write_under_header
from .volume_file import VolumeFile, unoriented_affine
from .voxels import Voxels

sitk: Any = SimpleITK

_ORIENTING_FIELDS = ("space", "space directions", "transformmatrix", "orientation", "rotation")
_UNORIENTED = "keras_lowdose_no_orientation"
"""ITK always writes an orientation, so this key says that the default one was not known."""
_DESCRIPTION = "keras_lowdose"
_STALE_NOTE = re.compile("ITK_|NRRD_|keras_lowdose|LowdoseSeal")


class ItkSeries(VolumeFile):
    """A NRRD's list axis, which ITK reads as components of a pixel, is the fourth axis."""

    def _read_header(self) -> None:
        self.is_nrrd = volume_suffix(self.path.name) in NRRD_SUFFIXES
        self.text = text = read_text_header(self.path, self.is_nrrd)
        self.files = list(dict.fromkeys([self.path, text.data_file]))
        reader = self._reader()
        try:
            reader.ReadImageInformation()
            sample = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID()))
        except RuntimeError as error:
            raise InputError(f"{self.path} cannot be read ({_cause(error)}).") from error
        if "color" in text.fields.get("kinds", "").lower():
            raise InputError(f"{self.name} holds colour data, not a scan.")
        keys = [key for key in reader.GetMetaDataKeys() if key == _utf8(key)]
        self.notes = {key: _utf8(reader.GetMetaData(key)) for key in keys}
        self.size: tuple[int, ...] = reader.GetSize()
        spacing = np.array(reader.GetSpacing())  # a header may flip an axis here; an image not
        direction = np.reshape(reader.GetDirection(), (len(spacing), -1)) * np.sign(spacing)
        self.frame = reader.GetOrigin(), np.abs(spacing).tolist(), direction.ravel().tolist()
        self.is_vector = sample.ndim > 2
        shape = self.size
        if self.is_vector:
            shape = (*(*shape, 1)[: max(len(shape), 3)], reader.GetNumberOfComponents())
        self._needed = self._set_voxels(shape, sample.dtype)
        self._check_length(text.data_file.stat().st_size - text.start)
        self._place(*map(np.array, self.frame))

    def _place(self, origin: Array, spacing: Array, direction: Array) -> None:
        rank = min(len(self.size), 3)
        axes = direction.reshape(len(self.size), -1) * spacing
        self.affine_mm = np.eye(4)
        self.affine_mm[:rank, :rank], self.affine_mm[:rank, 3] = axes[:rank, :rank], origin[:rank]
        is_default = np.array_equal(axes, np.diag(spacing)) and not origin.any()
        is_stated = any(map(self.text.fields.get, _ORIENTING_FIELDS))
        self.has_geometry = not is_default or (is_stated and _UNORIENTED not in self.notes)
        if not self.has_geometry:
            self.affine_mm = unoriented_affine(np.diag(self.affine_mm))

    @property
    def is_compressed(self) -> bool:
        return self.text.is_set("compresseddata") or "z" in self.text.fields.get("encoding", "")

    def _check_length(self, present: int) -> None:
        fields = self.text.fields
        is_text = "binarydata" in fields and not self.text.is_set("binarydata")
        if self.is_compressed or is_text or fields.get("encoding", "raw").lower() != "raw":
            return
        skipped = fields.get("headersize", "")
        if present < self._needed + (int(skipped) if skipped.isdecimal() else 0):
            raise self.cut_short(f"its header promises {self._needed:,} bytes of voxels")

    def _reader(self) -> Any:
        reader = sitk.ImageFileReader()
        reader.SetImageIO("NrrdImageIO" if self.is_nrrd else "MetaImageIO")
        reader.SetFileName(str(self.path))
        return reader

    def _load(self) -> Array:
        try:
            is_deflated = self.text.is_set("compresseddata")
            if is_deflated and inflated_bytes(self.text, self._needed) < self._needed:
                raise self.cut_short("it ends before its last voxel")
            voxels = sitk.GetArrayFromImage(self._reader().Execute())
        except (RuntimeError, zlib.error) as error:
            raise self.cut_short(_cause(error)) from error
        return np.asfortranarray((np.moveaxis(voxels, -1, 0) if self.is_vector else voxels).T)


def write_itk(voxels: Voxels, source: Series, path: Path, description: str) -> None:
    is_nrrd = volume_suffix(path.name) in NRRD_SUFFIXES
    values = voxels.unscaled()
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "c" and not is_nrrd:
        raise InputError(f"{source.name} is complex, which MetaImage cannot hold. Write NIfTI.")
    own = source if isinstance(source, ItkSeries) and source.is_nrrd == is_nrrd else None
    own = own if own and values.shape == own.stored_shape else None
    if own and is_nrrd and values.dtype.kind != "c":
        write_under_header(values, own.text, path, description, has_list_axis=own.is_vector)
        return
    if own:
        image = _image(values.reshape((*own.size, -1), order="F"), own.is_vector)
        origin, spacing, direction = own.frame
        notes = {key: text for key, text in own.notes.items() if not _STALE_NOTE.match(key)}
    else:
        # NRRD has a list axis for the volumes, and MetaImage a fourth dimension.
        values = values.reshape((*(*values.shape, 1)[:3], -1), order="F")
        is_vector = is_nrrd and values.shape[3] > 1 and values.dtype.kind != "c"
        is_4d = values.shape[3] > 1 and not is_vector
        image = _image(values[..., None] if is_4d else values, is_vector)
        origin, spacing, direction = _frame(voxels, source, image.GetDimension())
        notes = {}
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    notes |= {_DESCRIPTION: description} | ({} if source.has_geometry else {_UNORIENTED: "1"})
    for key, text in notes.items():
        image.SetMetaData(key, text)
    compress = bool(own and own.is_compressed and path.suffix in (".nrrd", ".mha"))
    try:
        sitk.WriteImage(image, str(path), compress)
    except RuntimeError as error:
        raise OSError(f"{path.name} could not be written ({_cause(error)})") from error


def _image(values: Array, is_vector: bool) -> Any:
    """`values` is [x, y, ..., component]."""
    ordered = np.moveaxis(values.T, 0, -1) if is_vector else values.T[0]
    return sitk.GetImageFromArray(ordered, isVector=is_vector)


def _frame(voxels: Voxels, source: Series, rank: int) -> tuple[list[float], ...]:
    """Origin, spacing and direction, as ITK takes them."""
    axes = np.eye(rank)
    axes[:3, :3] = voxels.affine_mm[:3, :3]
    spacing = np.linalg.norm(axes, axis=0)
    direction = axes / spacing if source.has_geometry else np.eye(rank)
    spacing[3:] = voxels.repetition_s or 1
    origin = np.append(voxels.affine_mm[:3, 3], 0)[:rank]
    return origin.tolist(), spacing.tolist(), direction.ravel().tolist()


def _utf8(text: str) -> str:
    """SimpleITK hands out bytes that are not UTF-8 as surrogates, and does not take them back."""
    return text.encode(errors="replace").decode()


def _cause(error: Exception) -> str:
    """ITK's messages begin with its source file, and end with the reason."""
    return first_line(ValueError(str(error).strip().rpartition("\n")[2]))
