"""Which stacks of slices belong together as one complex or magnitude volume."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError
from ..core.types import Array
from ..scans.dicom.series import DicomSeries
from ..scans.series import Series

_PARTNER = {"phase": "magnitude", "imaginary": "real"}


@dataclass(frozen=True, eq=False)
class Stack:
    """One volume: the slices `indices` of `series`."""

    series: Series
    indices: range
    component: str = "magnitude"
    echo_ms: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), *self.series.planes[self.indices[0]].shape

    def load(self) -> Array:
        pieces = [self.series.read(index) for index in self.indices]
        if len({piece.values.shape for piece in pieces}) > 1:
            raise InputError(f"{self.series.name} has slices of different sizes.")
        return np.stack([piece.values for piece in pieces])

    def lies_with(self, other: "Stack") -> bool:
        pairs = zip(self.indices, other.indices, strict=True)
        return self.shape == other.shape and all(
            self.series.planes[mine].coincides_with(other.series.planes[theirs])
            for mine, theirs in pairs
        )


Volume = tuple[Stack, Stack | None]
"""Magnitude and phase, real and imaginary, or one stack on its own."""


def stacks_of(series: Series, component: str | None = None) -> list[Stack]:
    """`component` overrides what the headers say."""
    if isinstance(series, DicomSeries):
        firsts = [series.frames[indices[0]] for indices in series.stacks]
        return [
            Stack(series, indices, component or frame.component, frame.echo_ms)
            for indices, frame in zip(series.stacks, firsts, strict=True)
        ]
    size = len(series) // series.volumes
    starts = range(0, len(series), size)
    return [Stack(series, range(at, at + size), component or "magnitude") for at in starts]


def group_volumes(stacks: list[Stack]) -> list[list[Volume]]:
    """Pair the stacks, and group the volumes that one network can serve."""
    partners: dict[Stack, Stack | None] = {s: None for s in stacks if s.component not in _PARTNER}
    for second in (stack for stack in stacks if stack.component in _PARTNER):
        free = [
            first
            for first, taken in partners.items()
            if not taken
            and first.component == _PARTNER[second.component]
            and (first.echo_ms == second.echo_ms or not (first.echo_ms and second.echo_ms))
            and first.lies_with(second)
        ]
        if not free:
            raise InputError(
                f"{second.series.name} holds {second.component} images, but no "
                f"{_PARTNER[second.component]} images have their size, positions and echo time."
            )
        # Scanners number the phase series right after its magnitude.
        number = getattr(second.series, "number", 0)
        partners[min(free, key=lambda s: abs(number - 0.25 - getattr(s.series, "number", 0)))] = (
            second
        )

    groups: dict[object, list[Volume]] = defaultdict(list)
    for first, second in partners.items():  # type: ignore[assignment]
        groups[first.series, first.component, first.shape, second is None].append((first, second))
    return list(groups.values())
