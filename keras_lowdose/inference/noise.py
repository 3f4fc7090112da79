"""Soft-tissue noise as a physicist reads it: the standard deviation in flat regions.

Nothing is filtered out before the deviation is taken, so it holds for any kernel. Regions are
chosen on the input alone, and the same ones are read in the result.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.types import Array, Image, Spacing
from ..scans.hounsfield import as_seen
from ..scans.series import Slice

SAMPLED_SLICES = 12
_CELLS = 6
"""A region is this many cells a side. Anatomy shows between the cells' means, and noise within."""
_STRIDE_CELLS = 2
_CELL_MM = 2.8
_CELL_PX = (4, 10)
_SOFT_TISSUE_HU = (-130.0, 220.0)
"""From fat to enhanced organs."""
_LEAN_FROM_HU = -15.0
_FEWEST_LEAN_SHARE = 0.1
"""Fat lies near the skin, where noise is lower, so it counts only where there is little else."""
_CELL_RANGE_HU = (-400.0, 500.0)
"""A cell beyond this holds air or bone, however noisy the scan."""
_FLATTEST_SHARE = 0.05
_COARSE_FACTOR, _ROUGHNESS_FACTOR = 4.0, 2.2
"""How far a region may exceed the flattest ones. Nearly all of a uniform phantom passes."""


@dataclass(frozen=True, eq=False)
class Regions:
    """Moments of square regions of an image and of a change to it, each [region], in HU or HU²."""

    mean: Array
    between_cells: Array
    variance: Array
    covariance: Array
    change_variance: Array
    place: Array
    """Each one's number among all the regions of its slice, row by row."""

    @property
    def roughness(self) -> Array:
        """The variance between cells over that within, which the noise level leaves alone."""
        return self.between_cells / (self.variance - self.between_cells).clip(1e-3)

    def noise_hu(self, share: float = 0.0) -> float:
        """The median standard deviation once `share` of the change is applied."""
        variance = self.variance + 2 * share * self.covariance + share**2 * self.change_variance
        return float(np.sqrt(max(np.median(variance), 0)))

    def __getitem__(self, chosen: Array) -> "Regions":
        return Regions(*(moment[chosen] for moment in vars(self).values()))


_NO_REGIONS = Regions(*np.empty((6, 0), int))


def sampled_indices(count: int) -> list[int]:
    """The slices that stand for a series of `count`: the middles of equal parts of it."""
    parts = min(count, SAMPLED_SLICES)
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


def soft_tissue_regions(
    piece: Slice, spacing_mm: Spacing, change_hu: Image | None = None
) -> Regions:
    """The overlapping regions of a slice that have the mean of soft tissue and no air or bone."""
    cell_px = _cell_px(spacing_mm)
    if min(piece.values.shape) < _CELLS * cell_px:
        return _NO_REGIONS
    hu = _cells(as_seen(piece), cell_px)
    change = np.broadcast_to(np.float32(0), hu.shape)
    if change_hu is not None:
        change = _cells(change_hu, cell_px)

    cell_mean = hu.mean(axis=(1, 3), dtype=np.float64)
    mean = _over_regions(cell_mean)
    change_mean = _over_regions(change.mean(axis=(1, 3), dtype=np.float64))
    variance = _mean_product(hu, hu) - mean**2
    between_cells = _over_regions(cell_mean**2) - mean**2
    regions = Regions(
        mean,
        between_cells.clip(0),
        variance,
        _mean_product(hu, change) - mean * change_mean,
        _mean_product(change, change) - change_mean**2,
        np.arange(mean.size),
    )
    air_or_bone = _over_regions(~_within(cell_mean, _CELL_RANGE_HU)) > 0
    return regions[_within(mean, _SOFT_TISSUE_HU) & ~air_or_bone]


def flattest(of_slices: Iterable[Regions]) -> Regions | None:
    """Those of a series' regions in which noise is read, or None where it has none."""
    regions = _joined(of_slices)
    return regions[_flat_indices(regions)] if regions.mean.size else None


def flat_boxes(
    pieces: Sequence[Slice], spacings_mm: Sequence[Spacing]
) -> list[list[tuple[slice, slice]]]:
    """For each slice, the rows and columns of the regions that `flattest` keeps of them all."""
    of_slices = list(map(soft_tissue_regions, pieces, spacings_mm))
    regions = _joined(of_slices)
    owners = np.repeat(range(len(pieces)), [own.mean.size for own in of_slices])
    boxes: list[list[tuple[slice, slice]]] = [[] for _ in pieces]
    for index in _flat_indices(regions) if regions.mean.size else ():
        owner = owners[index]
        cell_px = _cell_px(spacings_mm[owner])
        in_a_row = (pieces[owner].values.shape[1] // cell_px - _CELLS) // _STRIDE_CELLS + 1
        top, left = (_STRIDE_CELLS * cell_px * k for k in divmod(regions.place[index], in_a_row))
        side_px = _CELLS * cell_px
        boxes[owner].append(np.s_[top : top + side_px, left : left + side_px])
    return boxes


def _joined(of_slices: Iterable[Regions]) -> Regions:
    moments = zip(*(vars(regions).values() for regions in (_NO_REGIONS, *of_slices)), strict=True)
    return Regions(*map(np.concatenate, moments))


def _flat_indices(regions: Regions) -> Array:
    lean = regions.mean > _LEAN_FROM_HU
    kept = np.flatnonzero(lean | (lean.mean() < _FEWEST_LEAN_SHARE))
    kept = kept[_near_least(regions.roughness[kept], _ROUGHNESS_FACTOR)]
    return kept[_near_least(regions.between_cells[kept], _COARSE_FACTOR)]


def _cell_px(spacing_mm: Spacing) -> int:
    return int(np.clip(round(_CELL_MM / max(spacing_mm)), *_CELL_PX))


def _within(values: Array, limits: tuple[float, float]) -> Array:
    return (values > limits[0]) & (values < limits[1])


def _near_least(values: Array, factor: float) -> Array:
    return values <= factor * np.quantile(values, _FLATTEST_SHARE)


def _cells(image: Image, cell_px: int) -> Array:
    """[cell row, row in the cell, cell column, column in the cell]."""
    rows, columns = (side // cell_px for side in image.shape)
    return image[: rows * cell_px, : columns * cell_px].reshape(rows, cell_px, columns, cell_px)


def _mean_product(first: Array, second: Array) -> Array:
    sums = np.einsum("aibj,aibj->ab", first, second, dtype=np.float64)
    return _over_regions(sums / first.shape[1] ** 2)


def _over_regions(of_cells: Array) -> Array:
    """[cell row, cell column] -> the mean over each region, [region]."""
    windows = sliding_window_view(of_cells, (_CELLS, _CELLS))[::_STRIDE_CELLS, ::_STRIDE_CELLS]
    return windows.mean(axis=(2, 3)).ravel()
