"""Find signal in what was removed from a series.

Components of the whole series miss what is local and rare: an activation, a lesion in one volume,
an edge that moved. It then stands out of the removed noise, and is put back.
"""

from functools import lru_cache, partial

import numpy as np
from scipy import ndimage

from ...core.types import Array
from ..blur import blur_matrix
from ..noise.model import Correlation
from .channels import from_channels, to_channels
from .patches import by_patches, window_for
from .workers import in_parallel

_SCORES_BY_WIDTH_PX = {1.0: 4.5, 2.5: 5.2}
"""The standard deviations that make a spot. A wide one that is false brings back more noise."""
_LEAST_SPREAD = 0.65
_MOST_COURSES = 3
_DRAWS, _PAST_THE_EDGE = 200, 1.1
"""A false find brings a whole component of noise back, so the edge is set past that of chance."""
_WORTH_OF_A_FIND = 6.0
"""Against the overlapping patches that hold too little of it to see it."""


def lost_signal(removed: Array, searched: Array, correlation: Correlation) -> Array:
    """The part of `removed` that is no noise, as far as `searched` shows it.

    Both are [volume, slice, row, column], in units of σ.
    """
    images, searched = (to_channels(x).reshape(-1, *x.shape[1:]) for x in (removed, searched))
    outside = 1 - _shares_in_spots(searched, correlation)
    patterns = _patterns(images * outside, searched * outside, correlation)
    left = images * outside - patterns
    if patterns.any():
        # A patch sees only the core of an activation. Along its course, the rim shows too.
        found = patterns.reshape(len(images), -1)
        courses = np.linalg.eigh(found @ found.T)[1][:, -_MOST_COURSES:]
        shares = _shares_in_spots(np.tensordot(courses.T, searched, 1), correlation)
        left -= np.tensordot(courses, shares * np.tensordot(courses.T, left, 1), 1)
    return from_channels((images - left).reshape(-1, *removed.shape))


def _shares_in_spots(images: Array, correlation: Correlation) -> Array:
    with in_parallel() as each:
        return np.stack(list(each(partial(_share_in_spots, correlation=correlation), images)))


def _share_in_spots(removed: Array, correlation: Correlation) -> Array:
    """From 0 to 1: where a few neighbouring voxels are too bright or too dark for noise."""
    share, scores = np.zeros_like(removed), []
    if not removed.any():
        return share
    for width_px in _SCORES_BY_WIDTH_PX:
        slices, rows, columns = (
            _blur(correlation, axis, size, width_px) for axis, size in enumerate(removed.shape)
        )
        scores.append(np.abs(np.tensordot(slices, rows @ removed @ columns.T, 1)))
    # Where less than all the noise was removed, so is less of a spot, and a false one is cheap.
    spread = max(np.quantile(score[removed != 0][::5], 0.95) for score in scores) / 1.96
    for (width_px, least), score in zip(_SCORES_BY_WIDTH_PX.items(), scores, strict=True):
        score /= np.clip(spread, _LEAST_SPREAD, 1) ** 1.5
        if score.max() > least:
            peak = ndimage.maximum_filter(score, 2 * round(width_px) + 1).clip(least)
            is_sure, is_inside = (peak - least).clip(0, 1), (3 * score / peak).clip(0, 1)
            share = np.maximum(share, is_sure * is_inside)
    return share


@lru_cache(maxsize=16)
def _blur(correlation: Correlation, axis: int, size: int, width_px: float) -> Array:
    """A Gaussian filter along one axis, as a matrix that leaves the noise a variance of 1."""
    blur = blur_matrix(size, width_px)
    return (blur / np.sqrt(correlation.variances(axis, blur))[:, None]).astype(np.float32)


def _patterns(removed: Array, searched: Array, correlation: Correlation) -> Array:
    """The principal components of small patches that are stronger than noise makes them."""
    window = window_for(removed.shape[1])
    noise = correlation.draw((_DRAWS, len(removed), *window), np.random.default_rng(0))
    gram = _gram(noise.reshape(_DRAWS, len(removed), -1))
    edge = _PAST_THE_EDGE * np.quantile(np.linalg.eigvalsh(gram)[:, -1], 0.99)
    notable = max(np.quantile(_strength(gram / edge), 0.9), 1)

    def strong_part(patches: Array, guides: Array) -> tuple[Array, Array]:
        gram, strong = _gram(guides) / edge, np.zeros_like(patches)
        chosen = np.flatnonzero(_strength(gram) > notable)
        variances, vectors = np.linalg.eigh(gram[chosen])
        projection = (vectors * (variances > 1)[:, None]) @ vectors.mT
        is_wide = patches.shape[1] <= patches.shape[2]
        strong[chosen] = projection @ patches[chosen] if is_wide else patches[chosen] @ projection
        weight = np.ones(len(patches), np.float32)
        weight[chosen[variances[:, -1] > 1]] = _WORTH_OF_A_FIND
        return strong, weight

    return by_patches(strong_part, removed, searched)


def _gram(patches: Array) -> Array:
    """The smaller of the two products of each patch with itself."""
    other = np.ascontiguousarray(patches.mT)
    return patches @ other if patches.shape[1] <= patches.shape[2] else other @ patches


def _strength(gram: Array) -> Array:
    """The sum of the eigenvalues' 16th powers, which finds a large one at a tenth of the cost."""
    power = gram.clip(-4, 4)
    for _ in range(3):
        power = power @ power
    return np.einsum("pij,pij->p", power, power, dtype=float)
