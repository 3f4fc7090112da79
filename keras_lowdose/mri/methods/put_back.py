"""Find signal in what was removed from a series.

Components of the whole series miss what is local and rare: an activation, a lesion in one volume,
an edge that moved. It then stands out of the removed noise, and is put back.
"""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from ...core.types import Array
from ..noise.model import Correlation
from .channels import from_channels, to_channels
from .patches import by_patches, window_for
from .workers import in_parallel

_SPOT_WIDTHS_PX = (1.0, 2.5)
_SPOT_SCORE = 4.5
"""Standard deviations, which noise reaches in one voxel of 150,000."""
_LEAST_SPREAD = 0.65
_DRAWS, _PAST_THE_EDGE = 200, 1.1
"""A false find brings a whole component of noise back, so the edge is set past that of chance."""
_WORTH_OF_A_FIND = 6.0
"""Against the overlapping patches that hold too little of it to see it."""


def lost_signal(removed: Array, correlation: Correlation) -> Array:
    """The part of `removed` [volume, slice, row, column], in units of σ, that is no noise."""
    channels = to_channels(removed)
    images = channels.reshape(-1, *removed.shape[1:])
    with in_parallel() as each:
        spots = np.stack(list(each(lambda image: _spots(image, correlation), images)))
    lost = spots + _patterns(images - spots, correlation)
    return from_channels(lost.reshape(channels.shape))


def _spots(removed: Array, correlation: Correlation) -> Array:
    """What is too bright or too dark for noise over a few neighbouring voxels of one volume."""
    share, noisy = np.zeros_like(removed), removed != 0
    for width_px in _SPOT_WIDTHS_PX if noisy.any() else ():
        slices, rows, columns = (
            _blur(correlation, axis, size, width_px) for axis, size in enumerate(removed.shape)
        )
        score = np.abs(np.tensordot(slices, rows @ removed @ columns.T, 1))
        # Where less than all the noise was removed, so is less of a spot, and a false one is cheap.
        spread = np.quantile(score[noisy][::5], 0.95) / 1.96
        score /= np.clip(spread, _LEAST_SPREAD, 1) ** 1.5
        if score.max() > _SPOT_SCORE:
            peak = ndimage.maximum_filter(score, 2 * round(width_px) + 1).clip(_SPOT_SCORE)
            is_sure, is_inside = (peak - _SPOT_SCORE).clip(0, 1), (3 * score / peak).clip(0, 1)
            share = np.maximum(share, is_sure * is_inside)
    return share * removed


@lru_cache(maxsize=16)
def _blur(correlation: Correlation, axis: int, size: int, width_px: float) -> Array:
    """A Gaussian filter along one axis, as a matrix that leaves the noise a variance of 1."""
    blur = ndimage.gaussian_filter1d(np.eye(size), width_px, mode="constant")
    return (blur / np.sqrt(correlation.variances(axis, blur))[:, None]).astype(np.float32)


def _patterns(removed: Array, correlation: Correlation) -> Array:
    """The principal components of small patches that are stronger than noise makes them."""
    window = window_for(removed.shape[1])
    noise = correlation.draw((_DRAWS, len(removed), *window), np.random.default_rng(0))
    gram = _gram(noise.reshape(_DRAWS, len(removed), -1))
    edge = _PAST_THE_EDGE * np.quantile(np.linalg.eigvalsh(gram)[:, -1], 0.99)
    notable = max(np.quantile(_strength(gram / edge), 0.9), 1)

    def strong_part(patches: Array) -> tuple[Array, Array]:
        gram, strong = _gram(patches) / edge, np.zeros_like(patches)
        chosen = np.flatnonzero(_strength(gram) > notable)
        variances, vectors = np.linalg.eigh(gram[chosen])
        projection = (vectors * (variances > 1)[:, None]) @ vectors.mT
        is_wide = patches.shape[1] <= patches.shape[2]
        strong[chosen] = projection @ patches[chosen] if is_wide else patches[chosen] @ projection
        weight = np.ones(len(patches), np.float32)
        weight[chosen[variances[:, -1] > 1]] = _WORTH_OF_A_FIND
        return strong, weight

    return by_patches(strong_part, removed)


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
