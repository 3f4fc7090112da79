"""Where a stored frame lies, as far as its header says, and what stands in for the rest."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from pydicom.tag import Tag

from ....core.types import Array
from ...files import File, damaged
from ...geometry import Plane, unit
from .tags import FrameTags, has_functional_groups, number, numbers

_OFFSET_LISTS = ("GridFrameOffsetVector", "SliceLocationVector")
_TIMES = ("FrameTime", "FrameTimeVector")


class Basis(Enum):
    """What a slice's place rests on. The value completes a sentence about its series."""

    POSITION = ""
    FRAME_ORDER = "has no position for each frame, so they are taken to follow its normal"
    SLICE_LOCATION = "has no positions that differ, so Slice Location is taken to follow its normal"
    INSTANCE_NUMBER = "has no positions, so its slices are taken to follow its normal by number"
    FOOT_TO_HEAD = "is a mosaic without its slice normal, so it is taken to run from foot to head"
    EITHER_WAY = (
        "is a mosaic whose slice normal (in group 0029) was removed, so its slices could run "
        "either way, and a volume could be mirrored"
    )


@dataclass(frozen=True, eq=False)
class Place:
    """Without a stated orientation `plane` is axial, and without a stated size 1 mm stands in."""

    plane: Plane
    basis: Basis
    step_mm: Array
    """From one slice to the next."""
    is_oriented: bool
    is_sized: bool
    """Whether the size of a voxel is known, across slices too."""


def read_place(tags: FrameTags, file: File, frame_number: int) -> Place:
    position = tags.get("PlanePositionSequence", "ImagePositionPatient")
    cosines = tags.get("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = tags.get("PixelMeasuresSequence", "PixelSpacing")
    is_oriented, has_spacing = bool(cosines and any(cosines)), bool(spacing and all(spacing))
    across, down = np.array(cosines, float).reshape(2, 3) if is_oriented else np.eye(3)[:2]
    row_mm, column_mm = map(float, spacing[:2]) if has_spacing else (1.0, 1.0)
    has_position = bool(position and is_oriented)
    origin_mm = np.array(position, float).reshape(3) if has_position else np.zeros(3)
    is_finite = np.isfinite([*origin_mm, *across, *down, row_mm, column_mm]).all()
    if not (is_finite and np.cross(across, down).any()):
        raise damaged(file, "has a position, orientation or pixel spacing that spans no plane")
    thickness_mm = abs(number(tags.hint("PixelMeasuresSequence", "SliceThickness")))
    shape = tags.dataset.Rows, tags.dataset.Columns
    plane = Plane(
        origin_mm, unit(down) * row_mm, unit(across) * column_mm, shape, thickness_mm or 1.0
    )

    step_mm = number(tags.hint("PixelMeasuresSequence", "SpacingBetweenSlices")) or thickness_mm
    basis, is_spaced = Basis.POSITION, True
    if _holds_loose_slices(tags):
        basis, offsets_mm = Basis.FRAME_ORDER, _listed_offsets_mm(tags)
        offset_mm = offsets_mm[frame_number] if offsets_mm else frame_number * (step_mm or 1)
        plane, is_spaced = plane.moved(offset_mm * plane.normal), bool(offsets_mm or step_mm)
    elif not has_position:
        basis, is_spaced = Basis.INSTANCE_NUMBER, bool(step_mm)
    return Place(
        plane, basis, (step_mm or 1) * plane.normal, is_oriented, has_spacing and is_spaced
    )


def _holds_loose_slices(tags: FrameTags) -> bool:
    """Several frames under a header made for one are slices, unless it says they are times."""
    dataset, count = tags.dataset, int(number(tags.hint("", "NumberOfFrames")))
    if count < 2 or has_functional_groups(dataset):
        return False
    if _listed_offsets_mm(tags):
        return True
    pointers = numbers(tags.hint("", "FrameIncrementPointer"))
    is_timed = any(Tag(keyword) in pointers for keyword in _TIMES)
    is_cine = is_timed and not number(tags.hint("", "SpacingBetweenSlices"))
    return not (is_cine or number(tags.hint("", "NumberOfTemporalPositions")) == count)


def _listed_offsets_mm(tags: FrameTags) -> list[float]:
    """Of each frame from the first, where the header lists them."""
    lists = (numbers(tags.hint("", keyword)) for keyword in _OFFSET_LISTS)
    listed = next((one for one in lists if len(one) == tags.dataset.NumberOfFrames), [])
    return [height_mm - listed[0] for height_mm in listed]
