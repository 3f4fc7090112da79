"""The volumes of MR series, each with what its headers, or else its name and sidecars, say."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from ...core.errors import InputError
from ...core.types import Volume
from ..formats.volume_file import VolumeFile
from ..labels import Label
from ..series import Series
from .names import NamedPart, acquisition_of
from .phase_units import wraps
from .sidecars import labels_of


@dataclass(frozen=True, eq=False)
class Stack:
    """One part of one volume: the slices `indices` of `series`. `number` counts from 0."""

    series: Series
    number: int
    indices: range
    label: Label
    family: object = None
    """What the parts of one scan have in common. None goes with anything."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), *self.series.planes[self.indices[0]].shape

    @property
    def acquisition(self) -> tuple[object, ...]:
        """What its headers and name share with the other echoes or inversion times of a scan."""
        label, family = self.label, self.family
        shared = acquisition_of(family)[0] if isinstance(family, PurePosixPath) else family
        return shared, label.repetition_ms, label.image_type, label.map_of, bool(label.inversion_ms)

    @property
    def setting(self) -> tuple[object, ...]:
        """What tells it from them."""
        label, family = self.label, self.family
        named = acquisition_of(family)[1] if isinstance(family, PurePosixPath) else ""
        return named, label.echo_ms, label.inversion_ms, label.flip_deg, label.coil

    def load(self) -> tuple[Volume, Volume]:
        """The values in single precision, and where they are only padding."""
        if len({self.series.planes[index].shape for index in self.indices}) > 1:
            raise InputError(f"{self.series.name} has slices of different sizes.")
        pieces = [self.series.read(index) for index in self.indices]
        dtype = np.complex64 if np.iscomplexobj(pieces[0].values) else np.float32
        values = np.stack([piece.values for piece in pieces], dtype=dtype, casting="same_kind")
        return values, np.stack([piece.padding for piece in pieces])

    def lies_with(self, other: "Stack") -> bool:
        pairs = zip(self.indices, other.indices, strict=True)
        return self.shape == other.shape and all(
            self.series.planes[mine].coincides_with(other.series.planes[theirs])
            for mine, theirs in pairs
        )


def stacks_of(several: list[Series], phases: Collection[Series] = ()) -> list[Stack]:
    """`phases` are the series that the user called a phase, whatever they say themselves."""
    named = _named_parts([series for series in several if series not in phases])
    stacks = []
    for series in several:
        labels = series.labels
        family: object = (series.patient_id, series.study_uid)
        if isinstance(series, VolumeFile):
            part, family = named.get(series, ("phase", None))
            labels = labels_of(series)
            if series.parts == ("magnitude",):  # the file itself says no more
                labels = [replace(label, part=part) for label in labels]
        if series in phases:
            labels, family = [replace(label, part="phase") for label in labels], None
        for number, (indices, label) in enumerate(zip(series.stacks, labels, strict=True)):
            stacks.append(Stack(series, number, indices, label, family))
    return stacks


def _named_parts(several: list[Series]) -> dict[Series, tuple[str, object]]:
    """Each volume file's part and family.

    The word in `portal_phase`, or in `ge_ph` for a phantom, may mean something else. So it counts
    only in BIDS, beside another file of its family, or where the values bear it out.
    """
    named = {one: NamedPart.of(one.relative) for one in several if isinstance(one, VolumeFile)}
    sizes = Counter(name.family for name in named.values())
    parts: dict[Series, tuple[str, object]] = {}
    for series, name in named.items():
        is_sure = name.is_stated or sizes[name.family] > 1
        is_believed = is_sure or (name.is_likely and _cannot_be_magnitude(series))
        parts[series] = name.part if is_believed else "magnitude", name.family
    return parts


def _cannot_be_magnitude(series: Series) -> bool:
    values = series.read(len(series) // 2).values.real
    low, high = np.nanmin(values), np.nanmax(values)
    return bool(low < 0) or wraps(values, low, high)
