"""Grey-scale windows that suit a scan, and what was removed from it.

Each function takes slices [..., row, column] with NaN where nothing was measured.
"""

import numpy as np
import scipy  # its parts load on first use, which `denoise` never makes

from ..core.types import Array
from .hounsfield import AIR_HU, SOFT_TISSUE_WINDOW_HU

Window = tuple[float, float]
"""The values shown as black and as white."""

CT_WINDOWS_HU: dict[str, Window] = {
    "Soft tissue": SOFT_TISSUE_WINDOW_HU,
    "Lung": (-1350.0, 150.0),
    "Bone": (-500.0, 1300.0),
    "Brain": (0.0, 80.0),
}

_LUNG_SHARE = 0.2
"""Of the body: more than the lung bases in a scan of the abdomen."""
_BRAIN_SHARE = 0.25
"""Of the body, as soft tissue that bone encloses: far more than a spinal canal or marrow."""
_WIDTHS_PER_NOISE = 4
"""A window narrower than this many noise SDs shows little but noise."""


def ct_window_name(hu: Array) -> str:
    """The key of `CT_WINDOWS_HU` that shows most of these slices."""
    slices_hu = np.nan_to_num(hu, nan=AIR_HU).reshape(-1, *hu.shape[-2:])
    smooth_hu = scipy.ndimage.uniform_filter(slices_hu, (1, 5, 5))
    body = _filled(smooth_hu > -500)
    soft_tissue = body & (smooth_hu > -150) & (smooth_hu < 150)
    if not soft_tissue.any():
        return "Lung" if np.median(smooth_hu) < 0 else "Bone"
    lung = body & (smooth_hu < -600) & (smooth_hu > -960)
    if lung.sum() > _LUNG_SHARE * body.sum():
        return "Lung"
    brain = _filled(smooth_hu > 150) & soft_tissue
    is_head = brain.sum() > _BRAIN_SHARE * body.sum()
    noise_hu = _spread((slices_hu - smooth_hu)[brain if is_head else soft_tissue])
    for name in ["Brain", "Soft tissue"] if is_head else ["Soft tissue"]:
        if np.ptp(CT_WINDOWS_HU[name]) > _WIDTHS_PER_NOISE * noise_hu:
            return name
    return "Bone"


def full_window(values: Array) -> Window:
    """All but the brightest few pixels, from zero if the values are a magnitude's."""
    shown = values[np.isfinite(values) & (values != 0)]
    if not shown.size:
        return 0.0, 1.0
    low, high = np.quantile(shown, [0.002, 0.998])
    is_magnitude = high > 0 and low > -0.05 * high
    return (0.0, float(high)) if is_magnitude else (float(low), float(max(high, 0)))


def removed_window(removed: Array, inside: Array) -> Window:
    """Three SDs either side of zero, taken from the pixels `inside` the patient."""
    finite = np.isfinite(removed)
    changed = finite & (removed != 0)
    for where in (finite & inside, changed):
        if where.any() and (reach := 1.5 * np.quantile(np.abs(removed[where]), 0.95)):
            reach = float(f"{reach:.2g}")
            return -reach, reach
    return -1.0, 1.0


def inside_ct(hu: Array) -> Array:
    """All but the air, whose noise is clipped."""
    return hu > -900


def _filled(mask: Array) -> Array:
    return np.stack([scipy.ndimage.binary_fill_holes(one) for one in mask])


def _spread(noise: Array) -> float:
    """An SD that edges hardly move."""
    return 1.4826 * float(np.median(np.abs(noise)))
