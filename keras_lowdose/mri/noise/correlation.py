"""Measure how the noise of neighbouring voxels is related, as filters and resampling make it.

Anatomy is correlated too, so what texture could explain is not believed. Noise that is wrongly
taken for white is underrated, which does no harm.
"""

from dataclasses import dataclass

import numpy as np

from ...core.types import Array
from .blocks import Blocks, dct_basis, without_slopes
from .cells import number_cells
from .level import MOST_TEXTURE, NO_ANATOMY, UNEVEN_ACTIVITY, Detail, typical_activity
from .model import Correlation

Lags = tuple[float, ...]

_FROM_TEXTURE = 0.05
"""The correlation that anatomy leaves in white noise, for each unit of activity."""
_TEXTURE_OF_EXCESS, _USUAL_EXCESS = 3.0, 0.15
"""Detail that falls off this much faster than the noise is mostly anatomy, however even."""
_LEAST = 0.05
_PLAIN, _BUSY = 0.7, 4.0
"""Activities: too little anatomy to mislead, and too much to see through."""
_MOST_DOUBT, _MOST_DOUBT_ZERO_FILLED = 1.05, 0.28
"""Activity times correlation, from which anatomy without noise could pass for the tissue's noise.

The ringing of zero filling spreads anatomy evenly, so that it looks less active than it is.
"""
_TEXTURE_OF_DOUBT = 0.2
"""Below that, each unit of the product is taken for this much of the log deviation."""
_MOST_SKEW, _SKEWED_FROM, _TEXTURE_OF_SKEW = 0.2, 1.0, 2.0
"""In large voxels anatomy has as little activity as this. Unlike noise, it is skewed."""
_ROUNDS = 3


@dataclass(frozen=True)
class _Measured:
    """`chance` is how far a correlation may stray by chance. `skew` is that of the detail."""

    by_axis: tuple[Lags, ...]
    activity: float
    chance: float
    skew: float

    @property
    def neighbours(self) -> Array:
        return np.array(Correlation(self.by_axis).neighbours)

    @property
    def doubt(self) -> float:
        return self.activity * float(np.abs(self.neighbours[1:]).max())

    @property
    def is_skewed(self) -> bool:
        return self.activity > _SKEWED_FROM and abs(self.skew) > _MOST_SKEW

    def believed(self, most_doubt: Array | float = np.inf) -> list[Lags]:
        texture, size = _FROM_TEXTURE * self.activity, np.abs(self.neighbours)
        least = np.hypot(texture, self.chance) + _LEAST
        # Filters mostly act on both axes of the plane, whereas texture often favours one.
        is_real = size > least + 0.6 * texture
        is_real[1:] |= size[1:].min() > least
        is_real &= self.activity < np.array([_BUSY / 2, _BUSY, _BUSY])
        is_real &= not self.is_skewed
        is_real[1:] &= self.doubt < most_doubt
        return [
            _weakened(lags, 1 - 0.6 * texture / first) if real else ()
            for lags, real, first in zip(self.by_axis, is_real, size, strict=True)
        ]


@dataclass(frozen=True)
class Correlations:
    """A magnitude's noise is less correlated in its `background` than in its `tissue`.

    `least_texture` is how much of the tissue's log deviation is known to be anatomy.
    """

    tissue: Correlation
    background: Correlation
    least_texture: float

    def thinned(self) -> "Correlations":
        """Those between every second pixel."""
        tissue, background = (
            Correlation((one.by_axis[0], *(lags[1::2] for lags in one.by_axis[1:])))
            for one in (self.tissue, self.background)
        )
        return Correlations(tissue, background, self.least_texture)


def measure_correlations(
    blocks: Blocks, in_tissue: Array, is_complex: bool, is_filled: Array
) -> Correlations:
    """`is_filled` says whether rows and columns were zero-filled."""
    group = number_cells(blocks, in_tissue)
    tissue = _measure(blocks.only(in_tissue), group[in_tissue])
    by_axis = tissue.believed(np.where(is_filled, _MOST_DOUBT_ZERO_FILLED, _MOST_DOUBT))
    in_the_dark = by_axis
    if np.mean(~in_tissue) > 0.1:
        background = _measure(blocks.only(~in_tissue), group[~in_tissue])
        if background.activity < _BUSY / 2:
            in_the_dark = background.believed()
            likely = tissue.neighbours - 0.6 * _FROM_TEXTURE * tissue.activity
            likely *= tissue.doubt < _MOST_DOUBT
            if is_complex or tissue.activity > _PLAIN or tissue.doubt > _MOST_DOUBT_ZERO_FILLED:
                by_axis = list(map(_reconciled, by_axis, likely, in_the_dark))
    if is_complex:  # turning each slice by its own phase blurs only that across slices
        by_axis = in_the_dark = [by_axis[0], *in_the_dark[1:]]
    if blocks.ringing:  # which passes for a negative correlation
        by_axis[1:] = [lags if lags and lags[0] > 0 else () for lags in by_axis[1:]]
    found = Correlation(tuple(by_axis))
    least_texture = _least_texture(tissue, found)
    return Correlations(found, Correlation(tuple(in_the_dark)), least_texture)


