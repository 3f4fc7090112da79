"""What a page keeps of scans that are too large for it."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError
from .examine import Examined
from .match import Comparison

_VOLUMES_BEFORE_SLICES = 4
"""So many volumes, as of a multi-phase CT, are worth more than every slice of one."""


@dataclass(frozen=True)
class Selection:
    """Indices of the volumes and slices of one comparison."""

    examined: Examined
    volumes: list[int]
    slices: range
    is_thinned: bool = False
    """Whether it is less than what was asked for."""

    @property
    def comparison(self) -> Comparison:
        return self.examined.comparison

    @property
    def values(self) -> int:
        """On one side."""
        return len(self.volumes) * len(self.slices) * _values_per_slice(self.comparison)

    @property
    def note(self) -> str:
        """What is left out, if anything is."""
        count, volumes = len(self.comparison.before.planes), self.comparison.volumes
        kept = []
        if len(self.slices) < count:
            first, last = self.slices[0] + 1, self.slices[-1] + 1
            stride = (
                f"one in {self.slices.step} of " if self.slices[1:] and self.slices.step > 1 else ""
            )
            span = f"slices {first} to {last}" if last > first else f"slice {first}"
            kept.append(f"{stride}{span} (of {count})")
        if len(self.volumes) < volumes:
            kept.append(f"{len(self.volumes)} of {volumes} volumes")
        return f"Only a part is shown: {', and '.join(kept)}." if kept else ""


def check_slices(slices: tuple[int, int] | None) -> None:
    ends = np.asarray(slices)
    is_pair = ends.shape == (2,) and ends.dtype.kind in "iu"
    if slices is not None and not (is_pair and 1 <= ends[0] <= ends[1]):
        raise InputError(f"`slices=` is a first and a last slice, counted from 1; got {slices}.")


def select(
    series: list[Examined], slices: tuple[int, int] | None, most_values: int
) -> list[Selection]:
    """The series share `most_values` evenly, and what a small one leaves goes to the others."""
    wishes = [_whole(one, slices) for one in series]
    wishes = [wish for wish in wishes if wish.slices]
    if not wishes:
        longest = max(len(one.comparison.before.planes) for one in series)
        raise InputError(f"`slices=` starts past the scan's last slice, which is {longest}.")
    one_slice_each = np.cumsum([_values_per_slice(wish.comparison) for wish in wishes])
    wishes = wishes[: max(int(np.sum(one_slice_each <= most_values)), 1)]

    left = most_values
    by_size = sorted(range(len(wishes)), key=lambda place: wishes[place].values)
    for served, place in enumerate(by_size):
        wishes[place] = _thinned(wishes[place], left // (len(wishes) - served))
        left -= wishes[place].values
    return wishes


def _values_per_slice(comparison: Comparison) -> int:
    return math.prod(comparison.before.shape[1:]) * (2 if comparison.is_complex else 1)


def _whole(examined: Examined, slices: tuple[int, int] | None) -> Selection:
    comparison = examined.comparison
    indices = range(len(comparison.before.planes))
    indices = indices[slices[0] - 1 : slices[1]] if slices else indices
    return Selection(examined, list(range(comparison.volumes)), indices)


def _thinned(wish: Selection, most_values: int) -> Selection:
    """Fewer volumes first, then every n-th slice, so that the whole anatomy stays in view.

    The worst flagged slice is among those kept.
    """
    most_slices = max(most_values // _values_per_slice(wish.comparison), 1)
    wanted = max(most_slices // len(wish.slices), _VOLUMES_BEFORE_SLICES)
    count = min(wanted, len(wish.volumes), most_slices)
    volumes = np.linspace(0, len(wish.volumes) - 1, count).round().astype(int).tolist()
    stride = math.ceil(len(wish.slices) / (most_slices // count))
    start = (len(wish.slices) - 1) % stride // 2
    worst = wish.examined.worst
    if worst and not worst.passed and worst.worst_slice - 1 in wish.slices:
        start = wish.slices.index(worst.worst_slice - 1) % stride
        flagged = worst.worst_volume - 1
        volumes[int(np.abs(np.subtract(volumes, flagged)).argmin())] = flagged
    is_thinned = stride > 1 or count < len(wish.volumes)
    return Selection(wish.examined, volumes, wish.slices[start::stride], is_thinned)
