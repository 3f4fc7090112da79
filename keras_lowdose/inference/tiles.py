"""Large slices in overlapping tiles, with the values that the whole slice would get."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil

import numpy as np

from ..core.types import Image
from ..scans.hounsfield import AIR_HU, CEILING_HU, PADDING_BELOW_HU

Network = Callable[[Image], Image]
"""float32 HU to HU."""

WHOLE_UP_TO_PX = 1024
"""The side of the largest square that goes through a network at once."""
_STEPS_PX = (16, 48, 64, 240, 256)
"""One of these is a multiple of any usual product of strides."""
_PROBE_SHAPE = (48, 1024)
_SAME_HU = 0.005
"""Above the rounding of float32 at 3000 HU, and far below what a file stores."""
_QUIET_SHARE = 0.05
_MARGIN_PER_REACH = 1.25


@dataclass(frozen=True)
class Tiling:
    """Tiles are cut at multiples of `step_px`, and only what lies `margin_px` inside is kept."""

    step_px: int
    margin_px: int

    def run(self, network: Network, hu: Image) -> Image:
        extremes = _extremes(hu)
        result = np.empty_like(hu)
        for rows, columns in product(*map(self._spans, hu.shape)):
            tile = hu[rows.read, columns.read].copy()
            # A cascade holds its estimate within the slice's range. Two pixels on an edge that is
            # thrown away give each tile that range.
            if rows.cut_edge is not None:
                tile[rows.cut_edge, 0], tile[_inwards(rows.cut_edge), 0] = extremes
            elif columns.cut_edge is not None:
                tile[0, columns.cut_edge], tile[0, _inwards(columns.cut_edge)] = extremes
            result[rows.kept, columns.kept] = network(tile)[rows.inner, columns.inner]
        return result

    def _spans(self, size: int) -> list["_Span"]:
        """Every span is as long as the slice modulo the step, since padding can depend on that."""
        longest_kept = max(WHOLE_UP_TO_PX - 2 * self.margin_px, 3 * self.margin_px)
        count = ceil(max(size - 2 * self.margin_px, 1) / longest_kept)
        inner_cuts = (
            self.margin_px + (size - 2 * self.margin_px) * k // count for k in range(1, count)
        )
        spans = []
        for first, stop in pairwise([0, *inner_cuts, size]):
            before = max(first - self.margin_px, 0) // self.step_px * self.step_px
            after = max(size - stop - self.margin_px, 0) // self.step_px * self.step_px
            cut_edge = 0 if before else -1 if after else None
            spans.append(_Span(slice(before, size - after), slice(first, stop), cut_edge))
        return spans


@dataclass(frozen=True)
class _Span:
    """A tile along one axis. `cut_edge` is 0 or -1, an end that is not the slice's own."""

    read: slice
    kept: slice
    cut_edge: int | None

    @property
    def inner(self) -> slice:
        return slice(self.kept.start - self.read.start, self.kept.stop - self.read.start)


def find_tiling(network: Network) -> Tiling | None:
    """Cut a test strip and see how far the cut shows, which works for layers of any kind.

    None for a network that sees the whole slice at once, as through a global mean.
    """

    def sideways(hu: Image) -> Image:
        return network(np.ascontiguousarray(hu.T)).T

    for step_px in _STEPS_PX:
        reach_px = max(_reach_of_cut(way, step_px) for way in (network, sideways))
        if reach_px < _PROBE_SHAPE[1] * 3 // 8:
            return Tiling(step_px, ceil(_MARGIN_PER_REACH * reach_px) + 2)
    return None


def _reach_of_cut(network: Network, step_px: int) -> int:
    """How many columns change beside a cut whose edge is as harsh as a slice can make it."""
    rng = np.random.default_rng(0)
    rows, columns = _PROBE_SHAPE[0], _PROBE_SHAPE[1] + 2 * step_px
    noise_hu = np.geomspace(3, 300, rows)[:, None] * rng.standard_normal((rows, columns))
    whole = noise_hu.clip(AIR_HU).astype(np.float32)
    # Quiet tissue rules a noise floor from afar, so its loss shows further than any edge.
    whole[:, :step_px] *= _QUIET_SHARE
    whole[:, -step_px:] *= _QUIET_SHARE
    whole[:, [0, -1]] = AIR_HU, CEILING_HU
    cut = whole[:, step_px:-step_px].copy()
    harsh = rng.choice([AIR_HU, CEILING_HU], (rows // 8, 2)).repeat(8, axis=0)
    cut[:, [0, -1]] = harsh
    difference = network(cut) - network(whole)[:, step_px:-step_px]
    changed = np.flatnonzero(~(np.abs(difference) <= _SAME_HU).all(axis=0))
    return int(np.minimum(changed + 1, cut.shape[1] - changed).max(initial=0))


def _extremes(hu: Image) -> tuple[float, float]:
    """The least and greatest value that a network sees: padding is air to it."""
    inside = hu > PADDING_BELOW_HU
    start = (np.inf, -np.inf) if inside.all() else (AIR_HU, AIR_HU)
    return hu.min(where=inside, initial=start[0]), hu.max(where=inside, initial=start[1])


def _inwards(edge: int) -> int:
    return 1 if edge == 0 else -2
