"""The items by which a derived image points to its source."""

from pydicom.dataset import Dataset

from .provenance import NewSeries, code, derivation_code


def derivation_item(source: Dataset, series: NewSeries, frame: int | None = None) -> Dataset:
    """`frame` counts from 1, and is for a multi-frame source."""
    item = Dataset()
    item.DerivationDescription = series.text
    item.DerivationCodeSequence = [derivation_code(series.derivation)]
    if source.get("SOPInstanceUID"):
        reference = _reference(source)
        reference.SpatialLocationsPreserved = "YES"
        reference.PurposeOfReferenceCodeSequence = [
            code("121322", "Source image for image processing operation")
        ]
        if frame is not None:
            reference.ReferencedFrameNumber = frame
        item.SourceImageSequence = [reference]
    return item


def evidence_item(source: Dataset) -> Dataset:
    in_series, in_study = Dataset(), Dataset()
    in_series.SeriesInstanceUID = source.SeriesInstanceUID
    in_series.ReferencedSOPSequence = [_reference(source)]
    in_study.StudyInstanceUID = source.StudyInstanceUID
    in_study.ReferencedSeriesSequence = [in_series]
    return in_study


def _reference(source: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = source.SOPClassUID
    item.ReferencedSOPInstanceUID = source.SOPInstanceUID
    return item
