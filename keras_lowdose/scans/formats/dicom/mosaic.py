"""Siemens mosaics, which hold a volume's slices side by side in one image."""

import math
import warnings
from typing import Any

import numpy as np

from ...geometry import Plane
from .placing import Basis
from .tags import FrameTags, Private, number, numbers

Tile = tuple[slice, slice]
"""The rows and columns of the stored image that hold one slice."""
WHOLE: Tile = (slice(None), slice(None))

_COUNT = Private("SIEMENS MR HEADER", 0x0019, 0x0A, "US")
_CSA_IMAGE_HEADER = Private("SIEMENS CSA HEADER", 0x0029, 0x10, "OB")
_OTHER_TILINGS = {"VFRAME", "GRID", "TILED"}


class UnknownTilingError(Exception):
    """The image holds several slices, but its header does not say where they lie."""


def split_tiles(
    tags: FrameTags, image_type: tuple[str, ...], sheet: Plane
) -> tuple[list[tuple[Tile, Plane]], Basis | None]:
    """The slices of a stored image: one, unless it is a mosaic. And any doubt of their order."""
    if words := _OTHER_TILINGS.intersection(image_type):
        raise UnknownTilingError(f"tiled image ({min(words)})")
    if "MOSAIC" not in image_type:
        return [(WHOLE, sheet)], None
    csa = _csa_fields(tags)
    count = int(number(csa.get("NumberOfImagesInMosaic"), tags.private(_COUNT)))
    if count < 1:
        raise UnknownTilingError("tiled image (a mosaic whose private header was removed)")
    side = math.ceil(math.sqrt(count))
    (rows, spare_rows), (columns, spare_columns) = (divmod(size, side) for size in sheet.shape)
    if spare_rows or spare_columns:
        raise UnknownTilingError(f"tiled image (a mosaic that {count} slices do not divide)")

    # The stated position is that of the whole sheet, centred on the first slice.
    margin_mm = (side - 1) / 2 * (rows * sheet.row_step_mm + columns * sheet.column_step_mm)
    first = Plane(
        sheet.origin_mm + margin_mm,
        sheet.row_step_mm,
        sheet.column_step_mm,
        (rows, columns),
        sheet.thickness_mm,
    )
    gap_mm = abs(number(tags.hint("PixelMeasuresSequence", "SpacingBetweenSlices")))
    step_mm = sheet.normal * (gap_mm or sheet.thickness_mm)
    normal, doubt = numbers(csa.get("SliceNormalVector")), None
    if len(normal) != 3:
        is_transverse = np.abs(sheet.normal).argmax() == 2
        normal, doubt = [0, 0, 1], Basis.FOOT_TO_HEAD if is_transverse else Basis.EITHER_WAY
    if np.dot(normal, step_mm) < 0:
        step_mm = -step_mm
    tiles = []
    for index in range(count):
        top, left = index // side * rows, index % side * columns
        tile = (slice(top, top + rows), slice(left, left + columns))
        tiles.append((tile, first.moved(index * step_mm)))
    return tiles, doubt


def _csa_fields(tags: FrameTags) -> dict[str, Any]:
    header = tags.private(_CSA_IMAGE_HEADER)
    if not header:
        return {}
    with warnings.catch_warnings(action="ignore"):  # the package warns of its other readers
        from nibabel.nicom import csareader
    try:
        return {name: field["items"] for name, field in csareader.read(header)["tags"].items()}
    except Exception:  # anonymisers overwrite it with anything, and the reader has no one kind
        return {}
