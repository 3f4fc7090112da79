"""Turn a source image's header into that of an image derived from it."""

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ....core.marks import STAMP
from .enhanced import derive_frames, keep_frames
from .pixels import padding_range
from .provenance import NewSeries, sign
from .references import derivation_item
from .tags import number, text_values
from .verbatim import append_text, verbatim_copy

IMPLEMENTATION_UID = uid.UID("2.25.272534955991619502249847988869811438146")

_STALE = (
    "PixelData",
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
    "DataSetTrailingPadding",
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
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"


def derive(source: Dataset, series: NewSeries, frames: list[int], identity: str) -> Dataset:
    """The header for the stored `frames` of `source`; `identity` sets it apart in its series.

    Values are read from `source`, since pydicom would encode anew what is read from the copy.
    """
    dataset = verbatim_copy(source, signed=bool(source.PixelRepresentation))
    _keep_marks_of_encoding(dataset, source)
    for level in ("Class", "Instance"):  # some anonymisers blank these outside the file meta
        if not source.get(keyword := f"SOP{level}UID"):
            setattr(dataset, keyword, source.file_meta.get(f"MediaStorage{keyword}"))
    for keyword in _STALE:
        dataset.pop(keyword, None)
    for tag in [tag for tag in dataset.keys() if tag.is_private]:  # noqa: SIM118
        if _is_thumbnail(dataset, tag):
            del dataset[tag]
    keep_frames(dataset, frames)
    if "PerFrameFunctionalGroupsSequence" in dataset:
        derive_frames(dataset, series, frames)
    else:
        dataset.ImageType = ["DERIVED", "SECONDARY", *text_values(source.get("ImageType"))[2:]]
        dataset.update(derivation_item(dataset, series))
        # Unless the body part is known to be unpaired, the standard asks for this, if only empty.
        unspecific = source.get("BodyPartExamined") in (None, "", "PARTIALBODY")
        if unspecific and not any(map(source.get, _TELL_LATERALITY)):
            dataset.Laterality = None
    join_series(dataset, series, identity)
    return dataset


def join_series(dataset: Dataset, series: NewSeries, identity: str) -> None:
    """Give an image its own identity in the new series."""
    sign(dataset, series)
    append_text(dataset, "SeriesDescription", series.label)
    dataset.SeriesNumber = int(number(dataset.get("SeriesNumber"))) % 10**9 + 1000
    dataset.SeriesInstanceUID = series.uid_for("series")
    if not dataset.get("StudyInstanceUID"):
        dataset.StudyInstanceUID = series.uid_for("study")
    dataset.SOPInstanceUID = series.uid_for("image", identity)
    dataset.InstanceCreationDate = series.created.strftime("%Y%m%d")
    dataset.InstanceCreationTime = series.created.strftime("%H%M%S")

    dataset.preamble = STAMP.encode().ljust(128, b"\0")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.ImplementationClassUID = IMPLEMENTATION_UID
    dataset.file_meta.ImplementationVersionName = "KERAS_LOWDOSE"


def _is_thumbnail(dataset: Dataset, tag: int) -> bool:
    """Some vendors keep a small copy of the source's pixels in a private sequence."""
    element = dataset.get_item(tag)
    if element.VR != "SQ":
        return False
    if isinstance(element.value, bytes) and _PIXEL_DATA_TAG not in element.value:
        return False  # so that it is not parsed
    return any("PixelData" in item for item in dataset[tag].value)


def _keep_marks_of_encoding(dataset: Dataset, source: Dataset) -> None:
    """Carry over what the source's transfer syntax implied, since ours is another."""
    syntax = source.file_meta.TransferSyntaxUID
    if syntax in _LOSSY_METHODS and not source.get("LossyImageCompression"):
        dataset.LossyImageCompression = "01"
        dataset.LossyImageCompressionMethod = _LOSSY_METHODS[syntax]
    if limits := padding_range(source):
        for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
            written = source.get(keyword)
            if isinstance(written, int):
                value = next(limit for limit in limits if (limit - written) % 2**16 == 0)
                dataset.add_new(keyword, "SS" if source.PixelRepresentation else "US", value)
