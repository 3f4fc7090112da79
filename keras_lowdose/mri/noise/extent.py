"""Where a scan has noise at all: not in masks, padding, constant backgrounds or saturation."""

import numpy as np
from scipy import ndimage

from ...core.types import Array

_FEWEST_NEGATIVE = 0.05


def noisy_voxels(volumes: Array) -> Array:
    """`volumes` are [volume, slice, row, column]. A lone zero is rounded noise, and counts."""
    fixed = ~np.isfinite(volumes)
    # Signed integers are often 0 by chance, so there only an area of zeros is a mask.
    fixed |= _in_squares(volumes == 0, 4 if is_signed(volumes) else 2)
    same_below, same_beside = (volumes == np.roll(volumes, -1, axis) for axis in (2, 3))
    flat = _in_squares(same_below & same_beside & np.roll(same_below, -1, 3), 2)
    for axis in (2, 3):
        flat |= np.roll(flat, 1, axis)
    # The tips and fringes of such an area have its value too.
    for axis, same in ((2, same_below), (3, same_beside)):
        flat |= same & np.roll(flat, -1, axis) | np.roll(same & flat, 1, axis)
    return ~(fixed | flat)


def is_signed(volumes: Array) -> bool:
    """Real, and negative too often for the undershoot of a resampled magnitude."""
    if np.iscomplexobj(volumes):
        return False
    return bool(np.count_nonzero(volumes < 0) > _FEWEST_NEGATIVE * np.count_nonzero(volumes > 0))


def _in_squares(marked: Array, side: int) -> Array:
    if not marked.any():
        return marked
    return ndimage.grey_opening(marked, (1, 1, side, side))
