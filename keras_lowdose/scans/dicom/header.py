"""One DICOM file's header -> the frames it holds, or the reason why it is not a slice."""

import re
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset

from ...core import limits
from ...core.errors import InputError, first_line
from ..files import File
from ..geometry import Plane, Turn, unit

_MODALITY_OF_CLASS = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
_COMPONENTS = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real"}
_COMPONENTS |= {"I": "imaginary", "IMAGINARY": "imaginary"}
_GE_COMPONENTS = {1: "phase", 2: "real", 3: "imaginary"}
_PREAMBLE_BYTES = 128
# An early tag of group 2 or 8, then an explicit VR or a short implicit length.
_BARE_START = re.compile(rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|[\2-\x7e]\0\0\0)")


@dataclass(frozen=True, eq=False)
class Frame:
    """What is kept of each slice between finding a series and reading it."""

    file: File
    number: int
    """Within its file, from 0."""
    plane: Plane
    turn: Turn
    has_geometry: bool
    slope: float
    intercept: float
    instance_number: int
    echo_ms: float
    component: str


@dataclass(frozen=True, eq=False)
class Instance:
    frames: list[Frame]
    modality: str
    series_key: tuple[str, ...]
    series_number: int
    instance_uid: str
    study_uid: str
    patient_id: str
    is_localizer: bool
    has_rescale: bool


def starts_like_dicom(head: bytes) -> bool:
    """The standard's prefix or, in old exports without one, a first element of group 2 or 8."""
    return head[_PREAMBLE_BYTES : _PREAMBLE_BYTES + 4] == b"DICM" or bool(_BARE_START.match(head))


def read_instance(file: File) -> Instance | str:
    """The file's frames, or why it is skipped. A damaged CT or MR file is an error."""
    try:
        with file.open() as stream:
            _check_inflated_size(stream, file)
            dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
            return _describe(dataset, file, bytes_left=file.size - stream.tell())
    except InputError:
        raise
    except Exception as error:  # pydicom raises many kinds on a damaged header
        raise damaged(file, f"has a damaged or cut-short header ({first_line(error)})") from error


def damaged(file: File, fault: str) -> InputError:
    return InputError(f"{file.name} {fault}. Copy the series again.")


