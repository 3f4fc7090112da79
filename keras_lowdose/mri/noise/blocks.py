"""A sample of small square blocks of a scan, as DCT coefficients."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ...core.types import Array

_MOST_BLOCKS, _FEWEST_PER_VOLUME = 12_000, 600
_RUN = 4
"""Slices are sampled in runs of neighbours, which show the correlation between slices."""
_SPIKY = 5.0
"""A kurtosis that noise, at 3, hardly reaches in a block."""
_PER_BLOCK = ("place", "pixels", "probe", "mean", "evenness")


@dataclass(frozen=True, eq=False)
class Blocks:
    """Arrays have one row for each block that lies wholly on noisy voxels.

    `pixels` are the scan's. `probe` holds the DCT [block, down, across] of an image with the
    scan's noise and as little of its anatomy as can be had. `place` is [block, 4]: its volume, and
    its index into `centres`, which are voxel positions along slices, rows and columns.
    """

    place: Array
    pixels: Array
    probe: Array
    mean: Array
    evenness: Array
    """From 0 to 1. A speck has the spectrum of noise, but is not spread over the block."""
    centres: tuple[Array, Array, Array]
    shape: tuple[int, ...]
    overlap: float
    """How many blocks cover one voxel."""
    ringing: int = 0
    """How many of the finest coefficients along each axis hold more than noise and anatomy."""

    def __len__(self) -> int:
        return len(self.place)

    @property
    def side(self) -> int:
        return self.pixels.shape[-1]

    @property
    def volume(self) -> Array:
        return self.place[:, 0]

    @property
    def position(self) -> Array:
        """[block, 3], in voxels."""
        return np.stack([at[self.place[:, 1 + k]] for k, at in enumerate(self.centres)], axis=1)

    def only(self, chosen: Array) -> "Blocks":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _PER_BLOCK})

    def over(self, levels: Array) -> "Blocks":
        """Divided by one level for each volume."""
        level = levels[self.volume].astype(np.float32)
        square = level[:, None, None]
        return replace(
            self, pixels=self.pixels / square, probe=self.probe / square, mean=self.mean / level
        )

    def on_grid(self, values: Array, empty: float) -> Array:
        """One value for each block -> [volume, slice, down, across]."""
        grid = np.full((self.shape[0], *map(len, self.centres)), empty, values.dtype)
        grid[*self.place.T] = values
        return grid

    def lines_the_edge(self, marked: Array) -> bool:
        """Whether marked blocks make up much of the slices' borders."""
        grid, present = self.on_grid(marked, False), self.on_grid(np.ones_like(marked), False)
        sides = [grid[:, :, 0], grid[:, :, -1], grid[..., 0], grid[..., -1]]
        filled = present.any(axis=(2, 3))
        return bool(np.concatenate(sides, axis=2)[filled].mean() > 0.4)

    def frames(self, marked: Array) -> bool:
        """Whether marked blocks lie around the others, as a background does and tissue does not."""
        off_centre = np.abs(self.position[:, 1:] / self.shape[2:] - 0.5).max(axis=1)
        inner, outer = (
            off_centre <= np.quantile(off_centre, 0.3),
            off_centre >= np.quantile(off_centre, 0.7),
        )
        return self.lines_the_edge(marked) and marked[inner].mean() < 0.4 * marked[outer].mean()

    def near(self, marked: Array) -> Array:
        """The blocks that overlap a marked one."""
        reach = 2 * math.ceil(self.overlap**0.5) + 1
        grid = ndimage.maximum_filter(self.on_grid(marked, False), (1, 1, reach, reach))
        return grid[*self.place.T]

    def pairs_across_slices(self, lag: int) -> tuple[Array, Array]:
        grid = self.on_grid(np.arange(len(self)), -1)
        apart = self.centres[0][lag:] - self.centres[0][:-lag] == lag
        first, second = grid[:, :-lag][:, apart], grid[:, lag:][:, apart]
        both = (first >= 0) & (second >= 0)
        return first[both], second[both]


@cache
def dct_basis(side: int) -> Array:
    return fft.dct(np.eye(side, dtype=np.float32), norm="ortho", axis=0)


def sample_slices(usable: Array) -> Array:
    """As many slices as the blocks' budget allows, evenly spread over those with voxels to use."""
    volumes, _, rows, columns = usable.shape
    areas = usable.sum(axis=(0, 2, 3))
    filled = np.flatnonzero(areas >= 0.1 * areas.max())
    affordable = max(_MOST_BLOCKS / volumes, _FEWEST_PER_VOLUME) * 48 / (rows * columns)
    runs = max(round(affordable / _RUN), 2)
    if runs * _RUN >= len(filled):
        return filled
    starts = ((np.arange(runs) + 0.5) * len(filled) / runs - _RUN / 2).astype(int)
    return filled[np.unique(starts[:, None] + np.arange(_RUN))]


def cut_blocks(
    images: Array, probe: Array, usable: Array, slices: Array, depth: int, side: int, gap: int = 1
) -> Blocks:
    """The arrays are real, [volume, slice, row, column]: `slices` of volumes that have `depth`.

    A block takes every `gap`-th pixel.
    """
    budget = max(_MOST_BLOCKS, _FEWEST_PER_VOLUME * len(images))
    voxels = usable.sum()
    steps = (2, 4, 8) if gap == 1 else (3, 5, 9)  # odd steps reach the pixels in the gaps too
    step = next((step for step in steps if voxels / step**2 <= budget), steps[-1])
    reach = (side - 1) * gap + 1

    def windows(array: Array) -> Array:
        every = sliding_window_view(array, (reach, reach), (2, 3))
        return every[:, :, ::step, ::step, ::gap, ::gap]

    whole = windows(usable).all(axis=(4, 5))
    pixels, basis = windows(images)[whole], dct_basis(side)
    coefficients = basis @ windows(probe)[whole] @ basis.T
    down, across = (np.arange(count) * step + (reach - 1) / 2 for count in whole.shape[2:])
    return Blocks(
        place=np.argwhere(whole),
        pixels=pixels,
        probe=coefficients,
        mean=pixels.mean(axis=(1, 2)),
        evenness=_evenness(coefficients),
        centres=(slices, down, across),
        shape=(len(images), depth, *images.shape[2:]),
        overlap=max(side / step, 1) ** 2 * gap,
    )


def is_slope(side: int) -> Array:
    """The coefficients of a block's mean and shading."""
    return np.add.outer(np.arange(side), np.arange(side)) <= side // 4


def without_slopes(coefficients: Array) -> Array:
    """The pixels of the blocks that have these coefficients, less their mean and shading."""
    side = coefficients.shape[-1]
    return dct_basis(side).T @ (coefficients * ~is_slope(side)) @ dct_basis(side)


def _evenness(coefficients: Array) -> Array:
    power = without_slopes(coefficients) ** 2
    power /= power.mean(axis=(1, 2), keepdims=True).clip(1e-30)
    kurtosis = np.mean(power**2, axis=(1, 2))
    return 1 / (1 + (kurtosis / _SPIKY) ** 10)
