"""Which stacks are parts of one volume, and which volumes one network serves."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from ...core.errors import InputError
from ...mri.denoise import SMALLEST_SIDE, check_size
from ..labels import Label, contrast_differences
from ..series import Series
from .stacks import Stack

Joined = dict[str, Stack]
"""The stacks of one volume by part. The first leads: the magnitude, or else the real part."""

_LEADING_FIRST = ("magnitude", "real", "imaginary", "phase")
_SHARED_BY_PARTS = (
    *("echo_ms", "inversion_ms", "trigger_ms", "flip_deg", "repetition_ms"),
    *("b_value", "direction", "spin_label", "temporal_position"),
)


@dataclass(frozen=True, eq=False)
class Group:
    """Volumes of one shape with the same parts, which are denoised in one go."""

    volumes: list[Joined]

    @property
    def leads(self) -> list[Stack]:
        return [_lead(volume) for volume in self.volumes]

    @property
    def series(self) -> list[Series]:
        return list(dict.fromkeys(s.series for volume in self.volumes for s in volume.values()))

    @property
    def name(self) -> str:
        first, *others = dict.fromkeys(lead.series for lead in self.leads)
        return str(first.root) if others else first.name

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


def join_parts(stacks: list[Stack]) -> tuple[list[Joined], list[Stack]]:
    """The volumes, and the phase stacks that belong to none, which cannot be denoised."""
    volumes: list[Joined] = []
    alone = []
    for part in _LEADING_FIRST:
        earlier = list(volumes)
        of_part = [stack for stack in stacks if stack.label.part == part]
        for series, own in groupby(of_part, lambda stack: stack.series):
            nearest_first = sorted(earlier, key=lambda volume: _distance(series, volume, part))
            for stack in own:
                partner = next((volume for volume in nearest_first if _fits(stack, volume)), None)
                if partner:
                    partner[part] = stack
                elif part == "phase":
                    alone.append(stack)
                else:
                    volumes.append({part: stack})
    return volumes, alone


def group_volumes(volumes: list[Joined], average: bool) -> list[Group]:
    """With `average` all are one group, or refused. So is any that is too small or too large."""
    alike = defaultdict(list)
    for volume in volumes:
        lead = _lead(volume)
        kind = (lead.series, lead.shape, lead.label.map_of, *volume)
        alike[None if average else kind].append(volume)
    groups = [Group(members) for members in alike.values()]
    for group in groups:
        if average and (difference := group.why_not_repeats()):
            raise InputError(
                f"{group.name} does not hold repeats of one scan: {difference}. Averaging would "
                "mix them; leave out `average=True`, or give only the repeats."
            )
        shape = (len(group.volumes), *group.leads[0].shape)
        if len(groups) == 1 or min(shape[-2:]) >= SMALLEST_SIDE:  # in a study, those are skipped
            check_size(shape, group.name)
    return groups


def _lead(volume: Joined) -> Stack:
    return next(iter(volume.values()))


def _distance(series: Series, volume: Joined, part: str) -> tuple[bool, bool, float]:
    """Parts share a series or a folder, or scanners number them right after their magnitude."""
    latest = list(volume.values())[-1].series
    steps = getattr(series, "number", 0) - 0.25 - getattr(latest, "number", 0)
    is_elsewhere = series.relative.parent != latest.relative.parent
    return part == "imaginary" and "real" not in volume, is_elsewhere, abs(steps)


def _fits(stack: Stack, volume: Joined) -> bool:
    lead, part = _lead(volume), stack.label.part
    has_magnitude = "magnitude" in volume or {"real", "imaginary"} <= volume.keys()
    return (
        part not in volume
        and (has_magnitude or part != "phase")
        and stack.family in (None, lead.family)
        and (stack.family is None or not lead.label.map_of)
        and _agree(stack.label, lead.label)
        and stack.lies_with(lead)
    )


def _agree(first: Label, second: Label) -> bool:
    """In every setting that both state."""
    pairs = ((getattr(first, name), getattr(second, name)) for name in _SHARED_BY_PARTS)
    return all(mine == theirs for mine, theirs in pairs if mine and theirs)
