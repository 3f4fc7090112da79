"""Which volumes are denoised in one go, and their way from series to arrays and back."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ...core.types import Array, Volume
from ..labels import contrast_differences
from ..series import Series
from .pairing import Joined, join_parts, lead_of
from .stacks import Stack, stacks_of

Load = Callable[[Stack], tuple[Volume, Volume]]
"""Gives a stack's values, and where they are only padding."""


@dataclass(frozen=True, eq=False)
class Group:
    """Volumes of one shape with the same parts, which are denoised in one go."""

    volumes: list[Joined]

    @property
    def leads(self) -> list[Stack]:
        return [lead_of(volume) for volume in self.volumes]

    @property
    def series(self) -> list[Series]:
        return list(dict.fromkeys(s.series for volume in self.volumes for s in volume.values()))

    @property
    def name(self) -> str:
        first, *others = dict.fromkeys(lead.series for lead in self.leads)
        return str(first.root) if others else first.name

    @property
    def shape(self) -> tuple[int, ...]:
        """[volume, slice, row, column]."""
        return len(self.volumes), *self.leads[0].shape

    def goes_with(self, other: "Group") -> bool:
        """Whether both are of one acquisition. A setting that comes again starts another."""
        mine, theirs = self.leads, other.leads
        return (
            mine[0].acquisition == theirs[0].acquisition
            and not mine[0].label.map_of
            and self.volumes[0].keys() == other.volumes[0].keys()
            and {lead.setting for lead in mine}.isdisjoint(lead.setting for lead in theirs)
            and mine[0].lies_with(theirs[0])
        )

    def why_not_repeats(self) -> str | None:
        """What the headers hold against it."""
        first, *others = self.leads
        if differences := contrast_differences(lead.label for lead in self.leads):
            return f"its volumes differ in {' and '.join(differences)}"
        if any(volume.keys() != self.volumes[0].keys() for volume in self.volumes):
            return "some of its volumes have a phase or another part, and some have none"
        if len({lead.series.patient_id for lead in self.leads}) > 1:
            return "its volumes are of different patients"
        if not all(lead.lies_with(first) for lead in others):
            return "its volumes differ in size or position"
        return None


class GroupArrays:
    """A group in memory. `parts` are [volume, slice, row, column], with NaN for padding."""

    def __init__(self, group: Group, load: Load = Stack.load) -> None:
        self._group = group
        self._fills: dict[Stack, tuple[Volume, Array]] = {}
        self.parts = {part: self._load(part, load) for part in group.volumes[0]}
        for series in group.series:
            series.release()

    def split(self, new: Mapping[str, Array]) -> Iterator[tuple[Stack, Volume]]:
        """Each stack's new values, with its padding back. An average is the first volume's."""
        for part in self.parts:
            for volume, values in zip(self._group.volumes, new[part], strict=False):
                padding, fill = self._fills[volume[part]]
                values[padding] = fill
                yield volume[part], values

    def _load(self, part: str, load: Load) -> Array:
        volumes = []
        for stack in (volume[part] for volume in self._group.volumes):
            values, padding = load(stack)
            padding = padding & (values != 0)
            self._fills[stack] = padding, values[padding]
            volumes.append(np.where(padding, np.nan, values))
        if len(set(map(np.iscomplexobj, volumes))) > 1:
            raise InputError(
                f"{self._group.name} holds complex and real volumes, which are no repeats of one "
                "scan. Give only the repeats."
            )
        return np.stack(volumes)


def partners_among(several: list[Series]) -> list[list[Series]]:
    """The series of each group, the leading one first."""
    volumes, _ = join_parts(stacks_of(several))
    return [group.series for group in group_volumes(volumes, False, math.inf)]


def group_volumes(volumes: list[Joined], average: bool, most_voxels: float = 0) -> list[Group]:
    """With `average` all are one group, or refused.

    The series of one acquisition are one group, as far as that has no more than `most_voxels`.
    """
    alike = defaultdict(list)
    for volume in volumes:
        lead = lead_of(volume)
        kind = (lead.series, lead.shape, lead.label.map_of, *volume)
        alike[None if average else kind].append(volume)
    groups = [Group(members) for members in alike.values()]
    for group in groups:
        if average and (difference := group.why_not_repeats()):
            raise InputError(
                f"{group.name} does not hold repeats of one scan: {difference}. Averaging would "
                "mix them; leave out `average=True`, or give only the repeats."
            )
    acquisitions: list[Group] = []
    for group in groups:
        latest_first = reversed(acquisitions)
        earlier = next((one for one in latest_first if one.goes_with(group)), None)
        if earlier and math.prod(earlier.shape) + math.prod(group.shape) <= most_voxels:
            earlier.volumes.extend(group.volumes)
        else:
            acquisitions.append(group)
    return acquisitions