def _least_texture(tissue: _Measured, believed: Correlation) -> float:
    """Anatomy shows as a correlation beyond the believed one."""
    excess = tissue.neighbours - believed.neighbours
    shared_by_slices = np.clip(excess[0] - tissue.chance, 0, 0.9)
    signs = (
        -np.log(1 - shared_by_slices) / 2,
        _TEXTURE_OF_EXCESS * (excess[1:].max() - _USUAL_EXCESS) * (tissue.activity > _PLAIN),
        _TEXTURE_OF_DOUBT * tissue.activity * max(believed.neighbours[1:]),
        _TEXTURE_OF_SKEW * abs(tissue.skew) * tissue.is_skewed,
    )
    return float(min(max(signs), MOST_TEXTURE))


def _reconciled(tissue: Lags, neighbour: float, background: Lags) -> Lags:
    """A background has no texture. Its correlation is the tissue's or, where a magnitude was taken
    of correlated noise, the square of that."""
    if not background:
        return tissue if tissue and tissue[0] < np.sqrt(_LEAST / 2) else ()
    if background[0] < 0:
        return background
    first = np.clip(neighbour, background[0], np.sqrt(background[0]))
    return (
        _short((float(first), *background[1:]))
        if not tissue
        else _weakened(tissue, first / tissue[0])
    )


def _measure(blocks: Blocks, group: Array) -> _Measured:
    correlation, together = Correlation(), np.zeros_like(group)
    for _ in range(_ROUNDS):
        detail = Detail.of(blocks, correlation)
        cells = detail.levels(group)
        overall = float(detail.levels(together).activity[0]) - UNEVEN_ACTIVITY
        typical = max(typical_activity(cells.activity[group]), overall)
        # A cell that is all anatomy passes for loud noise, so it takes the level of the clear ones.
        is_clear = (cells.activity < typical + 1.5) & (cells.error < 0.3) & (typical < 2.5)
        usual = detail.levels((~is_clear[group] & is_clear.any()).astype(int)).deviation[0]
        deviation = np.where(is_clear, cells.deviation, np.minimum(cells.deviation, usual))[group]
        pooled = detail.over(deviation**2).levels(together)
        activity, weight = max(float(pooled.activity[0]), overall), pooled.weight
        band = blocks.side - blocks.ringing
        fine = slice(round(0.6 * band), band)
        probe = blocks.probe / deviation[:, None, None].clip(1e-12).astype(np.float32)
        across = _across_slices(blocks, probe[:, fine, fine], weight)
        correlation = Correlation((across, *_in_plane(probe, fine, weight, activity > NO_ANATOMY)))
    samples = weight.sum() ** 2 / np.sum(weight**2).clip(1e-30) / blocks.overlap * 3 * blocks.side
    chance, detail_px = min(2 / np.sqrt(max(samples, 1)), 0.2), without_slopes(blocks.probe)
    second, third = (np.mean(x, axis=(1, 2)) for x in (detail_px**2, detail_px**2 * detail_px))
    skew = weight @ (third / second.clip(1e-20) ** 1.5) / weight.sum().clip(1e-30)
    return _Measured(correlation.by_axis, activity, chance, float(skew))


def _weakened(lags: Lags, share: float) -> Lags:
    weaker = np.array(lags) * share ** np.minimum(np.arange(1, len(lags) + 1), 1 + (share < 1))
    return tuple(weaker.tolist())


def _short(lags: Lags) -> Lags:
    """A filter's correlation dies away about as a bell curve does. A longer tail is anatomy's."""
    steps = np.arange(1, len(lags) + 1)
    return tuple(np.minimum(lags, abs(lags[0]) ** steps**1.7).tolist())


def _in_plane(probe: Array, fine: slice, weight: Array, has_anatomy: bool) -> list[Lags]:
    """The correlation along one axis shows in the fine detail along the other, as anatomy hardly
    does. What anatomy there is, and ringing, lie mostly in the first coefficient."""
    side = probe.shape[-1]
    basis, power = dct_basis(side), np.tensordot(weight, probe**2, 1) / weight.sum().clip(1e-30)
    lags = range(side // 2 + 1 - has_anatomy)
    bands = [np.eye(side, k=lag) * (2 if lag else 1) for lag in lags]
    design = np.stack([np.diagonal(basis @ band @ basis.T) for band in bands], axis=1)
    by_axis = []
    for variances in (power[:, fine].mean(axis=1), power[fine].mean(axis=0)):
        relative = (design / variances.clip(1e-30)[:, None])[int(has_anatomy) :]
        covariances = np.linalg.lstsq(relative, np.ones(len(relative)))[0]
        found = tuple((covariances[1:] / max(covariances[0], 1e-30)).clip(-0.95, 0.95).tolist())
        by_axis.append(_short(found) if has_anatomy else found)
    return by_axis


def _across_slices(blocks: Blocks, corner: Array, weight: Array) -> Lags:
    lags = []
    for lag in range(1, min(4, len(blocks.centres[0]))):
        first, second = blocks.pairs_across_slices(lag)
        both = np.sqrt(weight[first] * weight[second])
        product = both @ np.sum(corner[first] * corner[second], axis=(1, 2))
        power = both @ np.sum(corner[first] ** 2 + corner[second] ** 2, axis=(1, 2)) / 2
        lags.append(float(product / max(power, 1e-30)))
    return tuple(lags)
