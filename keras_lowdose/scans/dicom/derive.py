"""Turn a source image's header into that of an image derived from it."""

import re
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ...core.staging import STAMP
from ..series import Derivation
from .header import text_values
from .pixels import padding_range

IMPLEMENTATION_UID = uid.UID("2.25.272534955991619502249847988869811438146")

_STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "SmallestImagePixelValueInPlane",
    "LargestImagePixelValueInPlane",
    "HistogramSequence",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "EncapsulatedPixelDataValueTotalLength",
    "DigitalSignaturesSequence",
    "MACParametersSequence",
    "InstanceCreatorUID",
    "SourceImageSequence",
    "SourceImageEvidenceSequence",
    "DerivationCodeSequence",
)
_LOSSY_METHODS = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}
_TELL_LATERALITY = ("Laterality", "ImageLaterality", "AnatomicRegionSequence")
_WORD_BYTES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}


def new_uid() -> uid.UID:
    return uid.generate_uid(prefix=None)


@dataclass(frozen=True)
class NewSeries:
    """What all images of one output series share. `study_uid` serves where the source has none."""

    derivation: Derivation
    series_uid: uid.UID = field(default_factory=new_uid)
    study_uid: uid.UID = field(default_factory=new_uid)
    created: datetime = field(default_factory=datetime.now)

    @property
    def text(self) -> str:
        """In printable ASCII, which every DICOM character set holds, without the separator."""
        return re.sub(r"[^ -\[\]-~]", "?", self.derivation.text)[:1024]


def derive(dataset: Dataset, series: NewSeries) -> None:
    """Change a source header, in place, into the derived image's."""
    _keep_marks_of_encoding(dataset)
    for level in ("Class", "Instance"):  # some anonymisers blank these outside the file meta
        if not dataset.get(keyword := f"SOP{level}UID"):
            setattr(dataset, keyword, dataset.file_meta.get(f"MediaStorage{keyword}"))
    for keyword in _STALE:
        dataset.pop(keyword, None)
    for tag in [tag for tag in dataset.keys() if tag.is_private]:  # noqa: SIM118
        # Some vendors keep a thumbnail in a private sequence.
        if dataset.get_item(tag).VR == "SQ" and any("PixelData" in i for i in dataset[tag].value):
            del dataset[tag]
    if "PerFrameFunctionalGroupsSequence" in dataset:
        _derive_frames(dataset, series)
    else:
        dataset.ImageType = ["DERIVED", "SECONDARY", *text_values(dataset.get("ImageType"))[2:]]
        dataset.update(_derivation_item(dataset, series))
        # Unless the body part is known to be unpaired, the standard asks for this, if only empty.
        unspecific = dataset.get("BodyPartExamined") in (None, "", "PARTIALBODY")
        if unspecific and not any(map(dataset.get, _TELL_LATERALITY)):
            dataset.Laterality = None
    dataset.DerivationDescription = series.text
    join_series(dataset, series)


def join_series(dataset: Dataset, series: NewSeries) -> None:
    """Give an image its own identity in the new series."""
    label = series.derivation.label
    described = " ".join(text_values(dataset.get("SeriesDescription")))[: 63 - len(label)]
    dataset.SeriesDescription = f"{described} {label}".strip()
    number = dataset.get("SeriesNumber")
    dataset.SeriesNumber = (int(number) if isinstance(number, int) else 0) % 10**9 + 1000
    dataset.SeriesInstanceUID = series.series_uid
    dataset.StudyInstanceUID = dataset.get("StudyInstanceUID") or series.study_uid
    dataset.SOPInstanceUID = new_uid()
    dataset.InstanceCreationDate = series.created.strftime("%Y%m%d")
    dataset.InstanceCreationTime = series.created.strftime("%H%M%S")

    dataset.preamble = STAMP.encode().ljust(128, b"\0")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.ImplementationClassUID = IMPLEMENTATION_UID
    dataset.file_meta.ImplementationVersionName = "KERAS_LOWDOSE"


def _keep_marks_of_encoding(dataset: Dataset) -> None:
    """Carry over what the source's transfer syntax implied, since ours is another."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _LOSSY_METHODS and not dataset.get("LossyImageCompression"):
        dataset.LossyImageCompression = "01"
        dataset.LossyImageCompressionMethod = _LOSSY_METHODS[syntax]
    if syntax == uid.ExplicitVRBigEndian:
        for element in dataset.iterall():
            if element.VR in _WORD_BYTES and element.value:
                words = np.frombuffer(element.value, f"u{_WORD_BYTES[element.VR]}")
                element.value = words.byteswap().tobytes()
    if limits := padding_range(dataset):
        for keyword in {"PixelPaddingValue", "PixelPaddingRangeLimit"} & set(dataset.dir("Padd")):
            written = dataset.get(keyword)
            if isinstance(written, int):
                value = next(limit for limit in limits if (limit - written) % 2**16 == 0)
                dataset.add_new(keyword, "SS" if dataset.PixelRepresentation else "US", value)


def _code(value: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", meaning
    return item


def _reference(source: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = source.SOPClassUID
    item.ReferencedSOPInstanceUID = source.SOPInstanceUID
    return item


def _derivation_item(source: Dataset, series: NewSeries, frame: int | None = None) -> Dataset:
    item = Dataset()
    item.DerivationDescription = series.text
    item.DerivationCodeSequence = [_code("113087", "Smoothing")]
    if source.get("SOPInstanceUID"):
        reference = _reference(source)
        reference.SpatialLocationsPreserved = "YES"
        reference.PurposeOfReferenceCodeSequence = [
            _code("121322", "Source image for image processing operation")
        ]
        if frame is not None:
            reference.ReferencedFrameNumber = frame
        item.SourceImageSequence = [reference]
    return item


def _derive_frames(dataset: Dataset, series: NewSeries) -> None:
    """In enhanced images the type and the derivation belong to each frame; value 2 is PRIMARY."""
    dataset.ImageType = ["DERIVED", *text_values(dataset.ImageType)[1:]]
    frames = dataset.PerFrameFunctionalGroupsSequence
    for group in [*dataset.get("SharedFunctionalGroupsSequence", []), *frames]:
        group.pop("DerivationImageSequence", None)
        for macro in ("CTImageFrameTypeSequence", "MRImageFrameTypeSequence"):
            for item in group.get(macro, []):
                item.FrameType = ["DERIVED", *text_values(item.FrameType)[1:]]
    for number, group in enumerate(frames, start=1):
        group.DerivationImageSequence = [_derivation_item(dataset, series, number)]
    if dataset.get("ConcatenationUID"):
        for keyword in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
            entropy = [series.series_uid, keyword, dataset.get(keyword, "")]
            setattr(dataset, keyword, uid.generate_uid(entropy_srcs=entropy))
    if all(dataset.get(f"{level}InstanceUID") for level in ("Study", "Series", "SOP")):
        in_series, in_study = Dataset(), Dataset()
        in_series.SeriesInstanceUID = dataset.SeriesInstanceUID
        in_series.ReferencedSOPSequence = [_reference(dataset)]
        in_study.StudyInstanceUID = dataset.StudyInstanceUID
        in_study.ReferencedSeriesSequence = [in_series]
        dataset.SourceImageEvidenceSequence = [in_study]
