"""Which stack of BEFORE each stack of AFTER was made from."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..core.errors import InputError
from ..core.types import Image
from ..scans.matching import hints, likeliest
from .align import align
from .stacks import Stack

NO_COUNTERPART = "no counterpart on the other side"


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two stacks on one grid. A side with one volume, such as an average, serves every volume."""

    before: Stack
    after: Stack
    sources: tuple[Stack, Stack]
    """The two as they were opened."""

    @property
    def volumes(self) -> int:
        return max(self.before.volumes, self.after.volumes)

    @cached_property
    def is_complex(self) -> bool:
        return self.before.is_complex and self.after.is_complex

    @property
    def note(self) -> str:
        """What a reader could not tell from the pictures."""
        notes = []
        if self.before.volumes != self.after.volumes:
            single = "After" if self.after.volumes == 1 else "Before"
            notes.append(f"{single} has one volume, which is shown beside each of {self.volumes}.")
        unpaired = max(map(_size, self.sources)) - _size(self.before)
        if count := unpaired // math.prod(self.before.shape[1:]):
            notes.append(f"{count} slice(s) that only one side has are left out.")
        return " ".join(notes)

    def read(self, volume: int, index: int) -> tuple[Image, Image]:
        """A complex side that has a real one beside it is taken as its magnitude."""
        before, after = (
            side.read(min(volume, side.volumes - 1), index) for side in (self.before, self.after)
        )
        if np.iscomplexobj(before) == np.iscomplexobj(after):
            return before, after
        return (np.abs(before), after) if np.iscomplexobj(before) else (before, np.abs(after))

    def release(self) -> None:
        self.before.release()
        self.after.release()


def match(befores: list[Stack], afters: list[Stack]) -> list[Comparison]:
    """One for each of `afters` that has a source."""
    choices = [_likeliest(befores, after) for after in afters]
    return _assign([fitting for fitting in choices if fitting], befores)


def match_some(befores: list[Stack], afters: list[Stack]) -> list[Comparison]:
    """`match`, which refuses two sides that have nothing in common."""
    if comparisons := match(befores, afters):
        return comparisons
    raise InputError(_why_not(max(befores, key=_size), max(afters, key=_size)))


def unmatched(stacks: list[Stack], comparisons: list[Comparison]) -> list[Stack]:
    matched = {stack for comparison in comparisons for stack in comparison.sources}
    return [stack for stack in stacks if stack not in matched]


def _size(stack: Stack) -> int:
    return math.prod(stack.shape)


def _volumes_fit(before: Stack, after: Stack) -> bool:
    return before.volumes == after.volumes or 1 in (before.volumes, after.volumes)


def _share_a_study(before: Stack, after: Stack) -> bool:
    study_uid = before.series and before.series.study_uid
    return bool(study_uid and after.series and after.series.study_uid == study_uid)


def _compare(before: Stack, after: Stack) -> Comparison | None:
    parts_fit = before.part == after.part or not (before.part and after.part)
    aligned = align(before, after) if parts_fit and _volumes_fit(before, after) else None
    return Comparison(*aligned, sources=(before, after)) if aligned else None


def _likeliest(befores: list[Stack], after: Stack) -> list[Comparison]:
    """Where the matcher leaves several, those that share the most slices, and then volumes."""

    def overlap(one: Comparison) -> tuple[int, bool]:
        return len(one.before.planes), one.before.volumes == one.after.volumes

    # AFTER may lie inside BEFORE, and is then not its own source.
    hinted = [
        (one.name != after.name, _share_a_study(one, after), *hints(one.series, after.series))
        for one in befores
    ]
    fitting = likeliest(hinted, lambda index: _compare(befores[index], after))
    most = max(map(overlap, fitting), default=None)
    return [one for one in fitting if overlap(one) == most]


def _assign(choices: list[list[Comparison]], befores: list[Stack]) -> list[Comparison]:
    """Where headers leave a choice, the pixels decide, for all stacks together.

    One at a time would not do: a denoised sharp kernel is nearest to the smooth kernel's scan.
    """
    if all(len(fitting) == 1 for fitting in choices):
        return [only for (only,) in choices]
    costs = np.full((len(choices), len(befores)), np.inf)
    at_place = {}
    for row, fitting in enumerate(choices):
        for one in fitting:
            place = row, befores.index(one.sources[0])
            costs[place], at_place[place] = _distance(one), one
            one.before.release()
        fitting[0].after.release()
    fits = np.isfinite(costs)
    columns = costs.argmin(axis=1)  # serves those left over, such as a second strength
    prohibitive = 2 * costs[fits].sum() or 1
    for row, column in zip(*linear_sum_assignment(np.where(fits, costs, prohibitive)), strict=True):
        if fits[row, column]:
            columns[row] = column
    return [at_place[place] for place in enumerate(columns.tolist())]


def _distance(comparison: Comparison) -> float:
    before, after = comparison.read(0, len(comparison.before.planes) // 2)
    return float(np.mean(np.nan_to_num(np.abs(before - after), posinf=0) ** 2))


def _why_not(before: Stack, after: Stack) -> str:
    sizes = [" x ".join(map(str, stack.shape)) for stack in (before, after)]
    if not _volumes_fit(before, after):
        cause = f"they have {before.volumes} and {after.volumes} volumes"
    elif before.part and after.part and before.part != after.part:
        cause = f"they hold {before.part} and {after.part} images"
    elif sorted(before.shape) != sorted(after.shape):
        cause = f"they have {sizes[0]} and {sizes[1]} voxels, and no slice at the same place"
    else:
        apart_mm = np.abs(before.planes[0].corners_mm - after.planes[0].corners_mm).max()
        cause = f"their voxels lie at different places (the first slices, {apart_mm:.3g} mm apart)"
    return (
        f"{before.name} and {after.name} cannot be compared: {cause}. "
        "Name a scan and the result that was made from it."
    )
