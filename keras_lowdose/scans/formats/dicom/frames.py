"""One slice of a DICOM file: where it lies, how it is scaled and what it shows."""

from dataclasses import dataclass

import numpy as np

from ...files import File, damaged
from ...geometry import Plane, Turn, unit
from ...labels import Label
from .labelling import acquired_at, read_label
from .mosaic import Tile, split_tiles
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
    has_geometry: bool
    slope: float
    intercept: float
    label: Label
    dimension_indices: tuple[float, ...]
    acquired: str
    instance_number: int

    @property
    def name(self) -> str:
        is_one_of_many = self.number or self.dimension_indices
        return f"{self.file.name} (frame {self.number + 1})" if is_one_of_many else self.file.name


def read_frames(tags: FrameTags, file: File, frame_number: int, modality: str) -> list[Frame]:
    """The slices in one stored frame."""
    label, sheet = read_label(tags, modality), _stored_plane(tags, file)
    has_geometry = sheet is not None
    if sheet is None:
        across, down, _ = np.eye(3)
        sheet = Plane(np.zeros(3), down, across, _shape(tags), _thickness_mm(tags))
    turn, (slope, intercept) = Turn.of(sheet), _scale(tags, label, file)
    indices = tuple(numbers(tags.hint("FrameContentSequence", "DimensionIndexValues")))
    acquired, instance = acquired_at(tags), int(number(tags.hint("", "InstanceNumber")))
    return [
        Frame(
            file=file,
            number=frame_number,
            tile=tile,
            plane=turn.apply_to_plane(plane),
            turn=turn,
            has_geometry=has_geometry,
            slope=slope,
            intercept=intercept,
            label=label,
            dimension_indices=indices,
            acquired=acquired,
            instance_number=instance,
        )
        for tile, plane in split_tiles(tags, label.image_type, sheet)
    ]


def _shape(tags: FrameTags) -> tuple[int, int]:
    return tags.dataset.Rows, tags.dataset.Columns


def _thickness_mm(tags: FrameTags) -> float:
    return abs(number(tags.hint("PixelMeasuresSequence", "SliceThickness"))) or 1.0


def _stored_plane(tags: FrameTags, file: File) -> Plane | None:
    position = tags.get("PlanePositionSequence", "ImagePositionPatient")
    cosines = tags.get("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = tags.get("PixelMeasuresSequence", "PixelSpacing")
    if not (position and cosines and spacing and any(cosines) and all(spacing)):
        return None
    across, down = np.array(cosines, float).reshape(2, 3)
    if not (np.isfinite([*position, *cosines, *spacing]).all() and np.cross(across, down).any()):
        raise damaged(file, "has a position, orientation or pixel spacing that spans no plane")
    return Plane(
        np.array(position, float).reshape(3),
        unit(down) * float(spacing[0]),
        unit(across) * float(spacing[1]),
        _shape(tags),
        _thickness_mm(tags),
    )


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
