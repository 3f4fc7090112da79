"""The lesions of a study, and where they go in a slice."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special

from ...core.types import Array, Image, Spacing
from ..physics import radius_mm
from .observers import eye_template, hotelling_channels

TISSUES = ("soft tissue", "lung")
DIAMETERS_MM = (3, 5, 8)
CONTRASTS_HU = np.array([[-30, -15, -10], [30, 15, 10]])
"""[tissue, diameter]. Each is near the limit of what can be seen, where dose matters most."""
PITCH_MM = 20.0
"""Between sites: one lesion stays outside the next one's window."""

REACH_MM = 15.0
"""From a site to the side of its window."""
_EDGE_SIGMA_MM = 0.5
"""A lesion is no sharper than a scanner would show it."""
_SMOOTHING_MM = 2.0
_SOFT_TISSUE_HU, _LUNG_HU = (-40, 250), (-940, -500)
_CHEST_WALL_MM = 6.0
"""A body's wall is thicker than this, and the shell of a couch, which holds foam, is thinner."""


@dataclass(frozen=True, eq=False)
class Window:
    """The square around a site, at one pixel size.

    `lesions` is [diameter, row, column], of 1 HU. `templates` is [diameter, output, row, column].
    Its outputs are the lesion's own contrast, the eye-filter observer, then the Hotelling channels.
    """

    radius_mm: Image
    lesions: Array
    templates: Array

    def cut(self, image: Image, sites: Array) -> Array:
        """[site, row, column]."""
        shape = self.radius_mm.shape
        padded = np.pad(image, [(side // 2,) for side in shape], mode="edge")
        return sliding_window_view(padded, shape)[sites[:, 0], sites[:, 1]]

    def stamp(self, shape: tuple[int, ...], sites: Array, patches: Array) -> Image:
        """An image of `shape` that holds each of `patches` [site, row, column] at its site."""
        rows, columns = self.radius_mm.shape
        canvas = np.zeros((shape[0] + rows, shape[1] + columns), np.float32)
        for (top, left), patch in zip(sites, patches, strict=True):
            canvas[top : top + rows, left : left + columns] += patch
        return canvas[rows // 2 :, columns // 2 :][: shape[0], : shape[1]]


CONTRAST, EYE, CHANNELS = 0, slice(1, 2), slice(2, None)
"""Places among a window's outputs."""


@lru_cache(maxsize=8)
def window_for(spacing_mm: Spacing) -> Window:
    middle = np.ceil(REACH_MM / np.array(spacing_mm)).astype(int)
    radius = radius_mm(tuple(2 * middle + 1), middle, spacing_mm)
    lesions = [special.ndtr((diameter / 2 - radius) / _EDGE_SIGMA_MM) for diameter in DIAMETERS_MM]
    channels = hotelling_channels(radius)
    templates = [
        [lesion / np.sum(lesion**2), eye_template(lesion, spacing_mm), *channels]
        for lesion in lesions
    ]
    return Window(radius, np.array(lesions), np.array(templates))


def room_mm(hu: Image, spacing_mm: Spacing) -> Array:
    """[tissue, row, column]: how far each of `TISSUES` extends on every side of a pixel."""
    smooth_hu = ndimage.gaussian_filter(hu, _SMOOTHING_MM / np.array(spacing_mm))
    wall_pixels = np.ceil(_CHEST_WALL_MM / np.array(spacing_mm)).astype(int)
    body = ndimage.grey_opening(smooth_hu, wall_pixels) > -300
    soft, lung = (
        (smooth_hu > low) & (smooth_hu < high) for low, high in (_SOFT_TISSUE_HU, _LUNG_HU)
    )
    masks = np.pad([soft, lung & ndimage.binary_fill_holes(body)], [(0, 0), (1, 1), (1, 1)])
    return np.array([ndimage.distance_transform_edt(m, spacing_mm)[1:-1, 1:-1] for m in masks])


def grid_sites(
    allowed: Image, spacing_mm: Spacing, pitch_mm: float, rng: np.random.Generator
) -> Array:
    """[site, 2]: the `allowed` pixels of a randomly shifted square grid."""
    steps = np.ceil(pitch_mm / np.array(spacing_mm)).astype(int)
    top, left = rng.integers(steps)
    return np.argwhere(allowed[top :: steps[0], left :: steps[1]]) * steps + (top, left)
