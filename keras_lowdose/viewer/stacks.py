"""Either side of a comparison as stacks of slices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from ..core.types import Image
from ..scans.formats.dicom.series import DicomSeries
from ..scans.formats.names import volume_stem
from ..scans.geometry import Plane
from ..scans.mr.names import NamedPart
from ..scans.mr.phase_units import wraps
from ..scans.series import Series, Slice

_MOST_UNDERSHOOT = 0.2
"""Of its peak: how far resampling can take a magnitude below zero."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Volumes of one kind, whose slices lie at `planes`."""

    name: str
    """For messages. It never goes into the page."""
    planes: Sequence[Plane]
    volumes: int
    read: Callable[[int, int], Image]
    """From a volume and a slice to its values, with NaN for padding."""
    is_placed: bool
    """Whether the planes say where in the patient it lies."""
    has_spacing: bool = True
    part: str = ""
    """Magnitude, phase, real or imaginary, where the file says which."""
    series: Series | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.planes), *self.planes[0].shape

    @property
    def is_our_result(self) -> bool:
        return self.series is not None and self.series.is_denoised

    @cached_property
    def is_complex(self) -> bool:
        return np.iscomplexobj(self.read(0, 0))

    @cached_property
    def is_phase(self) -> bool:
        """A name such as `arterial_phase` makes no phase of values that a magnitude can have."""
        if self.part or NamedPart.of(PurePosixPath(volume_stem(self.name))).part != "phase":
            return self.part == "phase"
        values = np.array([self.read(self.volumes - 1, k) for k in range(len(self.planes))])
        known = values[np.isfinite(values)]
        if self.is_complex or not known.size:
            return False
        low, high = known.min(), known.max()
        return bool(low < -_MOST_UNDERSHOOT * high) or wraps(values, low, high)

    def release(self) -> None:
        if self.series is not None:
            self.series.release()


def stacks_of(series: Series, held: Sequence[Slice] | None = None) -> list[Stack]:
    """One stack for each part and set of positions. `held` slices stand in for the file's."""
    read = series.read if held is None else held.__getitem__
    count = len(series if held is None else held)  # an average has fewer than its source
    groups: list[tuple[str, list[range]]] = []
    for indices, label in zip(series.stacks, series.labels, strict=True):
        if indices.stop > count:
            break
        part = label.part if isinstance(series, DicomSeries) else ""
        for their_part, volumes in groups:
            if their_part == part and _coincide(series.planes, volumes[0], indices):
                volumes.append(indices)
                break
        else:
            groups.append((part, [indices]))
    return [_stack(series, read, part, volumes) for part, volumes in groups]


def _coincide(planes: Sequence[Plane], some: range, others: range) -> bool:
    return len(some) == len(others) and all(
        planes[a] is planes[b] or planes[a].coincides_with(planes[b])
        for a, b in zip(some, others, strict=True)
    )


def _stack(series: Series, read: Callable[[int], Slice], part: str, volumes: list[range]) -> Stack:
    def values(volume: int, index: int) -> Image:
        piece = read(volumes[volume][index])
        return np.where(piece.padding, np.nan, piece.values)

    planes = [series.planes[index] for index in volumes[0]]
    return Stack(series.name, planes, len(volumes), values, series.has_geometry, True, part, series)
