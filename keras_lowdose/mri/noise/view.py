"""The view of a scan in which its noise shows best, and blocks cut from that."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...core.types import Array
from ..phase import smooth_phase
from .blocks import Blocks, cut_blocks, sample_slices
from .level import Detail
from .model import Correlation
from .sampling import as_measured, pixels_per_sample, usable_as_measured

_FEWEST_BLOCKS = 12
_WILD = 4.0
"""Noise this many times the tissue's, and without clear signal, is a quotient of noise."""


@dataclass(frozen=True, eq=False)
class Sample:
    """`blocks` have been divided by their volume's entry in `levels`, so all have one noise."""

    blocks: Blocks
    levels: Array
    source: str


@dataclass(frozen=True, eq=False)
class View:
    """Real arrays [volume, slice, row, column], without zero filling, of some `slices` of `depth`.

    `probe` has the noise of the magnitude `images`, and as little anatomy as can be had.
    """

    images: Array
    probe: Array
    usable: Array
    slices: Array
    depth: int
    zero_filling: tuple[float, float]
    is_complex: bool

    @classmethod
    def of(cls, volumes: Array, noisy: Array) -> "View":
        slices, is_complex = sample_slices(noisy), np.iscomplexobj(volumes)
        images, usable = volumes[:, slices], noisy[:, slices]
        probe = images
        if is_complex:  # under a smooth phase, the anatomy is all in the real channel
            probe = np.stack([(one * smooth_phase(one).conj()).imag for one in images])
            images = np.abs(images)
        factors = _zero_filling(probe, usable, is_complex)
        images, probe = as_measured(images, factors), as_measured(probe, factors)
        usable = usable_as_measured(usable, factors)
        return cls(images, probe, usable, slices, volumes.shape[1], factors, is_complex)

    def sample(self, side: int, gap: int = 1) -> Sample | None:
        """Blocks of `side` pixels that lie `gap` apart; None where the noisy area is too thin."""
        if min(self.images.shape[2:]) < side * gap:
            return None

        def cut(probe: Array) -> Blocks:
            return cut_blocks(self.images, probe, self.usable, self.slices, self.depth, side, gap)

        blocks = cut(self.probe)
        covered = len(blocks) * side**2 * gap / blocks.overlap
        if len(blocks) < _FEWEST_BLOCKS or covered < 0.1 * self.usable.sum():
            return None
        tame = ~_wild(blocks)
        blocks = blocks.only(tame)
        levels = levels_of_volumes(Detail.of(blocks, Correlation()), blocks, tolerance=0.1)
        blocks = blocks.over(levels)
        if self.is_complex:
            # A sloping phase shifts k-space, whose edge then rings in the quadrature too.
            ringing = side // 4 if max(self.zero_filling) > 1 else 0
            return Sample(replace(blocks, ringing=ringing), levels, "the quadrature")
        if len(levels) > 1:
            alike = self.images / levels[:, None, None, None].astype(np.float32)
            apart = cut(_differences(alike, self.usable)).only(tame)
            # A volume is in up to two differences, which are therefore not independent.
            overlap = 1.5 * blocks.overlap
            apart = replace(blocks, probe=apart.probe, evenness=apart.evenness, overlap=overlap)
            if _is_clearer(apart, blocks):
                return Sample(apart, levels, "the differences between volumes")
        return Sample(blocks, levels, "flat tissue")


def levels_of_volumes(detail: Detail, blocks: Blocks, tolerance: float) -> Array:
    """Each volume's noise over the median one's; 1 unless its log clearly exceeds `tolerance`."""
    count = blocks.shape[0]
    if count == 1:
        return np.ones(1)
    levels, has_blocks = detail.levels(blocks.volume, count), np.isin(range(count), blocks.volume)
    logs = np.log(levels.without_texture)
    logs -= np.median(logs[has_blocks])
    differs = np.abs(logs) > tolerance + 2 * levels.error + levels.texture / 2
    return np.exp(logs * (differs & has_blocks))


def _zero_filling(probe: Array, usable: Array, is_complex: bool) -> tuple[float, float]:
    areas = [usable]
    if not is_complex:  # a magnitude shows the edge of k-space best where it is far above its floor
        level = ndimage.uniform_filter(np.abs(probe), (1, 1, 9, 9))
        darkest, brightest = np.quantile(level[usable], [0.05, 0.98])
        areas.append(usable & (level > max(1.3 * darkest, 0.15 * brightest)))
    rows, columns = (
        max(pixels_per_sample(probe, area, axis, not is_complex) for area in areas)
        for axis in (2, 3)
    )
    return rows, columns


def _wild(blocks: Blocks) -> Array:
    """Ratios such as MP2RAGE and ADC turn an empty background into noise of any height."""
    half, spread = blocks.side // 2, blocks.pixels.std(axis=(1, 2))
    fine = np.sqrt(np.mean(blocks.probe[:, half:, half:] ** 2, axis=(1, 2)))
    is_clear = np.abs(blocks.mean) > 4 * spread
    if is_clear.mean() > 0.01:
        limit = _WILD * np.median(fine[is_clear])
        is_wild = ~is_clear & (fine > limit) & (fine > 0.6 * spread)
        if is_wild.mean() > 0.03:
            return blocks.near(is_wild) & (fine > limit / 2)
    return np.zeros(len(blocks), bool)


def _differences(images: Array, usable: Array) -> Array:
    """Each volume less the most alike of its neighbours, scaled to the noise of one."""
    differences = images.copy()
    for index, image in enumerate(images):
        least = np.sum(image**2)
        for other in range(max(index - 2, 0), min(index + 3, len(images))):
            twin = images[other] * usable[index]
            if other == index or not twin.any():
                continue
            gain = np.vdot(image, twin) / np.vdot(twin, twin)
            difference = (image - gain * twin) / np.sqrt(1 + gain**2)
            if (left := np.sum(difference**2)) < least:
                differences[index], least = difference, left
    return differences


def _is_clearer(differences: Blocks, blocks: Blocks) -> bool:
    """Motion makes volumes differ by more than their noise. Sharing it, they differ by far less."""
    together = np.zeros(len(blocks), int)
    new, old = (Detail.of(one, Correlation()).levels(together) for one in (differences, blocks))
    least = 0.15 * old.without_texture
    return bool(least[0] < new.deviation[0] < 1.05 * old.deviation[0])
