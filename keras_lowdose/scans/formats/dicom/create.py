"""DICOM headers for slices that did not come from DICOM."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.valuerep import DSfloat

from ....core.errors import InputError
from ....core.types import Array
from ...geometry import Plane, unit
from ...hounsfield import shows_air
from ...series import Derivation, Series
from ..volume_file import VolumeFile
from .derive import join_series
from .provenance import NewSeries, derivation_code

_PADDING = np.iinfo(np.int16).min
_UNKNOWN = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("Laterality", "PositionReferenceIndicator", "Manufacturer", "KVP"),
)


def check_can_be_ct(source: VolumeFile) -> None:
    """Refuse a volume for which a CT header would have to state something that is not known."""
    first = source.planes[0]
    keep_format = "Write it as NIfTI, NRRD or MetaImage"
    if not source.has_geometry:
        raise InputError(
            f"{source.name} has no orientation, and DICOM would have to invent its left and "
            f"right. {keep_format}, or set its orientation first."
        )
    if abs(unit(first.row_step_mm) @ unit(first.column_step_mm)) > 1e-3:
        raise InputError(
            f"{source.name} has sheared slices, which DICOM cannot hold. {keep_format}."
        )
    if source.modality != "CT" and not shows_air(source):
        raise InputError(
            f"{source.name} has no air near -1000 HU, so it may be MR, and DICOM would call it "
            f"CT. {keep_format}, or pass `assume_hu=True` if it is CT."
        )


def write_ct(
    slices: Iterable[Array], source: Series, paths: Iterator[Path], derivation: Derivation
) -> None:
    """Write CT images in whole HU, in a study of their own. NaN becomes tagged padding."""
    series = NewSeries(derivation)
    for index, values in enumerate(slices):
        dataset = _header(source.planes[index])
        dataset.FrameOfReferenceUID = series.uid_for("frame of reference")
        dataset.InstanceNumber = index + 1
        dataset.AcquisitionNumber = index // (len(source) // source.volumes) + 1
        dataset.DerivationCodeSequence = [derivation_code(derivation)]
        join_series(dataset, series, str(index))

        finite = np.isfinite(values)
        peak = np.abs(values, where=finite, out=np.zeros(values.shape)).max()
        dataset.RescaleSlope = slope = max(int(np.ceil((peak - 1) / 32767)), 1)
        stored = np.where(finite, np.rint(values / slope).clip(_PADDING, 32767), _PADDING)
        dataset.add_new("PixelPaddingValue", "SS", _PADDING)
        dataset.add_new("PixelData", "OW", stored.astype("<i2").tobytes())
        dataset.save_as(next(paths), enforce_file_format=True)


def _decimals(numbers: Iterable[float]) -> list[DSfloat]:
    return [DSfloat(round(float(number), 8) + 0.0, auto_format=True) for number in numbers]


def _header(plane: Plane) -> Dataset:
    dataset = Dataset()
    for keyword in _UNKNOWN:
        setattr(dataset, keyword, None)
    dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    dataset.ImagePositionPatient = _decimals(plane.origin_mm)
    cosines = [*unit(plane.column_step_mm), *unit(plane.row_step_mm)]
    dataset.ImageOrientationPatient = _decimals(cosines)
    dataset.PixelSpacing = _decimals(plane.spacing_mm)
    (dataset.SliceThickness,) = _decimals([plane.thickness_mm])
    dataset.Rows, dataset.Columns = plane.shape
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, 16, 15
    dataset.PixelRepresentation, dataset.RescaleIntercept, dataset.RescaleType = 1, 0, "HU"
    dataset.WindowCenter, dataset.WindowWidth = 40, 400
    return dataset
