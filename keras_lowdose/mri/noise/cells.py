"""Readings of the noise: blocks pooled by where they lie and how bright they are."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.types import Array
from .blocks import Blocks
from .field import BROAD, Readings, Smoother
from .level import MOST_TEXTURE, UNEVEN_ACTIVITY, Detail, Levels, most_texture, typical_activity

_CELL_PX, _MOST_CELLS_ACROSS = 12, 8
_CELL_SLICES, _MOST_CELLS_DEEP = 10, 3
_BLACK = 0.06
"""A share of the brightest tissue."""
_FLATTEST = 30.0
"""Mean over standard deviation in the background of the most coils that are believed."""
_LEAST_ERROR = 0.02
_OUTLIER = 0.35
_BUSY = 4.5
"""The activity up to which tissue is believed to differ from the background in its noise."""
_ALL_BUSY = (6.5, 10.0)
"""Where most of the tissue is this busy, the little that looks quiet is anatomy too."""


@dataclass(frozen=True, eq=False)
class Cells:
    """`group` is each block's cell; the other arrays have one row for each cell."""

    group: Array
    levels: Levels
    readings: Readings
    mean: Array

    @property
    def log_deviation(self) -> Array:
        return np.log(self.levels.without_texture)


def find_tissue(blocks: Blocks) -> Array:
    """All blocks but the background: a dark frame of noise, or whatever is next to black."""
    dark, black = np.zeros((2, len(blocks)), bool)
    brightness = np.abs(blocks.mean)
    for volume in np.unique(blocks.volume):
        own = blocks.volume == volume
        darkest, brightest = np.quantile(brightness[own], [0.05, 0.98])
        black[own] = brightness[own] < _BLACK * brightest
        bright = brightness[own] > max(1.3 * darkest, min(0.2 * brightest, 3 * darkest))
        dark[own] = ~bright & (bright.mean() > 0.03)
    is_noise = brightness < _FLATTEST * blocks.pixels.std(axis=(1, 2))
    is_frame = blocks.lines_the_edge(dark & is_noise)
    return ~(black | dark & is_frame)


def number_cells(blocks: Blocks, in_tissue: Array) -> Array:
    """Each place has up to three cells: the dark blocks, and dimmer and brighter tissue."""
    slices, *plane = blocks.shape[1:]
    counts = [min(-(-slices // _CELL_SLICES), _MOST_CELLS_DEEP)]
    counts += [min(max(side // _CELL_PX, 1), _MOST_CELLS_ACROSS) for side in plane]
    index = (blocks.position * counts / blocks.shape[1:]).astype(int)
    place = np.ravel_multi_index(index.T, counts)
    middle = weighted_means(place, blocks.mean, in_tissue)
    shade = in_tissue * (1 + (blocks.mean > middle[place]))
    return np.unique(3 * place + shade, return_inverse=True)[1]


def read_cells(blocks: Blocks, detail: Detail, in_tissue: Array, least_texture: float) -> Cells:
    """`least_texture` is how much of the tissue's log deviation is known to be anatomy."""
    group = number_cells(blocks, in_tissue)
    levels = detail.levels(group)
    is_dark = weighted_means(group, in_tissue, levels.weight) < 0.5
    # A small cell can look quiet by chance, so none counts as quieter than is usual for its kind.
    of_kinds = np.array(
        [typical_activity(levels.activity[group[in_tissue == kind]]) for kind in (0, 1)]
    )
    of_kinds = np.maximum(
        of_kinds, detail.levels(in_tissue.astype(int), 2).activity - UNEVEN_ACTIVITY
    )
    activity = np.maximum(levels.activity, of_kinds[(~is_dark).astype(int)])
    usual = np.median(levels.activity[group[in_tissue]]) if in_tissue.any() else 0
    least_texture = max(least_texture, np.interp(usual, _ALL_BUSY, (0, MOST_TEXTURE)))
    levels = replace(levels, activity=activity, least_texture=least_texture * ~is_dark)
    levels = replace(levels, most_texture=most_texture(blocks.only(in_tissue)))
    doubt = levels.texture * (0.5 + 3 * levels.texture)

    def means(values: Array) -> Array:
        return weighted_means(group, values, levels.weight)

    readings = Readings(
        position=np.stack([means(along) for along in blocks.position.T], axis=1),
        error=np.sqrt(levels.error**2 + doubt**2 + _LEAST_ERROR**2),
        texture=levels.texture + 0.04 * ~is_dark,
        is_dark=is_dark,
        may_differ=bool(is_dark.any() and of_kinds[1] < _BUSY),
        shape=blocks.shape[1:],
    )
    readings = _without_outliers(readings, np.log(levels.without_texture))
    return Cells(group, levels, readings, means(blocks.mean))


def _without_outliers(readings: Readings, log_deviation: Array) -> Readings:
    """Anatomy only ever adds to a reading, so one far above its neighbours is doubted."""
    excess = log_deviation - Smoother(readings, shapes=(BROAD,)).fit(log_deviation).fitted
    return replace(readings, error=readings.error + 2 * (excess - _OUTLIER).clip(0))


def weighted_means(group: Array, values: Array, weights: Array) -> Array:
    return np.bincount(group, values * weights) / np.bincount(group, weights).clip(1e-300)
