"""What changes in the header of an enhanced multi-frame image that is derived from another."""

import numpy as np
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from .provenance import NewSeries
from .references import derivation_item, evidence_item
from .tags import FrameTags, text_values

_FRAME_TYPE_MACROS = (
    "CTImageFrameTypeSequence",
    "MRImageFrameTypeSequence",
    "XRay3DFrameTypeSequence",
)
_CONCATENATION_UIDS = ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource")
_CONCATENATION = (
    *_CONCATENATION_UIDS,
    *("InConcatenationNumber", "InConcatenationTotalNumber", "ConcatenationFrameOffsetNumber"),
)
_OWN_INDICES = {Tag("InStackPositionNumber"), Tag("TemporalPositionIndex")}
"""A dimension on one of these has the attribute's value as its index."""
_SUMMARIES = (
    *("ComplexImageComponent", "AcquisitionContrast", "PixelPresentation"),
    *("VolumetricProperties", "VolumeBasedCalculationTechnique"),
)


def keep_frames(dataset: Dataset, frames: list[int]) -> None:
    """Cut the header down to some of its frames, counted from 0."""
    if len(frames) == int(dataset.get("NumberOfFrames") or 1):
        return
    dataset.NumberOfFrames = len(frames)
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        return
    groups = dataset.PerFrameFunctionalGroupsSequence
    dataset.PerFrameFunctionalGroupsSequence = kept = [groups[number] for number in frames]
    for keyword in _CONCATENATION:
        dataset.pop(keyword, None)
    _renumber_dimensions(dataset, kept)


def _renumber_dimensions(dataset: Dataset, groups: list[Dataset]) -> None:
    """Each dimension counts from 1 without gaps (PS3.3 C.7.6.17.1)."""
    contents = [item for group in groups for item in group.get("FrameContentSequence") or []]
    if not (contents and all(item.get("DimensionIndexValues") for item in contents)):
        return
    dimensions = dataset.get("DimensionIndexSequence") or []
    pointers = {place: item.get("DimensionIndexPointer") for place, item in enumerate(dimensions)}
    indices = np.array([np.atleast_1d(item.DimensionIndexValues) for item in contents])
    for place, column in enumerate(indices.T):
        if pointers.get(place) not in _OWN_INDICES:
            column[:] = np.unique(column, return_inverse=True)[1] + 1
    for item, values in zip(contents, indices, strict=True):
        item.DimensionIndexValues = values.tolist()


def derive_frames(dataset: Dataset, series: NewSeries, frames: list[int]) -> None:
    """The type and the derivation belong to each frame, and value 2 of the type stays PRIMARY."""
    groups = dataset.PerFrameFunctionalGroupsSequence
    for group in [*(dataset.get("SharedFunctionalGroupsSequence") or []), *groups]:
        group.pop("DerivationImageSequence", None)
        for macro in _FRAME_TYPE_MACROS:
            for item in group.get(macro) or []:
                item.FrameType = ["DERIVED", *text_values(item.get("FrameType"))[1:]]
    for number, group in zip(frames, groups, strict=True):
        group.DerivationImageSequence = [derivation_item(dataset, series, number + 1)]
    dataset.ImageType = ["DERIVED", *text_values(dataset.get("ImageType"))[1:]]
    _summarise_frames(dataset)
    if dataset.get("ConcatenationUID"):
        for keyword in _CONCATENATION_UIDS:
            setattr(dataset, keyword, series.uid_for(keyword, dataset.get(keyword)))
    if all(dataset.get(f"{level}InstanceUID") for level in ("Study", "Series", "SOP")):
        dataset.SourceImageEvidenceSequence = [evidence_item(dataset)]


def _summarise_frames(dataset: Dataset) -> None:
    """The top level may say MIXED only where the frames differ (PS3.3 C.8.16.1)."""
    count = len(dataset.PerFrameFunctionalGroupsSequence)
    frames = [FrameTags(dataset, number) for number in range(count)]
    items = [item for tags in frames for macro in _FRAME_TYPE_MACROS for item in tags.items(macro)]
    for keyword in _SUMMARIES:
        values = {item.get(keyword) for item in items}
        if dataset.get(keyword) == "MIXED" and len(values) == 1 and all(values):
            setattr(dataset, keyword, values.pop())
    image_type = text_values(dataset.ImageType)
    for place, word in enumerate(image_type):
        words = {tuple(text_values(item.FrameType)[place : place + 1]) for item in items}
        if word == "MIXED" and len(words) == 1 and all(words):
            (image_type[place],) = words.pop()
    dataset.ImageType = image_type