def frame_value(dataset: Dataset, number: int, macro: str, keyword: str) -> Any:
    """An attribute from the frame's functional groups, the shared ones, or the top level."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence", [])
    groups = [per_frame[number]] if per_frame else []
    for group in [*groups, *dataset.get("SharedFunctionalGroupsSequence", [])]:
        for item in group.get(macro, []):
            if keyword in item:
                return item.get(keyword)
    return dataset.get(keyword)


def text_values(value: Any) -> list[str]:
    """A multi-valued string attribute as a list; pydicom gives a single value bare."""
    return [value] if isinstance(value, str) else [str(part) for part in value or []]


def _check_inflated_size(stream: BinaryIO, file: File) -> None:
    """pydicom inflates a deflated file in one piece, so its size is found first, in chunks."""
    if uid.DeflatedExplicitVRLittleEndian.encode() in stream.read(1024):
        stream.seek(_PREAMBLE_BYTES + 4)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
            while chunk := stream.read(2**16):
                size += len(inflater.decompress(chunk))
                limits.check_count(file.name, "bytes or more", size, limits.MAX_DICOM_FILE_BYTES)
    stream.seek(0)


def _describe(dataset: Dataset, file: File, bytes_left: int) -> Instance | str:
    sop_class = uid.UID(
        dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID") or ""
    )
    if dataset.preamble is not None and len(dataset) == 0:
        raise damaged(file, "is cut short inside its header")
    if not sop_class:
        return "not a DICOM image"
    if sop_class not in _MODALITY_OF_CLASS:
        return "private DICOM object" if sop_class.name == sop_class else sop_class.name
    if "Rows" not in dataset or "BitsAllocated" not in dataset:
        raise damaged(file, "is cut short inside its header")
    if dataset.get("SamplesPerPixel", 1) != 1 or "MONO" not in dataset.PhotometricInterpretation:
        return "colour picture"
    modality = _MODALITY_OF_CLASS[sop_class]
    image_type = text_values(dataset.get("ImageType"))
    if {"SCREEN SAVE", "CT_SOM5 PROT", "DOSE_INFO"} & set(image_type):
        return "screen capture"
    units = frame_value(dataset, 0, "PixelValueTransformationSequence", "RescaleType") or "HU"
    if modality == "CT" and not units.upper().startswith(("HU", "US", "HOUNS")):
        return f"CT map in {units}, not in HU"

    count = int(dataset.get("NumberOfFrames") or 1)
    _check_pixel_data(dataset, file, count, bytes_left)
    series_uid = str(dataset.get("SeriesInstanceUID") or "")
    stand_ins = ("SeriesNumber", "SeriesDescription", "ConvolutionKernel", "SliceThickness")
    key = [str(dataset.get(name) or "") for name in ("StudyInstanceUID", "PatientID")]
    if not series_uid:
        key += [str(file.relative.parent), *(str(dataset.get(name)) for name in stand_ins)]
    intercept = frame_value(dataset, 0, "PixelValueTransformationSequence", "RescaleIntercept")
    return Instance(
        frames=[_frame(dataset, file, number, modality) for number in range(count)],
        modality=modality,
        series_key=(series_uid, modality, *key),
        series_number=_whole_number(dataset, "SeriesNumber"),
        instance_uid=str(dataset.get("SOPInstanceUID") or ""),
        study_uid=key[0],
        patient_id=key[1],
        is_localizer="LOCALIZER" in image_type,
        has_rescale=intercept is not None,
    )


def _check_pixel_data(dataset: Dataset, file: File, count: int, bytes_left: int) -> None:
    limits.check_matrix(file.name, dataset.Rows, dataset.Columns)
    limits.check_count(file.name, "frames", count, limits.MAX_SLICES)
    expected = count * dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
    limits.check_count(file.name, "bytes", max(expected, file.size), limits.MAX_DICOM_FILE_BYTES)
    syntax = dataset.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    if syntax.is_transfer_syntax and not (syntax.is_compressed or syntax.is_deflated):
        present = max(bytes_left - (8 if syntax.is_implicit_VR else 12), 0)
        if present < expected:
            raise damaged(file, f"is cut short ({present:,} of {expected:,} bytes of pixel data)")


def _whole_number(dataset: Dataset, keyword: str) -> int:
    value = dataset.get(keyword)
    return int(value) if isinstance(value, int | float) else 0


def _frame(dataset: Dataset, file: File, number: int, modality: str) -> Frame:
    def value(macro: str, keyword: str) -> Any:
        return frame_value(dataset, number, macro, keyword)

    position = value("PlanePositionSequence", "ImagePositionPatient")
    cosines = value("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = value("PixelMeasuresSequence", "PixelSpacing")
    thickness = abs(float(value("PixelMeasuresSequence", "SliceThickness") or 1))
    has_geometry = bool(position and cosines and spacing and any(cosines) and all(spacing))
    if not has_geometry:
        position, cosines, spacing = (0, 0, 0), (1, 0, 0, 0, 1, 0), (1, 1)
    across, down = np.array(cosines, float).reshape(2, 3)
    stored = Plane(
        np.array(position, float).reshape(3),
        unit(down) * float(spacing[0]),
        unit(across) * float(spacing[1]),
        (dataset.Rows, dataset.Columns),
        thickness,
    )
    slope = value("PixelValueTransformationSequence", "RescaleSlope")
    slope = 1.0 if slope is None else float(slope)
    intercept = float(value("PixelValueTransformationSequence", "RescaleIntercept") or 0)
    if slope == 0 or not np.isfinite([slope, intercept]).all():
        raise damaged(file, f"has a rescale slope of {slope} and an intercept of {intercept}")
    turn = Turn.of(stored)
    is_mr = modality == "MR"
    echo_ms = is_mr and (value("MREchoSequence", "EffectiveEchoTime") or dataset.get("EchoTime"))
    return Frame(
        file,
        number,
        turn.apply_to_plane(stored),
        turn,
        has_geometry,
        slope,
        intercept,
        _whole_number(dataset, "InstanceNumber"),
        float(echo_ms or 0),
        _component(dataset, number) if is_mr else "magnitude",
    )


def _component(dataset: Dataset, number: int) -> str:
    stated = frame_value(dataset, number, "MRImageFrameTypeSequence", "ComplexImageComponent")
    for word in text_values(stated) or text_values(dataset.get("ImageType"))[2:]:
        if word in _COMPONENTS:
            return _COMPONENTS[word]
    if "GEMS_PARM_01" in dataset.private_creators(0x0043) and 0x0043102F in dataset:
        return _GE_COMPONENTS.get(dataset[0x0043102F].value, "magnitude")
    return "magnitude"
