"""One slice of a DICOM file: where it lies, how it is scaled and what it shows."""

from dataclasses import dataclass

import numpy as np

from ....core.types import Array
from ...files import File, damaged
from ...geometry import Plane, Turn
from ...labels import Label
from .labelling import acquired_at, read_label
from .mosaic import Tile, split_tiles
from .placing import Basis, read_place
from .tags import FrameTags, Private, number, numbers

_PHILIPS_SCALE_SLOPE = Private("Philips MR Imaging DD 001", 0x2005, 0x0E, "FL")


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """What is kept of each slice between finding a series and reading it."""

    file: File
    number: int
    """Within its file, from 0. The slices of a mosaic share one."""
    tile: Tile
    plane: Plane
    turn: Turn
    basis: Basis
    step_mm: Array
    location_mm: float
    is_oriented: bool
    is_sized: bool
    slope: float
    intercept: float
    label: Label
    dimension_indices: tuple[float, ...]
    acquired: str
    instance_number: int

    @property
    def has_geometry(self) -> bool:
        return self.is_oriented and self.is_sized and self.basis is not Basis.EITHER_WAY

    @property
    def name(self) -> str:
        is_one_of_many = self.number or self.dimension_indices
        return f"{self.file.name} (frame {self.number + 1})" if is_one_of_many else self.file.name


def read_frames(tags: FrameTags, file: File, frame_number: int, modality: str) -> list[Frame]:
    """The slices in one stored frame."""
    label, place = read_label(tags, modality), read_place(tags, file, frame_number)
    tiles, doubt = split_tiles(tags, label.image_type, place.plane)
    turn, (slope, intercept) = Turn.of(place.plane), _scale(tags, label, file)
    indices = tuple(numbers(tags.hint("FrameContentSequence", "DimensionIndexValues")))
    acquired, instance = acquired_at(tags), int(number(tags.hint("", "InstanceNumber")))
    return [
        Frame(
            file=file,
            number=frame_number,
            tile=tile,
            plane=turn.apply_to_plane(plane),
            turn=turn,
            basis=doubt or place.basis,
            step_mm=place.step_mm,
            location_mm=number(tags.hint("", "SliceLocation")),
            is_oriented=place.is_oriented,
            is_sized=place.is_sized,
            slope=slope,
            intercept=intercept,
            label=label,
            dimension_indices=indices,
            acquired=acquired,
            instance_number=instance,
        )
        for tile, plane in tiles
    ]


def _scale(tags: FrameTags, label: Label, file: File) -> tuple[float, float]:
    """The slope and intercept that take stored values, or a Modality LUT's, to real ones."""
    if tags.dataset.get("ModalityLUTSequence"):
        return 1.0, 0.0
    slope = tags.get("PixelValueTransformationSequence", "RescaleSlope")
    slope = 1.0 if slope is None else float(slope)
    intercept = float(tags.get("PixelValueTransformationSequence", "RescaleIntercept") or 0)
    if slope == 0 or not np.isfinite([slope, intercept]).all():
        raise damaged(file, f"has a rescale slope of {slope} and an intercept of {intercept}")
    # Philips rescales for display, anew for each image. Only the scale slope makes images
    # comparable, except in a map, whose displayed values are already in its unit.
    scale_slope = 0 if label.map_of else number(tags.private(_PHILIPS_SCALE_SLOPE))
    if scale_slope > 0:
        return 1 / scale_slope, intercept / (slope * scale_slope)
    return slope, intercept
